"""Linear-time, attention-free text models for Hugging Face transformers. Importing registers the Auto classes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from transformers import AutoTokenizer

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
from .runtime import kernels
from .storage.packaged import pretrained
from .storage.tokenizer import TransposerTokenizer

if TYPE_CHECKING:
    from .distill.losses import Recipe as Recipe
    from .workflows.convert import convert as convert
    from .workflows.embed import embed as embed
    from .workflows.evaluate import evaluate as evaluate
    from .workflows.export import export as export
    from .workflows.finetune import finetune as finetune
    from .workflows.inspect import inspect as inspect
    from .workflows.predict import predict as predict
    from .workflows.pretrain import pretrain as pretrain
    from .workflows.push import push as push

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

__version__ = "0.2.0"

WORKFLOWS = ("convert", "embed", "evaluate", "export", "finetune", "inspect", "predict", "pretrain", "push")

AutoTokenizer.register(TransposerConfig, TransposerTokenizer)
kernels.install()


def __getattr__(name: str) -> Any:
    """Workflows load on first use, since most need the `train` extra."""
    if name not in (*WORKFLOWS, "Recipe"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "distill.losses" if name == "Recipe" else f"workflows.{name}"
    try:
        return getattr(import_module(f".{module}", __name__), name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(install_hint(error, name), name=error.name) from error
