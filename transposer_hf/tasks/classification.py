"""One class for a text or a pair of texts."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from datasets import Value
from scipy.special import softmax
from sklearn.metrics import accuracy_score, f1_score

from .base import ClassFigures, Metric, Task, class_figures
from .calibration import Decisions
from .cells import class_key, find_classes
from .examples import Example


class ClassScores(Metric):
    """Accuracy, and the mean F1 of the classes."""

    columns: ClassVar = {"predictions": Value("string"), "references": Value("string")}

    def _compute(self, predictions: list[str], references: list[str]) -> dict[str, float]:
        return {
            "accuracy": accuracy_score(references, predictions),
            "macro_f1": f1_score(references, predictions, average="macro", zero_division=0),
        }


class Classification(Task):
    name = "classification"
    metric = ClassScores
    main_metric = "macro_f1"  # accuracy would prefer an epoch that ignores a rare class
    problem_type = "single_label_classification"

    @classmethod
    def from_cells(cls, cells: Sequence[Any], names: Sequence[str] = ()) -> Self:
        if len(found := find_classes(cells)) < 2:
            raise ValueError(f'Every label is "{found[0]}", and a classifier needs two. Choose a column with --label.')
        return cls(find_classes(cells, names))

    @cached_property
    def by_key(self) -> dict[str, str]:
        return {class_key(label): label for label in self.labels}

    def read_label(self, cell: Any, text: Any, pair: str | None) -> Any:
        return self.by_key[class_key(cell)]

    def targets(self, example: Example, label: Any) -> dict[str, Any]:
        return {"labels": np.int64(self.label2id[label])}

    def decode(self, example: Example, values: np.ndarray) -> tuple[Any, ...]:
        return self.labels[values.argmax()], float(softmax(values).max())

    def decisions(self, example: Example, values: np.ndarray) -> Decisions:
        return values[None], example.targets["labels"][None]

    def by_class(self, predictions: Sequence[Any], references: Sequence[Any]) -> ClassFigures:
        return class_figures(*({(name, row) for row, name in enumerate(rows)} for rows in (predictions, references)))

    def details(self, outputs: Sequence[tuple[Any, ...]], references: Sequence[Any]) -> dict[str, Any]:
        pairs = Counter(zip(references, (output[0] for output in outputs), strict=True))
        confusion = [{"true": true, "predicted": found, "rows": rows} for (true, found), rows in pairs.most_common()]
        return super().details(outputs, references) | {"confusion": confusion}
