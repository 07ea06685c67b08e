"""A decoder's mixers: those that look only backwards, and those that read an encoder's states.

Shapes: B texts of L new tokens, after P in the cache; H heads of d features and K slots; M chunks of C tokens.
"""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import EncoderDecoderCache

from .configuration_transposer import TransposerConfig
from .layout_transposer import Layout
from .mixers_transposer import NO_WEIGHT, Attention, Slots, by_head, readable
from .operations_transposer import convolve, widen, without_autocast

CHUNK = 32  # tokens that see each other through a triangular product, and earlier ones through sums


class CausalLayout(Layout):
    """The layout of the new tokens, with the cache that holds those before them."""

    def __init__(self, words: Tensor, mask: Tensor | None, config: TransposerConfig, cache: Any) -> None:
        """`mask` [B, P + L] covers the cached tokens too."""
        self.cache: Any = cache.self_attention_cache if isinstance(cache, EncoderDecoderCache) else cache
        self.source_cache: Any = getattr(cache, "cross_attention_cache", None)
        self.past = 0 if cache is None else int(cache.get_seq_length())
        super().__init__(words, None if mask is None else mask[:, self.past :], config)
        self.whole_mask, self.aligned = mask, self.text * self.width + self.place
        if self.past:
            before = self.past if mask is None else mask[:, : self.past].count_nonzero(1)[self.text]
            self.place = self.place + before
            self.longest = int(self.place.max()) + 1

    def align(self, packed: Tensor) -> Tensor:
        """[N, F] -> [B, L, F] with all padding last, as zeros, where no token looks."""
        return self.unpack(packed, index=self.aligned)

    def unalign(self, aligned: Tensor) -> Tensor:
        return self.pack(aligned, index=self.aligned)

    @cached_property
    def visible(self) -> Tensor | None:
        """The keys that each query may read, [B, 1, L, P + L], or None if attention's own `is_causal` will do."""
        padded = self.whole_mask is not None and not self.whole_mask.all()
        if not padded and (not self.past or self.width == 1):
            return None
        keys = torch.arange(self.past + self.width, device=self.text.device)
        queries = keys[self.past :, None]
        real = True if self.whole_mask is None else self.whole_mask[:, None, None] != 0
        return (keys < queries) & real | (keys == queries)


