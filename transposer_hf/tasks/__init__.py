"""The tasks, and how to tell which one a trained model is for."""

from transformers import PreTrainedConfig

from ..storage.heads import head_of
from .base import Postprocessor, Task
from .classification import Classification
from .embedding import Embedding
from .entity_spans import EntitySpans
from .examples import Example, encode
from .guessing import guess_task
from .multi_label import MultiLabel
from .question_answering import QuestionAnswering
from .regression import Regression
from .token_classification import TokenClassification

__all__ = [
    "TASKS",
    "Classification",
    "Embedding",
    "EntitySpans",
    "Example",
    "MultiLabel",
    "Postprocessor",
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
    rare_labels = list(getattr(config, "rare_labels", ()))
    if config.problem_type == MultiLabel.problem_type:
        return MultiLabel(labels, rare_labels)
    if config.problem_type == Regression.problem_type or len(labels) == 1:
        return Regression(labels)
    return Classification(labels, rare_labels)
