"""The tasks that have a head, and how to tell which one a trained model is for."""

from transformers import PreTrainedConfig

from ..storage.heads import head_of
from .base import Task
from .classification import Classification
from .entity_spans import EntitySpans
from .multi_label import MultiLabel
from .question_answering import QuestionAnswering
from .regression import Regression
from .token_classification import TokenClassification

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
