"""The embeddings and the layer around a mixer. Both work on packed tokens, and their norms are BERT's."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer

from .configuration_transposer import TransposerConfig
from .decoding_transposer import CAUSAL_CLASSES, SOURCE_CLASSES, CausalLayout
from .layout_transposer import Layout
from .mixers_transposer import MIXER_CLASSES, Transposition
from .operations_transposer import Linear, plain_inference, reuse
from .pieces_transposer import Piece


def layer_norm(config: TransposerConfig, wanted: bool = True) -> nn.Module:
    return nn.LayerNorm(config.hidden_size, config.layer_norm_eps) if wanted else nn.Identity()


def activation(name: str) -> nn.Module:
    """The library's GELU would fetch a kernel from the Hub on a GPU, and so fail offline."""
    return nn.GELU() if name == "gelu" else ACT2FN[name]


def sinusoids(places: Tensor, size: int, base: float) -> Tensor:
    """Sines at even features and cosines at odd ones: [N] -> [N, size], in float32."""
    angles = places[:, None] * base ** (-torch.arange(0, size, 2, device=places.device) / size)
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :size]


class TransposerEmbeddings(nn.Module):
    def __init__(self, config: TransposerConfig) -> None:
        super().__init__()
        size, self.kind, self.base = config.hidden_size, config.positions, config.position_base
        self.scale = size**0.5 if config.scale_embedding else None
        self.words = nn.Embedding(config.vocab_size, size, config.pad_token_id)
        self.types = nn.Embedding(config.type_vocab_size, size) if config.type_vocab_size else None
        # Without positions, two rows tell a text's first token from the others.
        rows = {"none": 2, "learned": config.num_positions}.get(self.kind)
        self.positions = nn.Embedding(rows, size) if rows else None
        self.norm = layer_norm(config, config.embedding_norm)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, words: Tensor, types: Tensor | None, places: Tensor | None, layout: Layout) -> Tensor:
        """`words` are padded ids or embeddings; `types` and `places` are [B, L] or [1, L]."""

        def pack(ids: Tensor) -> Tensor:
            return layout.pack(ids.expand(layout.batch, -1))

        def add(x: Tensor, rows: Tensor) -> Tensor:
            return torch.add(x, rows, out=reuse(rows))

        x = self.words(layout.pack(words)) if words.ndim == 2 else layout.pack(words)
        if self.scale:
            x = x * self.scale
        if self.types is not None:
            x = add(x, self.types(torch.zeros_like(layout.place) if types is None else pack(types)))
        if places is not None and self.kind == "none":
            raise ValueError('`position_ids` were given, but this model has `positions="none"`. Leave them out.')
        places = layout.place if places is None else pack(places)
        if self.positions is None:
            x = x + sinusoids(places, x.shape[1], self.base).to(x.dtype)
        elif self.kind == "none":
            x = add(x, self.positions(places.clamp(max=1)))
        elif layout.traced or layout.longest <= self.positions.num_embeddings:
            x = add(x, self.positions(places))
        else:
            raise ValueError(
                f"A text has {layout.longest} tokens, but the learned table has `num_positions`="
                f'{self.positions.num_embeddings}. Shorten it, or use a model with `positions` "none" or "sinusoidal".'
            )
        return self.dropout(self.norm(x))


class TransposerLayer(GradientCheckpointingLayer):
    """Mixes across tokens, then across features."""

    def __init__(self, config: TransposerConfig, index: int) -> None:
        super().__init__()
        name = config.layer_mixers[index]
        self.mixer = CAUSAL_CLASSES[name](config, index) if config.is_decoder else MIXER_CLASSES[name](config)
        self.mixer_norm = layer_norm(config)
        self.up = Linear(config.hidden_size, config.intermediate_size)
        self.activation, self.is_gelu = activation(config.hidden_act), config.hidden_act == "gelu"
        self.down = Linear(config.intermediate_size, config.hidden_size)
        self.norm = layer_norm(config)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, x: Tensor, layout: Layout, pieces: list[Piece] | None = None) -> Tensor:
        if pieces and isinstance(self.mixer, Transposition):
            return self.mixer.in_pieces(x, layout, pieces, self.finish)
        return self.finish(x, self.mixer(x, layout))

    def finish(self, x: Tensor, update: Tensor) -> Tensor:
        """All that follows the mixer, which acts on each token alone."""
        return self.feed_forward(self.mixer_norm(self.add(x, update)))

    def add(self, x: Tensor, update: Tensor) -> Tensor:
        update = self.dropout(update)
        return torch.add(x, update, out=reuse(update))

    def feed_forward(self, x: Tensor) -> Tensor:
        inner = self.up(x)
        inner = torch.ops.aten.gelu_(inner) if self.is_gelu and plain_inference(x) else self.activation(inner)
        return self.norm(self.add(x, self.down(inner)))


class TransposerReadingLayer(TransposerLayer):
    """A decoder's layer that also reads the source, between its mixer and its feed-forward network."""

    def __init__(self, config: TransposerConfig, index: int) -> None:
        super().__init__(config, index)
        self.index = index
        self.cross_mixer: Any = SOURCE_CLASSES[config.cross_mixer](config)
        self.cross_norm = layer_norm(config)

    def forward(self, x: Tensor, layout: CausalLayout, source: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        x, cache = self.mixer_norm(self.add(x, self.mixer(x, layout))), layout.source_cache
        if layout.past:
            memory = cache.layers[self.index].keys, cache.layers[self.index].values
        else:
            memory = self.cross_mixer.remember(source, mask)
            if cache is not None:
                cache.update(*memory, self.index)
        return self.feed_forward(self.cross_norm(self.add(x, self.cross_mixer.recall(x, layout, memory, mask))))
