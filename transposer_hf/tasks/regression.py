"""One number for a text or a pair of texts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from datasets import Value
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import root_mean_squared_error
from torch import nn
from transformers import PreTrainedConfig

from ..data.parsing import as_number
from ..storage.heads import logits_layer
from .base import Metric, Task
from .cells import quoted
from .examples import Example

GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}((,\d{3})+(\.\d+)?|(\.\d{3})+(,\d+|\.\d{3}))")


def check_thousands(cells: Sequence[Any]) -> None:
    """Refuse a column of numbers in which a comma or a point may group thousands."""
    texts = {str(cell).strip() for cell in cells}
    grouped = {text for text in texts if GROUPED_NUMBER.fullmatch(text)}
    if not grouped or any(as_number(text) is None for text in texts - grouped):
        return
    has_decimal_comma = any("," in text for text in texts - grouped)  # 0,5 shows that 1,200 is a decimal too
    if unclear := [text for text in grouped if as_number(text) is None or not has_decimal_comma]:
        raise ValueError(
            f"The label {quoted(min(unclear))} may have a thousands separator. Write numbers without one and with a "
            "decimal point, or pass --task classification if they are classes."
        )


class Correlation(Metric):
    """Pearson's and Spearman's correlations (0 where a side is constant), and the root mean squared error."""

    columns: ClassVar = {"predictions": Value("float64"), "references": Value("float64")}

    def _compute(self, predictions: list[float], references: list[float]) -> dict[str, float]:
        varies = np.ptp(predictions) > 0 and np.ptp(references) > 0
        return {
            "pearson": pearsonr(predictions, references).statistic if varies else 0,
            "spearman": spearmanr(predictions, references).statistic if varies else 0,
            "rmse": root_mean_squared_error(references, predictions),
        }


@dataclass
class Regression(Task):
    """The head learns standard scores, so that one learning rate suits labels of any scale."""

    mean: float = 0.0
    deviation: float = 1.0

    name = "regression"
    metric = Correlation
    main_metric = "pearson"
    problem_type = "regression"
    outputs = ("prediction",)

    @classmethod
    def from_cells(cls, cells: Sequence[Any], names: Sequence[str] = ()) -> Self:
        numbers = np.array([as_number(cell) for cell in cells], float)
        if missing := np.flatnonzero(np.isnan(numbers)).tolist():
            raise ValueError(
                f"Regression needs numbers, but one label is {quoted(cells[missing[0]])}. Write plain "
                "numbers without units, or pass --task classification if the labels are classes."
            )
        return cls(["value"], float(numbers.mean()), float(numbers.std()) or 1.0)

    def suits_head(self, config: PreTrainedConfig) -> bool:
        return False  # a saved head gives labels on their own scale, not standard scores

    def read_label(self, cell: Any, text: Any, pair: str | None) -> Any:
        return as_number(cell)

    def targets(self, example: Example, label: Any) -> dict[str, Any]:
        return {"labels": np.float32((label - self.mean) / self.deviation)}

    def decode(self, example: Example, values: np.ndarray) -> tuple[Any, ...]:
        """A number, or a list of them from a model with several outputs."""
        numbers = [float(value) * self.deviation + self.mean for value in values]
        return (numbers if len(numbers) > 1 else numbers[0],)

    @torch.no_grad()
    def finish(self, model: nn.Module) -> None:
        """Fold the labels' scale into the last layer."""
        head = logits_layer(model)
        if head.bias is None:
            raise ValueError(f"The head of {type(model).__name__} has no bias to hold the labels' mean.")
        head.weight.mul_(self.deviation)
        head.bias.mul_(self.deviation).add_(self.mean)
