"""The embeddings, and the layer around a mixer. Their norms and residuals are BERT's."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer

from .configuration_transposer import TransposerConfig
from .decoding_transposer import CAUSAL_CLASSES, SOURCE_CLASSES, CausalBatch
from .mixers_transposer import MIXER_CLASSES, Linear
from .texts_transposer import Groups


def layer_norm(config: TransposerConfig, wanted: bool = True) -> nn.Module:
    return nn.LayerNorm(config.hidden_size, config.layer_norm_eps) if wanted else nn.Identity()


def activation(name: str) -> nn.Module:
    """The library's GELU would fetch a kernel from the Hub on a GPU, and so fail offline."""
    return nn.GELU() if name == "gelu" else ACT2FN[name]


def sinusoids(places: Tensor, size: int, base: float) -> Tensor:
    """Sines at even features and cosines at odd ones: [...] -> [..., size], in float32."""
    angles = places[..., None] * base ** (-torch.arange(0, size, 2, device=places.device) / size)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)[..., :size]


class TransposerEmbeddings(nn.Module):
    def __init__(self, config: TransposerConfig) -> None:
        super().__init__()
        size, self.kind, self.base = config.hidden_size, config.positions, config.position_base
        self.scale = size**0.5 if config.scale_embedding else 1.0
        self.words = nn.Embedding(config.vocab_size, size, config.pad_token_id)
        self.types = nn.Embedding(config.type_vocab_size, size) if config.type_vocab_size else None
        # Without positions, two rows tell a text's first token from the others.
        rows = {"none": 2, "learned": config.num_positions}.get(self.kind)
        self.positions = nn.Embedding(rows, size) if rows else None
        self.norm = layer_norm(config, config.embedding_norm)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, words: Tensor, types: Tensor | None, places: Tensor) -> Tensor:
        """Ids [B, L] or their embeddings [B, L, D] -> [B, L, D]. `places` count each text's real tokens."""
        x = (self.words(words) if words.ndim == 2 else words) * self.scale  # a new tensor, so it may be added to
        if self.types is not None:
            x += self.types(places.new_zeros(1, 1) if types is None else types)
        if self.positions is None:
            x += sinusoids(places, x.shape[2], self.base).to(x.dtype)
        else:
            x += self.positions(places.clamp(max=1) if self.kind == "none" else places)
        return self.dropout(self.norm(x))


class TransposerLayer(GradientCheckpointingLayer):
    """Mixes across tokens, then across features."""

    def __init__(self, config: TransposerConfig, index: int) -> None:
        super().__init__()
        name = config.layer_mixers[index]
        self.mixer = CAUSAL_CLASSES[name](config, index) if config.is_decoder else MIXER_CLASSES[name](config)
        self.mixer_norm = layer_norm(config)
        self.up = Linear(config.hidden_size, config.intermediate_size)
        self.activation = activation(config.hidden_act)
        self.down = Linear(config.intermediate_size, config.hidden_size)
        self.norm = layer_norm(config)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, x: Tensor, batch: Groups, *context: Any) -> Tensor:
        """[N, D] -> [N, D]. The `context` goes to the mixer."""
        return self.feed_forward(self.mixer_norm(x + self.dropout(self.mixer(x, batch, *context))))

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.dropout(self.down(self.activation(self.up(x)))))


class TransposerCrossLayer(TransposerLayer):
    """A decoder's layer that also reads the source, between its mixer and its feed-forward network."""

    def __init__(self, config: TransposerConfig, index: int) -> None:
        super().__init__(config, index)
        self.cross_mixer = SOURCE_CLASSES[config.cross_mixer](config, index)
        self.cross_norm = layer_norm(config)

    def forward(self, x: Tensor, batch: CausalBatch, source: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        x = self.mixer_norm(x + self.dropout(self.mixer(x, batch)))
        return self.feed_forward(self.cross_norm(x + self.dropout(self.cross_mixer(x, batch, source, mask))))
