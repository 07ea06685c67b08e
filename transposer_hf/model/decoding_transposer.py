"""A decoder's mixers: those that look only backwards, and those that read an encoder's states.

Shapes: B texts of L new tokens, after P in the cache; H heads of d features and K slots; M chunks of C tokens.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import EncoderDecoderCache

from .batching_transposer import Batch
from .configuration_transposer import TransposerConfig
from .mixers_transposer import Attention, Slots, by_head, key_mask, without_autocast, write_weights
from .texts_transposer import NO_WEIGHT, LongTexts, Texts, convolve, upcast

CHUNK = 32  # tokens that see each other through a triangular product, and earlier ones through sums


class CausalBatch(Batch):
    """The new tokens, with the cache that holds those before them."""

    def __init__(
        self, words: Tensor, mask: Tensor | None, config: TransposerConfig, dtype: torch.dtype, cache: Any
    ) -> None:
        """`mask` [B, P + L] covers the cached tokens too."""
        self.cache: Any = cache.self_attention_cache if isinstance(cache, EncoderDecoderCache) else cache
        self.source_cache: Any = getattr(cache, "cross_attention_cache", None)
        self.past, self.whole_mask = 0 if cache is None else int(cache.get_seq_length()), mask
        super().__init__(words, None if mask is None else mask[:, self.past :], config, dtype)
        self.length = words.shape[1]
        if not self.is_unpadded:  # each token's index once the real tokens are moved to the front of their row
            aligned = self.places + self.length * torch.arange(len(words), device=words.device)[:, None]
            self.aligned = F.pad(aligned.flatten(), (0, 1), value=aligned.numel())[self.origins]
        if self.past:
            self.places = self.places + (self.past if mask is None else mask[:, : self.past].count_nonzero(1)[:, None])

    def make_group(self, words: Tensor | None, real: Tensor, has_padding: bool) -> Texts:
        """A decoder's groups only spare the linear layers from padding."""
        return LongTexts(real, has_padding, self.config, self.dtype)

    def align(self, x: Tensor) -> Tensor:
        """[N, F] -> [B, L, F] with all padding last, as zeros, where no token looks."""
        return self.unpack(x, origins=None if self.is_unpadded else self.aligned)

    def unalign(self, aligned: Tensor) -> Tensor:
        return self.pack(aligned, origins=None if self.is_unpadded else self.aligned)

    def read_source(self, index: int, compute: Callable[[], tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """What a layer keeps of the source: computed at the first step, and from the cache after that."""
        if self.past:
            return self.source_cache.layers[index].keys, self.source_cache.layers[index].values
        return compute() if self.source_cache is None else self.source_cache.update(*compute(), index)

    @cached_property
    def visible(self) -> Tensor | None:
        """The keys that each query may read, [B, 1, L, P + L], or None if attention's own `is_causal` will do."""
        padded = self.whole_mask is not None and not self.whole_mask.all()
        if not padded and (not self.past or self.length == 1):
            return None
        keys = torch.arange(self.past + self.length, device=self.mask.device)
        queries = keys[self.past :, None]
        real = True if self.whole_mask is None else self.whole_mask[:, None, None] != 0
        return (keys < queries) & real | (keys == queries)


def gates_of(mixer: Slots, x: Tensor) -> tuple[Tensor, ...]:
    """[N, H, 1] for each branch"""
    return (2 * mixer.gates(x).sigmoid()).view(x.shape[0], -1, mixer.heads, 1).unbind(1)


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

    def forward(self, x: Tensor, batch: CausalBatch) -> Tensor:
        if batch.cache is not None and batch.cache.is_recording_past(self.index):
            raise ValueError("A transposition layer cannot take tokens back, which assisted generation needs.")
        value = batch.align(self.value(x))
        far, near = self.far(x, value, batch), self.near(value, batch)
        gate_near, gate_far = gates_of(self, x)
        return self.output((gate_near * near + gate_far * far.to(near.dtype)).flatten(1))

    def near(self, value: Tensor, batch: CausalBatch) -> Tensor:
        """[N, H, d]"""
        width, cache = self.kernel.shape[2], batch.cache
        tail = cache.get_conv_state(self.index).mT if batch.past else value.new_zeros(len(value), width, value.shape[2])
        line = torch.cat([tail, value], 1)  # [B, width + L, D]
        if cache is not None:
            cache.update_conv_state(value.mT, self.index, conv_kernel_size=width)
            if not batch.is_unpadded:  # each text's tail ends at its own last token
                last = batch.mask.sum(1, keepdim=True) + torch.arange(width, device=line.device)
                cache.get_conv_state(self.index).copy_(line.take_along_dim(last[..., None], 1).mT)
        near = convolve(line[:, 1:], self.kernel, same_length=False)
        return batch.unalign(near).unflatten(1, (self.heads, -1))

    def far(self, x: Tensor, value: Tensor, batch: CausalBatch) -> Tensor:
        """[N, H, d]"""
        size = min(batch.length, CHUNK)

        def chunk(aligned: Tensor) -> Tensor:
            """[B, L, H * f] -> [B, H, M, C, f]"""
            return by_head(F.pad(upcast(aligned), (0, 0, 0, -batch.length % size)), self.heads).unflatten(2, (-1, size))

        write, read = (chunk(batch.align(y)) for y in (write_weights(self.write(x)), self.read_weights(self.read(x))))
        value = chunk(value)
        with without_autocast(x):
            own = torch.cat([write.mT @ value, write.sum(3)[..., None]], 4)  # [B, H, M, K, d + 1]
            past = batch.cache.get_recurrent_state(self.index) if batch.past else torch.zeros_like(own[:, :, 0])
            sums = torch.cat([past[:, :, None], own], 2).cumsum(2)  # before each chunk, and after the last
            read = read / (sums[:, :, :-1, None, :, -1] + write.cumsum(3)).clamp(min=NO_WEIGHT)
            far = read @ sums[:, :, :-1, :, :-1] + (read @ write.mT).tril() @ value
        if batch.cache is not None:
            batch.cache.update_recurrent_state(sums[:, :, -1], self.index)
        far = far.flatten(2, 3)[:, :, : batch.length] * self.far_scale
        return batch.unalign(far.transpose(1, 2).flatten(2)).unflatten(1, (self.heads, -1))


class CausalAttention(Attention):
    """Masked self-attention. Its cache is every key and value."""

    def __init__(self, config: TransposerConfig, index: int) -> None:
        super().__init__(config)
        self.index = index

    def forward(self, x: Tensor, batch: Any) -> Tensor:
        query, key, value = (by_head(batch.unpack(f(x)), self.heads) for f in (self.query, self.key, self.value))
        if batch.cache is not None:
            key, value = batch.cache.update(key, value, self.index)
        causal = batch.visible is None and not batch.past
        return self.output(batch.pack(self.attend(query, key, value, batch.visible, causal)))


class SourceSlots(Slots):
    """`far` between two texts: the source's tokens write the slots, and the decoder's read them."""

    def __init__(self, config: TransposerConfig, index: int) -> None:
        super().__init__(config, branches=1)
        self.index = index

    def forward(self, x: Tensor, batch: CausalBatch, source: Tensor, mask: Tensor) -> Tensor:
        """`source` [B, S, D] and `mask` [B, S] are the encoder's."""

        def gather() -> tuple[Tensor, Tensor]:
            """The slots [B, H, K, d]. The cache wants two tensors, so they come twice."""
            write = by_head(write_weights(self.write(source)) * mask[..., None], self.heads)
            value, totals = by_head(self.value(source), self.heads), write.sum(2)[..., None].clamp(min=NO_WEIGHT)
            with without_autocast(source):
                slots = (write.mT @ upcast(value) / totals * self.far_scale).to(value.dtype)
            return slots, slots

        slots, _ = batch.read_source(self.index, gather)
        far = by_head(batch.unpack(self.read_weights(self.read(x))), self.heads) @ slots
        (gate,) = gates_of(self, x)
        return self.output((gate * batch.pack(far.transpose(1, 2).flatten(2)).view(len(x), self.heads, -1)).flatten(1))


class SourceAttention(Attention):
    """Cross-attention."""

    def __init__(self, config: TransposerConfig, index: int) -> None:
        super().__init__(config)
        self.index = index

    def forward(self, x: Tensor, batch: CausalBatch, source: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        key, value = batch.read_source(
            self.index, lambda: (by_head(self.key(source), self.heads), by_head(self.value(source), self.heads))
        )
        query = by_head(batch.unpack(self.query(x)), self.heads)
        return self.output(batch.pack(self.attend(query, key, value, key_mask(mask))))


CAUSAL_CLASSES = {"transposition": CausalTransposition, "attention": CausalAttention}
SOURCE_CLASSES = {"transposition": SourceSlots, "attention": SourceAttention}