class CausalTransposition(Slots):
    """The transposition block over each token's prefix, without its ReLU and `same`. All its heads are global.

    Its cache is the slots' sums and the convolution's last inputs, and so does not grow.
    """

    def __init__(self, config: TransposerConfig, index: int) -> None:
        super().__init__(config, branches=2)
        self.index = index
        self.kernel = nn.Parameter(torch.empty(config.hidden_size, 1, config.kernel_size))

    @property
    def distances(self) -> Tensor:
        return torch.arange(self.kernel.shape[2], device=self.kernel.device).flip(0).expand_as(self.kernel)

    def forward(self, x: Tensor, layout: CausalLayout) -> Tensor:
        if layout.cache is not None and layout.cache.is_recording_past(self.index):
            raise ValueError("A transposition layer cannot take tokens back, which assisted generation needs.")
        value = layout.align(self.value(x))
        far, near = self.far(x, value, layout), self.near(value, layout)
        gate_near, gate_far = self.gate(x)
        return self.output((gate_near * near + gate_far * far.to(near.dtype)).flatten(1))

    def near(self, value: Tensor, layout: CausalLayout) -> Tensor:
        """[N, H, d]"""
        width, cache = self.kernel.shape[2], layout.cache
        tail = (
            cache.get_conv_state(self.index).mT if layout.past else value.new_zeros(len(value), width, value.shape[2])
        )
        line = torch.cat([tail, value], 1)  # [B, width + L, D]
        if cache is not None:
            cache.update_conv_state(value.mT, self.index, conv_kernel_size=width)
            if layout.has_padding:  # each text's tail ends at its own last token
                last = layout.lengths[:, None] + torch.arange(width, device=line.device)
                cache.get_conv_state(self.index).copy_(line.take_along_dim(last[..., None], 1).mT)
        near = convolve(line[:, 1:], self.kernel, groups=value.shape[2], keep_length=False)
        return layout.unalign(near).unflatten(1, (self.heads, -1))

    def far(self, x: Tensor, value: Tensor, layout: CausalLayout) -> Tensor:
        """[N, H, d]"""
        size = min(layout.width, CHUNK)

        def chunk(aligned: Tensor) -> Tensor:
            """[B, L, H * f] -> [B, H, M, C, f]"""
            return by_head(F.pad(widen(aligned), (0, 0, 0, -layout.width % size)), self.heads).unflatten(2, (-1, size))

        write, read = (chunk(layout.align(y.flatten(1))) for y in (self.write_weights(x), self.read_weights(x)))
        value = chunk(value)
        with without_autocast(x):
            own = torch.cat([write.mT @ value, write.sum(3)[..., None]], 4)  # [B, H, M, K, d + 1]
            past = layout.cache.get_recurrent_state(self.index) if layout.past else torch.zeros_like(own[:, :, 0])
            sums = torch.cat([past[:, :, None], own], 2).cumsum(2)  # before each chunk, and after the last
            read = read / (sums[:, :, :-1, None, :, -1] + write.cumsum(3)).clamp(min=NO_WEIGHT)
            far = read @ sums[:, :, :-1, :, :-1] + (read @ write.mT).tril() @ value
        if layout.cache is not None:
            layout.cache.update_recurrent_state(sums[:, :, -1], self.index)
        return layout.unalign((far.flatten(2, 3)[:, :, : layout.width] * self.far_scale).transpose(1, 2))


class CausalAttention(Attention):
    """Masked self-attention. Its cache is every key and value."""

    def __init__(self, config: TransposerConfig, index: int) -> None:
        super().__init__(config)
        self.index = index

    def forward(self, x: Tensor, layout: Any) -> Tensor:
        query, key, value = (by_head(layout.unpack(f(x)), self.heads) for f in (self.query, self.key, self.value))
        if layout.cache is not None:
            key, value = layout.cache.update(key, value, self.index)
        causal = layout.visible is None and not layout.past
        return self.output(layout.pack(self.attend(query, key, value, layout.visible, causal)))


class SourceSlots(Slots):
    """`far` between two texts: the source's tokens write the slots, and the decoder's read them."""

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__(config, branches=1)

    def remember(self, source: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The slots [B, H, K, d], from states [B, S, D]. The cache wants two tensors, so they come twice."""
        write = by_head(self.write_weights(source) * mask[..., None], self.heads)
        value, weights = by_head(self.value(source), self.heads), write.sum(2)[..., None].clamp(min=NO_WEIGHT)
        with without_autocast(source):
            slots = (write.mT @ widen(value) / weights * self.far_scale).to(value.dtype)
        return slots, slots

    def recall(self, x: Tensor, layout: Layout, memory: tuple[Tensor, Tensor], mask: Tensor) -> Tensor:
        read = by_head(layout.unpack(self.read_weights(x).flatten(1)), self.heads)
        (gate,) = self.gate(x)
        return self.output((gate * layout.pack((read @ memory[0]).transpose(1, 2))).flatten(1))


class SourceAttention(Attention):
    """Cross-attention."""

    def remember(self, source: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values [B, H, S, d]."""
        return by_head(self.key(source), self.heads), by_head(self.value(source), self.heads)

    def recall(self, x: Tensor, layout: Layout, memory: tuple[Tensor, Tensor], mask: Tensor) -> Tensor:
        query = by_head(layout.unpack(self.query(x)), self.heads)
        return self.output(layout.pack(self.attend(query, *memory, readable(mask))))


CAUSAL_CLASSES = {"transposition": CausalTransposition, "attention": CausalAttention}
SOURCE_CLASSES = {"transposition": SourceSlots, "attention": SourceAttention}
