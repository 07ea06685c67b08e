"""Any number of classes for a text or a pair of texts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from datasets import List, Value
from scipy.special import expit
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from .base import ClassFigures, Metric, Task, class_figures
from .calibration import Decisions
from .cells import as_literal, class_key, find_classes, is_blank
from .classification import Classification
from .examples import Example


class SetScores(Metric):
    """F1 over all decisions, and the mean F1 of the classes."""

    columns: ClassVar = {"predictions": List(Value("string")), "references": List(Value("string"))}

    def _compute(self, predictions: list[list[str]], references: list[list[str]]) -> dict[str, float]:
        binarizer = MultiLabelBinarizer().fit(predictions + references)
        true, predicted = binarizer.transform(references), binarizer.transform(predictions)
        by_class = [f1_score(a, b, zero_division=0) for a, b in zip(true.T, predicted.T, strict=True)]
        return {
            "micro_f1": 2 * (true & predicted).sum() / max(true.sum() + predicted.sum(), 1),
            "macro_f1": sum(by_class) / max(len(by_class), 1),
        }


def members(cell: Any) -> list[Any]:
    """A list, or text such as `sport; politics`."""
    value = as_literal(cell)
    items = value if isinstance(value, list) else re.split(r"[,;|]", str(cell).strip("[] "))
    return [item for item in items if not is_blank(item)]


def are_indicators(rows: Sequence[Sequence[Any]]) -> bool:
    """Whether each row holds a 0 or a 1 for every class."""
    found = {class_key(item) for row in rows for item in row}
    return found == {"0", "1"} and {len(row) for row in rows} == {len(rows[0])} != {1}


@dataclass
class MultiLabel(Classification):
    indicators: bool = False  # the cells hold a 0 or 1 for every class

    name = "multi-label"
    metric = SetScores
    main_metric = "micro_f1"
    problem_type = "multi_label_classification"

    @classmethod
    def from_cells(cls, cells: Sequence[Any], names: Sequence[str] = ()) -> Self:
        rows = [members(cell) for cell in cells]
        if are_indicators(rows):
            return cls([str(index) for index in range(len(rows[0]))], indicators=True)
        if len(labels := find_classes((item for row in rows for item in row), names)) < 2:
            raise ValueError("The lists of labels hold fewer than two classes. Choose a column with --label.")
        return cls(labels)

    def read_label(self, cell: Any, text: Any, pair: str | None) -> Any:
        keys = [class_key(item) for item in members(cell)]
        if self.indicators:
            return [label for label, key in zip(self.labels, keys, strict=True) if key == "1"]
        return sorted({self.by_key[key] for key in keys}, key=self.label2id.__getitem__)

    def targets(self, example: Example, label: Any) -> dict[str, Any]:
        return {"labels": np.array([name in label for name in self.labels], np.float32)}

    def decode(self, example: Example, values: np.ndarray) -> tuple[Any, ...]:
        """The score is the probability of the least certain decision, for or against a class."""
        return [self.labels[index] for index in np.flatnonzero(values > 0)], float(expit(np.abs(values).min()))

    def decisions(self, example: Example, values: np.ndarray) -> Decisions:
        return np.stack([np.zeros_like(values), values], 1), example.targets["labels"].astype(int)

    def by_class(self, predictions: Sequence[Any], references: Sequence[Any]) -> ClassFigures:
        sides = (predictions, references)
        return class_figures(*({(name, row) for row, names in enumerate(rows) for name in names} for rows in sides))

    details = Task.details  # sets have no confusion matrix
