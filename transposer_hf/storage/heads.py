"""Which head a model has, and which of its layers gives the logits."""

from inspect import signature

import torch
from torch import Tensor, nn
from torch.func import functional_call
from transformers import PreTrainedConfig, PreTrainedModel

from ..model.configuration_transposer import HEADS

HEAD_NAMES = ("classifier", "qa_outputs", "logits_proj")
GENERATING = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


def head_of(config: PreTrainedConfig, *, has_pooling: bool = False) -> str | None:
    """Which of `HEADS` a saved model of any architecture has, or None for a bare encoder.

    Args:
        has_pooling: Whether a sentence-transformers pooling module lies beside it. Many such models still name the
            masked language model that they were trained from. Beside any other head, or a Transposer's, the module is
            left over from an earlier model.
    """
    name = architecture(config).removesuffix("Simple").replace("PreTraining", "MaskedLM")
    head = next((head for head in HEADS if name.endswith(head)), None)
    return None if has_pooling and head == "MaskedLM" and config.model_type != "transposer" else head


def generates_text(config: PreTrainedConfig) -> bool:
    return architecture(config).endswith(GENERATING) or getattr(config, "is_decoder", False)


def architecture(config: PreTrainedConfig) -> str:
    return (config.architectures or [""])[0]


def head_parameters(model: nn.Module) -> set[nn.Parameter]:
    """Those of the modules that a task adds to an encoder, by the names that transformers' models give them."""
    return {weight for name, weight in model.named_parameters() if any(part in name for part in HEAD_NAMES)}


def logits_layer(model: nn.Module) -> nn.Linear:
    """The linear layer that gives the logits, so that scaling its parameters scales them.

    The order of the modules says nothing: XLM-RoBERTa, for one, registers its head before its encoder.
    """
    layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
    if isinstance(model, PreTrainedModel):
        encoder = set(model.base_model.modules())
        heads = [layer for layer in layers if layer not in encoder and layer.out_features == model.config.num_labels]
        if len(heads) == 1:
            return heads[0]

    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        # The head is usually the narrowest layer, so try that first.
        for layer in sorted(layers, key=lambda layer: layer.out_features):
            if scales_logits(model, layer):
                return layer
    finally:
        for module, training in modes.items():
            module.training = training
    raise ValueError(f"No nn.Linear of {type(model).__name__} gives its logits. End the model in one.")


@torch.no_grad()
def scales_logits(model: nn.Module, layer: nn.Linear) -> bool:
    """Whether doubling the layer's parameters doubles the model's logits for a short made-up text."""
    ids = torch.arange(8, device=layer.weight.device)[None] % 4
    batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if "token_type_ids" in signature(model.forward).parameters:
        batch["token_type_ids"] = torch.zeros_like(ids)

    def logits(parameters: dict[str, Tensor]) -> Tensor:
        output = functional_call(model, parameters, kwargs=batch)
        values = torch.cat([value.float() for name, value in output.items() if name.endswith("logits")])
        # Remove the shift that a softmax ignores, since a model may return log-probabilities.
        return values - values.mean(-1, keepdim=True) if values.shape[-1] > 1 else values

    own = set(layer.parameters())
    expected = 2 * logits({})
    found = logits({name: 2 * weight for name, weight in model.named_parameters() if weight in own})
    return bool((found - expected).abs().max() <= 0.02 * expected.abs().max())
