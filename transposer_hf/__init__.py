"""Linear-time, attention-free text models for Hugging Face transformers. Importing registers the Auto classes."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .extras import install_hint
from .model.configuration_transposer import TransposerConfig
from .model.modeling_transposer import (
    TransposerForCausalLM,
    TransposerForConditionalGeneration,
    TransposerForMaskedLM,
    TransposerForMultipleChoice,
    TransposerForQuestionAnswering,
    TransposerForSequenceClassification,
    TransposerForTokenClassification,
    TransposerModel,
    TransposerPreTrainedModel,
)

if TYPE_CHECKING:
    from .workflows.conversion.distil import Recipe as Recipe
    from .workflows.convert import convert as convert
    from .workflows.evaluate import evaluate as evaluate
    from .workflows.export import export as export
    from .workflows.finetune import finetune as finetune
    from .workflows.hub import push as push
    from .workflows.inspect import inspect as inspect
    from .workflows.predict import predict as predict
    from .workflows.pretrain import pretrain as pretrain

__all__ = [
    "TransposerConfig",
    "TransposerForCausalLM",
    "TransposerForConditionalGeneration",
    "TransposerForMaskedLM",
    "TransposerForMultipleChoice",
    "TransposerForQuestionAnswering",
    "TransposerForSequenceClassification",
    "TransposerForTokenClassification",
    "TransposerModel",
    "TransposerPreTrainedModel",
    "pretrained",
]

__version__ = "0.1.0"

CHECKPOINTS = {"mini": Path(__file__).parent / "checkpoints" / "mini"}


def pretrained(name: str) -> str:
    """The folder of a checkpoint inside the package, for `from_pretrained` or `SentenceTransformer`."""
    if name not in CHECKPOINTS:
        raise ValueError(f"The package has no checkpoint {name!r}. It has: {', '.join(CHECKPOINTS)}.")
    return str(CHECKPOINTS[name])


def __getattr__(name: str) -> Any:
    """Workflows load on first use, since they need the `train` extra."""
    if name not in ("convert", "evaluate", "export", "finetune", "inspect", "predict", "pretrain", "push", "Recipe"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"push": "hub", "Recipe": "conversion.distil"}.get(name, name)
    try:
        return getattr(import_module(f".workflows.{module}", __name__), name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(install_hint(error, name), name=error.name) from error
