"""The embeddings, and the layer around a mixer."""

from collections.abc import Callable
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


def head_transform(config: TransposerConfig, size: int) -> nn.Sequential:
    """The dense layer, activation and norm that a head may start with: [..., D] -> [..., size]"""
    name = config.head_activation or config.hidden_act
    return nn.Sequential(
        nn.Linear(config.hidden_size, size), activation(name), nn.LayerNorm(size, config.layer_norm_eps)
    )


def sinusoids(places: Tensor, size: int, base: float) -> Tensor:
    """Sines at even features and cosines at odd ones: [...] -> [..., size], in float32."""
    angles = places[..., None] * base ** (-torch.arange(0, size, 2, device=places.device) / size)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)[..., :size]


class TransposerEmbeddings(nn.Module):
    def __init__(self, config: TransposerConfig) -> None:
        super().__init__()
        size, self.kind, self.base = config.word_size, config.positions, config.position_base
        self.scale = size**0.5 if config.scale_embedding else 1.0
        self.words = nn.Embedding(config.vocab_size, size, config.pad_token_id)
        self.types = nn.Embedding(config.type_vocab_size, size) if config.type_vocab_size else None
        # Without positions, two rows tell a text's first token from the others.
        rows = {"none": 2, "learned": config.num_positions}.get(self.kind)
        self.positions = nn.Embedding(rows, size) if rows else None
        self.norm = nn.LayerNorm(size, config.layer_norm_eps) if config.embedding_norm else nn.Identity()
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.project = nn.Linear(size, config.hidden_size) if size != config.hidden_size else None

    def forward(self, words: Tensor, types: Tensor | None, places: Tensor) -> Tensor:
        """Ids [B, L] or their embeddings [B, L, D] -> [B, L, D]. `places` count each text's real tokens."""
        x = (self.words(words) if words.ndim == 2 else words) * self.scale  # a new tensor, so it may be added to
        if self.types is not None:
            x += self.types(places.new_zeros(1, 1) if types is None else types)
        if self.positions is None:
            x += sinusoids(places, x.shape[2], self.base).to(x.dtype)
        else:
            x += self.positions(places.clamp(max=1) if self.kind == "none" else places)
        x = self.dropout(self.norm(x))
        return x if self.project is None else self.project(x).to(x.dtype)  # autocast must not lower the states


class TransposerLayer(GradientCheckpointingLayer):
    """Mixes across tokens, then across features."""

    def __init__(self, config: TransposerConfig, index: int) -> None:
        super().__init__()
        name = config.layer_mixers[index]
        self.mixer = CAUSAL_CLASSES[name](config, index) if config.is_decoder else MIXER_CLASSES[name](config)
        self.norm_first, self.is_gated = config.norm_first, config.gated_feed_forward
        follows_a_norm = config.norm_first and config.embedding_norm and index == 0
        self.mixer_norm = layer_norm(config, wanted=not follows_a_norm)
        self.up = Linear(config.hidden_size, config.intermediate_size * (2 if self.is_gated else 1))
        self.activation = activation(config.hidden_act)
        self.down = Linear(config.intermediate_size, config.hidden_size)
        self.norm = layer_norm(config)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, x: Tensor, batch: Groups, *context: Any) -> Tensor:
        """[N, D] -> [N, D]. The `context` goes to the mixer."""
        x = self.residual(x, self.mixer_norm, self.mixer, batch, *context)
        return self.residual(x, self.norm, self.feed_forward)

    def residual(self, x: Tensor, norm: nn.Module, branch: Callable[..., Tensor], *arguments: Any) -> Tensor:
        if self.norm_first:
            return x + self.dropout(branch(norm(x), *arguments))
        return norm(x + self.dropout(branch(x, *arguments)))

    def feed_forward(self, x: Tensor) -> Tensor:
        if self.is_gated:
            inner, gate = self.up(x).chunk(2, -1)
            return self.down(self.activation(inner) * gate)
        return self.down(self.activation(self.up(x)))

    def mixer_input(self, x: Tensor) -> Tensor:
        """What the mixer reads, given the layer's input."""
        return self.mixer_norm(x) if self.norm_first else x


class TransposerCrossLayer(TransposerLayer):
    """A decoder's layer that also reads the source, between its mixer and its feed-forward network."""

    def __init__(self, config: TransposerConfig, index: int) -> None:
        super().__init__(config, index)
        self.cross_mixer = SOURCE_CLASSES[config.cross_mixer](config, index)
        self.cross_norm = layer_norm(config)

    def forward(self, x: Tensor, batch: CausalBatch, source: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        x = self.residual(x, self.mixer_norm, self.mixer, batch)
        x = self.residual(x, self.cross_norm, self.cross_mixer, batch, source, mask)
        return self.residual(x, self.norm, self.feed_forward)
