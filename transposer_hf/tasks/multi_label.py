"""Any number of classes for a text or a pair of texts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from datasets import List, Value
from scipy.special import expit

from ..data.parsing import Choices, is_blank
from .base import ClassFigures, Metric, Task, class_figures
from .calibration import Decisions
from .cells import as_list, class_key, class_name, find_classes, quoted
from .classification import Classification, find_rare, macro_f1
from .examples import Example

SEPARATOR = re.compile(r"[,;|]")
INDICATORS = {"0": False, "1": True, "false": False, "true": True}


class SetScores(Metric):
    """F1 over all decisions, and the mean F1 of the classes."""

    columns: ClassVar = {"predictions": List(Value("string")), "references": List(Value("string"))}

    def _compute(
        self, predictions: list[list[str]], references: list[list[str]], rare_labels: Sequence[str] = ()
    ) -> dict[str, float]:
        found, true = as_pairs(predictions), as_pairs(references)
        return {
            "micro_f1": 2 * len(found & true) / max(len(found) + len(true), 1),
            "macro_f1": macro_f1(class_figures(found, true), rare_labels),
        }


def as_pairs(rows: Sequence[Sequence[str]]) -> set[tuple[str, int]]:
    return {(name, row) for row, names in enumerate(rows) for name in names}


def classes_in(cell: Any) -> list[Any]:
    """The items of a list, or of text such as `sport; politics`."""
    if (items := as_list(cell)) is None:
        items = SEPARATOR.split(class_name(cell).strip("[] "))
    return [item for item in items if not is_blank(item)]


def are_indicators(cells: Sequence[Any]) -> bool:
    """Whether each cell is a list with a 0 or a 1 for every class."""
    rows = [[] if isinstance(cell, Choices) else classes_in(cell) for cell in cells]
    found = {INDICATORS.get(class_key(item)) for row in rows for item in row}
    return found == {False, True} and {len(row) for row in rows} == {len(rows[0])} != {1}


@dataclass
class MultiLabel(Classification):
    indicators: bool = False  # the cells hold a 0 or 1 for every class

    name = "multi-label"
    metric = SetScores
    main_metric = "micro_f1"
    problem_type = "multi_label_classification"

    @classmethod
    def from_cells(cls, cells: Sequence[Any], names: Sequence[str] = ()) -> Self:
        rows = [classes_in(cell) for cell in cells]
        if are_indicators(cells):
            return cls([str(index) for index in range(len(rows[0]))], indicators=True)
        items = [item for row in rows for item in row]
        if len(labels := find_classes(items, names)) < 2 or not items:
            raise ValueError("The lists of labels hold fewer than two classes. Choose a column with --label.")
        if len(set(map(len, rows))) == 1 and any(isinstance(item, float) and item % 1 for item in items):
            raise ValueError(
                f"The labels are lists of decimal numbers, such as {quoted(cells[0])}, and a model learns one number "
                "or a set of classes. Give each row one number, or a 0 or 1 for each class."
            )
        return cls(labels, find_rare(labels, list(map(class_key, items))))

    def read_label(self, cell: Any, text: Any, pair: str | None) -> Any:
        keys = [class_key(item) for item in classes_in(cell)]
        if self.indicators:
            return [label for label, key in zip(self.labels, keys, strict=True) if INDICATORS[key]]
        return sorted({self.by_key[key] for key in keys}, key=self.label2id.__getitem__)

    def targets(self, example: Example, label: Any) -> dict[str, Any]:
        return {"labels": np.array([name in label for name in self.labels], np.float32)}

    def decode(self, example: Example, values: np.ndarray) -> tuple[Any, ...]:
        """The score is the probability of the least certain decision, for or against a class."""
        return [self.labels[index] for index in np.flatnonzero(values > 0)], float(expit(np.abs(values).min()))

    def decisions(self, example: Example, values: np.ndarray) -> Decisions:
        return np.stack([np.zeros_like(values), values], 1), example.targets["labels"].astype(int)

    def by_class(self, predictions: Sequence[Any], references: Sequence[Any]) -> ClassFigures:
        return class_figures(as_pairs(predictions), as_pairs(references))

    details = Task.details  # sets have no confusion matrix
