"""What a task is: how its labels are read, what its head learns, and how outputs become predictions and scores."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import evaluate
import numpy as np
from datasets import Features
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, PreTrainedConfig

from .calibration import Decisions
from .cells import class_key
from .examples import Example

CONFIDENCE_THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
ClassFigures = dict[str, dict[str, float]]  # for each class: precision, recall, f1 and count


def class_figures(found: set[Any], true: set[Any]) -> ClassFigures:
    """Precision, recall and F1 by class. Each predicted or true item is a tuple: its class, then its position."""
    right, given, count = (Counter(item[0] for item in items) for items in (found & true, found, true))
    return {
        name: {
            "precision": right[name] / max(given[name], 1),
            "recall": right[name] / max(count[name], 1),
            "f1": 2 * right[name] / (given[name] + count[name]),
            "count": count[name],
        }
        for name in sorted(given | count, key=lambda name: (-count[name], name))
    }


class Metric(evaluate.Metric):
    """A metric that needs no download. Its scores are fractions, not percentages."""

    columns: ClassVar[dict[str, Any]]

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=Features(self.columns))


@dataclass
class Task(ABC):
    labels: list[str] = field(default_factory=list)

    name: ClassVar[str]
    metric: ClassVar[type[Metric]]
    auto_class: ClassVar[Any] = AutoModelForSequenceClassification
    problem_type: ClassVar[str | None] = None
    pipeline_tag: ClassVar[str] = "text-classification"
    outputs: ClassVar[tuple[str, ...]] = ("prediction", "score")
    unusable_label: ClassVar[str] = "without a label"  # how reports name the rows that `read_label` gives None for
    reads_words: ClassVar[bool] = False  # whether a text is a list of words

    @classmethod
    @abstractmethod
    def from_cells(cls, cells: Sequence[Any], names: Sequence[str] = ()) -> Self:
        """The task for a label column's filled cells. `names` are the classes that the data set declares, in order."""

    @abstractmethod
    def read_label(self, cell: Any, text: Any, pair: str | None) -> Any:
        """A filled cell in the form that `targets` and the metric take, or None if it holds no label."""

    @abstractmethod
    def targets(self, example: Example, label: Any) -> dict[str, Any]:
        """The label as arguments of the model's `forward`."""

    @abstractmethod
    def decode(self, example: Example, values: np.ndarray) -> tuple[Any, ...]:
        """One value for each of `outputs`, from one row of `select`."""

    @property
    @abstractmethod
    def main_metric(self) -> str:
        """The score that chooses the best epoch. Higher is better."""

    @cached_property
    def label2id(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    def head_options(self) -> dict[str, Any]:
        """The config fields that shape the head."""
        return {"id2label": dict(enumerate(self.labels)), "label2id": self.label2id, "problem_type": self.problem_type}

    def suits_head(self, config: PreTrainedConfig) -> bool:
        """Whether the outputs of a checkpoint's head already mean what this task's do."""
        known = [class_key(label) for _, label in sorted((config.id2label or {}).items())]
        return known == [class_key(label) for label in self.labels]

    def select(self, output: Any, mask: Tensor) -> Tensor:
        return output["logits"]

    def metric_options(self) -> dict[str, Any]:
        """Keyword arguments for the metric's `compute`."""
        return {}

    def score(self, predictions: Sequence[Any], references: Sequence[Any]) -> dict[str, float]:
        metric = self.metric(keep_in_memory=True)
        scores = metric.compute(predictions=list(predictions), references=list(references), **self.metric_options())
        return {name: float(value) for name, value in scores.items()}

    def decisions(self, example: Example, values: np.ndarray) -> Decisions:
        """For calibration: the logits of each choice made for a labelled example, and the right options."""
        return np.empty((0, 1)), np.empty(0, int)

    def by_class(self, predictions: Sequence[Any], references: Sequence[Any]) -> ClassFigures:
        return {}

    def details(self, outputs: Sequence[tuple[Any, ...]], references: Sequence[Any]) -> dict[str, Any]:
        """The figures by class, and the scores of the rows above each confidence threshold."""
        predictions, kept = [output[0] for output in outputs], []
        for least in CONFIDENCE_THRESHOLDS if "score" in self.outputs else ():
            if rows := [row for row, output in enumerate(outputs) if output[1] >= least]:
                scores = self.score(*([column[row] for row in rows] for column in (predictions, references)))
                kept.append({"least_score": least, "share": len(rows) / len(outputs), "scores": scores})
        return {"by_class": self.by_class(predictions, references), "by_confidence": kept}

    def assess(self, outputs: Sequence[tuple[Any, ...]], references: Sequence[Any]) -> dict[str, Any]:
        """The `scores` of test rows, with their details."""
        return {"scores": self.score([output[0] for output in outputs], references)} | self.details(outputs, references)

    def finish(self, model: nn.Module) -> None:  # noqa: B027
        """Adjust a trained model before it is saved, so that its outputs need no decoding by this task."""
