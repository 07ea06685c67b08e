"""The preset sizes, and other architectures of the same size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..model.configuration_transposer import TransposerConfig
from .objectives import Objective

# This is GPT-2's own activation, fused into one operation instead of seven.
BASELINE_FIELDS: dict[str, dict[str, Any]] = {"gpt2": {"activation_function": "gelu_pytorch_tanh", "use_cache": False}}


@dataclass(frozen=True)
class Size:
    layers: int
    width: int
    heads: int
    vocabulary: int
    length: int  # tokens in a row
    rows: int  # in a step, over all devices
    learning_rate: float

    def config(self, **fields: Any) -> TransposerConfig:
        return TransposerConfig(
            vocab_size=self.vocabulary,
            hidden_size=self.width,
            num_hidden_layers=self.layers,
            intermediate_size=4 * self.width,
            num_heads=self.heads,
            num_slots=self.width // self.heads,
            **fields,
        )


SIZES = {
    "small": Size(layers=4, width=256, heads=8, vocabulary=8192, length=128, rows=16, learning_rate=1e-3),
    "base": Size(layers=12, width=768, heads=12, vocabulary=32768, length=512, rows=256, learning_rate=5e-4),
}


def changed(config: PreTrainedConfig, **fields: Any) -> Any:
    return type(config).from_dict(config.to_dict() | fields)


def for_tokenizer(config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase) -> PreTrainedConfig:
    ends = {"cls": tokenizer.cls_token_id, "sep": tokenizer.sep_token_id}
    if tokenizer.eos_token is None:
        ends |= {"bos": ends["cls"], "eos": ends["sep"]}
    else:
        ends |= {"bos": tokenizer.bos_token_id, "eos": tokenizer.eos_token_id}
    ids = {f"{name}_token_id": value for name, value in ends.items() if hasattr(config, f"{name}_token_id")}
    return changed(config, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, **ids)


def count_parameters(config: PreTrainedConfig, build: Callable[[PreTrainedConfig], PreTrainedModel]) -> int:
    with torch.device("meta"):
        return build(config).num_parameters()


def as_large_as(
    model: PreTrainedConfig, other: PreTrainedConfig, build: Callable[[PreTrainedConfig], PreTrainedModel]
) -> PreTrainedConfig:
    """`other`, with its feed-forward width chosen to match `model`'s number of parameters."""
    inner = "n_inner" if other.model_type == "gpt2" else "intermediate_size"
    narrow, wider = (count_parameters(changed(other, **{inner: size}), build) for size in (8, 16))
    steps = round(1 + (count_parameters(model, build) - narrow) / (wider - narrow))
    return changed(other, **{inner: 8 * max(steps, 1)})


def baseline_of(
    model: PreTrainedConfig, name: str, objective: Objective, tokenizer: PreTrainedTokenizerBase, length: int
) -> PreTrainedConfig:
    """One of the objective's baselines, with the model's depth, width and number of parameters."""
    shape = {field: getattr(model, field) for field in ("hidden_size", "num_hidden_layers", "num_attention_heads")}
    shape |= {"max_position_embeddings": max(length, 512), **BASELINE_FIELDS.get(name, {})}
    return as_large_as(model, for_tokenizer(AutoConfig.for_model(name, **shape), tokenizer), objective.model)
