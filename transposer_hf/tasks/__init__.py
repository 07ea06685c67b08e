"""The tasks, and how to tell which one a table or a trained model is for."""

from collections.abc import Sequence
from typing import Any

from transformers import PreTrainedConfig

from ..storage.heads import head_of
from .base import Decoder, Task
from .cells import as_literal, as_number
from .classification import Classification
from .embedding import Embedding
from .entity_spans import EntitySpans, as_span
from .examples import Example, encode
from .multi_label import MultiLabel
from .question_answering import QuestionAnswering
from .regression import Regression
from .token_classification import TokenClassification

__all__ = [
    "TASKS",
    "Classification",
    "Decoder",
    "Embedding",
    "EntitySpans",
    "Example",
    "MultiLabel",
    "QuestionAnswering",
    "Regression",
    "Task",
    "TokenClassification",
    "encode",
    "guess_task",
    "task_of",
]

TASKS: dict[str, type[Task]] = {
    task.name: task
    for task in (Classification, Regression, MultiLabel, TokenClassification, EntitySpans, QuestionAnswering)
}


def guess_task(texts: Sequence[Any], cells: Sequence[Any], names: Sequence[str] = ()) -> type[Task]:
    """The task that a table's filled text and label cells suggest."""
    labels = [as_literal(cell) for cell in cells]
    if all(isinstance(label, dict) for label in labels):
        return QuestionAnswering
    if any(isinstance(label, list) and any(map(as_span, label)) for label in labels):
        return EntitySpans
    if any(isinstance(label, list) for label in labels):
        return TokenClassification if all(isinstance(as_literal(text), list) for text in texts) else MultiLabel
    numbers = [number for number in map(as_number, labels) if number is not None]
    if names or len(numbers) < len(labels):
        return Classification
    mostly_distinct = len(set(numbers)) > max(20, len(numbers) / 2)
    return Regression if mostly_distinct or not all(number.is_integer() for number in numbers) else Classification


def task_of(config: PreTrainedConfig) -> Task | None:
    """The task of a saved model, or None if it has no head for one."""
    head = head_of(config)
    labels = [str(label) for _, label in sorted((config.id2label or {}).items())]
    if head == "QuestionAnswering":
        return QuestionAnswering(labels)
    if head == "TokenClassification":
        return TokenClassification(labels)
    if head != "SequenceClassification":
        return None
    if config.problem_type == MultiLabel.problem_type:
        return MultiLabel(labels)
    return Regression(labels) if len(labels) == 1 else Classification(labels)
