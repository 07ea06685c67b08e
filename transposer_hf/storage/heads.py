"""Which head a model has, and which of its layers gives the logits."""

from torch import nn
from transformers import PreTrainedConfig

from ..model.configuration_transposer import HEADS


def head_of(config: PreTrainedConfig) -> str | None:
    """Which of `HEADS` a saved model of any architecture has."""
    name = "".join(config.architectures or []).replace("PreTraining", "MaskedLM")
    return next((head for head in HEADS if name.endswith(head)), None)


def last_linear(model: nn.Module) -> nn.Linear:
    """The layer that gives the logits."""
    *_, last = (module for module in model.modules() if isinstance(module, nn.Linear))
    return last
