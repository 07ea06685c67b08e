"""One vector for a text, from a bare encoder."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedConfig

from ..storage.files import read_json
from .examples import Example

POOLINGS = {
    "mean": "mean",
    "mean_tokens": "mean",
    "max": "max",
    "max_tokens": "max",
    "cls": "first",
    "cls_token": "first",
}


def kind_of(module: dict[str, Any]) -> str:
    return module["type"].rsplit(".", 1)[-1]


def pooling_mode(model: str) -> str | None:
    """How a sentence-transformers model pools, in that library's words, or None for any other model."""
    for module in read_json(model, "modules.json") or []:
        if kind_of(module) == "Pooling":
            options = read_json(model, f"{module['path']}/config.json") or {}
            flags = [key.removeprefix("pooling_mode_") for key in options if options[key] is True and "mode" in key]
            return str(options.get("pooling_mode") or "+".join(flags))
    return None


@dataclass
class Embedding:
    pooling: str = "mean"
    normalize: bool = False
    limit: int | None = None  # sentence-transformers' `max_seq_length`

    outputs = ("embedding",)

    @classmethod
    def from_pretrained(cls, model: str, config: PreTrainedConfig) -> Self:
        """Pool as sentence-transformers does if `model` is one of its folders, and else as the config says."""
        settings = read_json(model, "sentence_bert_config.json") or {}
        prompts = read_json(model, "config_sentence_transformers.json") or {}
        if settings.get("do_lower_case") or prompts.get("prompts", {}).get(prompts.get("default_prompt_name")):
            raise ValueError(f"{model} adds a prompt or lowers the case, which only sentence-transformers does.")
        # A converted BERT pools its first token for the sake of BERT's pooler, but embeds as it did before.
        pooling = "mean" if getattr(config, "pooler_activation", None) else getattr(config, "pooling", "mean")
        embedding = cls(pooling, limit=settings.get("max_seq_length"))
        for module in read_json(model, "modules.json") or []:
            if kind_of(module) == "Normalize":
                embedding.normalize = True
            elif kind_of(module) not in ("Transformer", "Pooling"):
                raise ValueError(f"{model} has a {kind_of(module)} module, which only sentence-transformers can run.")
        if (mode := pooling_mode(model)) is not None:
            if mode not in POOLINGS:
                raise ValueError(f'{model} pools by "{mode}", which only sentence-transformers can run.')
            embedding.pooling = POOLINGS[mode]
        return embedding

    def select(self, output: Any, mask: Tensor) -> Tensor:
        if "sentence_embedding" in output:  # from an exported graph
            return output["sentence_embedding"]
        states, real = output["last_hidden_state"].float(), mask.bool()[..., None]  # [B, L, D], [B, L, 1]
        if self.pooling == "first":
            pooled = states[:, 0]
        elif self.pooling == "max":
            pooled = states.masked_fill(~real, -torch.inf).amax(1)
        else:
            pooled = (real.mT.float() @ states).squeeze(1) / real.sum(1).clamp(min=1)
        return F.normalize(pooled, dim=-1) if self.normalize else pooled

    def decode(self, example: Example, values: np.ndarray) -> tuple[Any, ...]:
        return (values.tolist(),)
