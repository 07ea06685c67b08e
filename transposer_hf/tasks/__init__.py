"""The tasks. Those with a head need the `train` extra, so they load on first use, and embedding works without it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .embedding import Embedding
from .examples import Example, Postprocessor, encode

if TYPE_CHECKING:
    from .base import Task
    from .classification import Classification
    from .entity_spans import EntitySpans
    from .guessing import guess_task
    from .multi_label import MultiLabel
    from .question_answering import QuestionAnswering
    from .registry import TASKS, task_of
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


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".guessing" if name == "guess_task" else ".registry", __name__), name)
