"""One vector for a text, from a bare encoder."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from ..storage.sentence_files import SentenceFiles
from .examples import Example

POOLINGS = {  # from the names in sentence-transformers to ours
    "mean": "mean",
    "mean_tokens": "mean",
    "max": "max",
    "max_tokens": "max",
    "cls": "first",
    "cls_token": "first",
}


@dataclass
class Embedding:
    pooling: str = "mean"
    normalize: bool = False
    truncate_dim: int | None = None  # applied after normalising, as in sentence-transformers
    prompt_tokens: int = 0  # the leading tokens that pooling leaves out

    outputs = ("embedding",)

    @classmethod
    def from_saved(cls, config: PreTrainedConfig, files: SentenceFiles) -> Self:
        """Embed as sentence-transformers does if it saved the model, and otherwise as the config says."""
        # A converted BERT's `pooling` is "first" for the sake of its pooler, but it embeds by the mean, as BERT does.
        pooling = "mean" if getattr(config, "pooler_activation", None) else getattr(config, "pooling", "mean")
        if files.pooling is not None:
            if files.pooling not in POOLINGS:
                raise ValueError(f'The model pools by "{files.pooling}", which only sentence-transformers can run.')
            pooling = POOLINGS[files.pooling]
        return cls(pooling, "Normalize" in files.kinds, files.truncate_dim)

    def with_prompt(self, prompt: str, tokenizer: PreTrainedTokenizerBase, files: SentenceFiles) -> Self:
        """The embedding of texts that start with `prompt`, whose tokens some models leave out of the pooling."""
        if not prompt or files.pools_prompt:
            return replace(self, prompt_tokens=0)
        ids = tokenizer(prompt).input_ids
        return replace(self, prompt_tokens=len(ids) - (ids[-1] in tokenizer.all_special_ids))

    def select(self, output: Any, mask: Tensor) -> Tensor:
        if "sentence_embedding" in output:  # an exported graph has pooled already
            return output["sentence_embedding"][:, : self.truncate_dim]
        states, real = output["last_hidden_state"].float(), mask.bool()[..., None]  # [B, L, D], [B, L, 1]
        if self.prompt_tokens:
            states, real = states[:, self.prompt_tokens :], real[:, self.prompt_tokens :]
        if self.pooling == "first":
            pooled = states[:, 0]
        elif self.pooling == "max":
            pooled = states.masked_fill(~real, -torch.inf).amax(1)
        else:
            pooled = (real.mT.float() @ states).squeeze(1) / real.sum(1).clamp(min=1)
        return (F.normalize(pooled, dim=-1) if self.normalize else pooled)[:, : self.truncate_dim]

    def decode(self, example: Example, values: np.ndarray) -> tuple[Any, ...]:
        return (values,)
