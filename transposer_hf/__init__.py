"""Linear-time, attention-free text encoders for Hugging Face transformers. Importing registers the Auto classes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .model import (
    TransposerConfig,
    TransposerForMaskedLM,
    TransposerForMultipleChoice,
    TransposerForQuestionAnswering,
    TransposerForSequenceClassification,
    TransposerForTokenClassification,
    TransposerModel,
    TransposerPreTrainedModel,
)

if TYPE_CHECKING:
    from .workflows.convert import convert as convert
    from .workflows.finetune import finetune as finetune
    from .workflows.predict import predict as predict

__all__ = [
    "TransposerConfig",
    "TransposerForMaskedLM",
    "TransposerForMultipleChoice",
    "TransposerForQuestionAnswering",
    "TransposerForSequenceClassification",
    "TransposerForTokenClassification",
    "TransposerModel",
    "TransposerPreTrainedModel",
]


def __getattr__(name: str) -> Any:
    """Workflows load on first use, since they need the `train` extra."""
    if name in ("convert", "finetune", "predict"):
        return getattr(import_module(f".workflows.{name}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
