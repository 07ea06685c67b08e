"""The three ways for a layer to mix tokens. Each maps packed states [N, D] to the update that the layer adds.

Shapes: H heads of d features and K slots; N, M, C and R as in the layout.
"""

from collections.abc import Callable, Iterable
from itertools import zip_longest
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration_transposer import TransposerConfig
from .layout_transposer import Chunks, Layout
from .operations_transposer import Linear, add_into, convolve, filled, reuse, widen, without_autocast
from .pieces_transposer import Piece

# With write logits this small, a softmax over tokens is a plain float32 sum that needs no running maximum.
WRITE_LIMIT = 30.0
NO_WEIGHT = 1e-18  # below exp(-WRITE_LIMIT): what an empty text's sums are divided by
CALL_COST = 16  # on a CPU, attending text by text pays once the texts have this many tokens of padding each


class Sums(NamedTuple):
    """All that a token needs from beyond its neighbours, in float32 or wider."""

    slots: Tensor  # [M, H, K, d] for each chunk, a sum of exp(write) * value
    weights: Tensor  # [M, H, K, 1] for each chunk, a sum of exp(write)
    words: Tensor  # [groups, D] each repeated word's sum of values


def by_head(padded: Tensor, heads: int) -> Tensor:
    """[B, L, H * f] -> [B, H, L, f]"""
    return padded.unflatten(2, (heads, -1)).transpose(1, 2)


def readable(mask: Tensor) -> Tensor:
    """[B, L] -> [B, 1, 1, L] for attention. An empty text reads its zeros, since some kernels give NaN for no key."""
    return (mask | ~mask.any(1, keepdim=True))[:, None, None]


class Slots(nn.Module):
    """The projections of every mixer that tokens write slots with and read them from. Each branch has a gate."""

    def __init__(self, config: TransposerConfig, branches: int) -> None:
        super().__init__()
        size, self.heads = config.hidden_size, config.num_heads
        self.value = Linear(size, size)
        self.write = Linear(size, self.heads * config.num_slots, bias=False)  # a bias cancels in W1
        self.read = Linear(size, self.heads * config.num_slots)
        self.gates = Linear(size, branches * self.heads)
        self.output = Linear(size, size)
        self.far_scale = nn.Parameter(torch.empty(self.heads, 1, size // self.heads))

    def write_weights(self, x: Tensor) -> Tensor:
        """exp(write), [N, H * K]"""
        write = widen(self.write(x))
        return torch.clamp(write, -WRITE_LIMIT, WRITE_LIMIT, out=reuse(write)).exp_()

    def read_weights(self, x: Tensor) -> Tensor:
        """W2, [N, H, K]"""
        read = self.read(x).view(x.shape[0], self.heads, -1)
        return torch.softmax(read, 2, read.dtype, out=reuse(read))

    def gate(self, x: Tensor) -> tuple[Tensor, ...]:
        """[N, H, 1] for each branch"""
        return (2 * self.gates(x).sigmoid()).view(x.shape[0], -1, self.heads, 1).unbind(1)


class Transposition(Slots):
    """Each token reads its neighbours (near), the text through slots (far) and its own word elsewhere (same).

    For one head, with V = value(x):

        W1   = softmax over tokens of write(x)ᵀ     [K, L]  which tokens each slot gathers
        W2   = softmax over slots of read(x)        [L, K]  which slots each token reads
        far  = W2 (ReLU(W1 V + shift) - shift) * far_scale
        near = depthwise convolution of V
        same = mean of V over the word's other occurrences * same_scale + same_bias, or 0 if it has none
        y    = gate_near * near + gate_far * far + gate_same * same,   gate = 2 sigmoid(gates(x))

    A local head's W1 covers the token's window and the one on each side; a global head's covers the text.
    """

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__(config, branches=3)
        size, self.global_heads = config.hidden_size, config.num_global_heads
        self.kernel = nn.Parameter(torch.empty(size, 1, config.kernel_size))
        self.shift = nn.Parameter(torch.empty(self.heads, 1, size // self.heads))
        self.same_scale = nn.Parameter(torch.empty(size))
        self.same_bias = nn.Parameter(torch.empty(size))

    @property
    def distances(self) -> Tensor:
        """How far each weight of the kernel reaches."""
        width = self.kernel.shape[2]
        return (torch.arange(width, device=self.kernel.device) - width // 2).abs().expand_as(self.kernel)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        value = self.value(x)
        slots, weights, words = self.gather(x, value, layout)
        sums = Sums(layout.reach(slots, self.global_heads), layout.reach(weights, self.global_heads), words)
        return self.spread(x, value, self.near(value, layout), layout, sums)

    def in_pieces(self, x: Tensor, layout: Layout, pieces: list[Piece], finish: Callable[..., Tensor]) -> Tensor:
        """`finish(x, self(x, layout))`, with no other tensor of their size. Not for gradients."""
        value, sums, count = filled(x, len(x), 0), None, len(layout.chunk_text)
        for piece in pieces:
            part = value[piece.tokens] = self.value(x[piece.tokens])
            slots, weights, words = self.gather(x[piece.tokens], part, piece, sums and sums.words)
            sums = sums or Sums(filled(slots, count, 0), filled(weights, count, 0), words)
            sums.slots[piece.chunks], sums.weights[piece.chunks] = slots, weights
        assert sums is not None
        for few in (*sums.slots.split(4, 2), sums.weights):
            few.copy_(layout.reach(few, self.global_heads))

        near = self.near(value[pieces[0].around], pieces[0])
        for piece, following in zip_longest(pieces, pieces[1:]):
            own = Sums(sums.slots[piece.chunks], sums.weights[piece.chunks], sums.words)
            update = self.spread(x[piece.tokens], value[piece.tokens], near, piece, own)
            if following:  # it reads the last of these values, which the result is about to replace
                near = self.near(value[following.around], following)
            value[piece.tokens] = finish(x[piece.tokens], update)
        return value

    def gather(self, x: Tensor, value: Tensor, chunks: Chunks, words: Tensor | None = None) -> Sums:
        """Each chunk's own sums. Those of repeated words are added to `words`, if given."""
        weights, value = chunks.chunk(self.write_weights(x), zeros=True), widen(value)  # [M, H, C, K]
        with without_autocast(x):  # these sums overflow float16
            slots = weights.contiguous().mT @ chunks.chunk(value)
        words = add_into(chunks.num_groups, chunks.group, chunks.repeats(value), words)
        return Sums(slots, weights.sum(2)[..., None], words)

    def spread(self, x: Tensor, value: Tensor, near: Tensor, chunks: Chunks, sums: Sums) -> Tensor:
        """Takes the sums within each chunk's reach. It may overwrite them, and `near`."""
        gate_near, gate_far, gate_same = self.gate(x)
        y = torch.mul(near, gate_near, out=reuse(near))
        y = torch.addcmul(y, self.far(x, chunks, sums), gate_far, out=reuse(y))
        if chunks.traced or chunks.num_groups or torch.is_grad_enabled():  # DDP wants every parameter used
            same = self.same(value, chunks, sums)
            same = torch.mul(same, chunks.repeats(gate_same) * chunks.has_others, out=reuse(same))
            y = y.flatten(1).index_add_(0, chunks.repeated, same.flatten(1).to(y.dtype))
        return self.output(y.flatten(1))

    def near(self, value: Tensor, chunks: Chunks) -> Tensor:
        """[N, H, d]"""
        near = convolve(chunks.space(value), self.kernel, groups=value.shape[1])
        return chunks.unspace(near).unflatten(1, (self.heads, -1))

    def far(self, x: Tensor, chunks: Chunks, sums: Sums) -> Tensor:
        """[N, H, d]"""
        slots = torch.div(sums.slots, sums.weights.clamp(min=NO_WEIGHT), out=reuse(sums.slots))
        slots = torch.maximum(slots, -self.shift, out=reuse(slots))  # ReLU(slots + shift) - shift
        slots = torch.mul(slots, self.far_scale, out=reuse(slots))
        read = self.read_weights(x)
        return chunks.unchunk(chunks.chunk(read) @ slots.to(read.dtype))

    def same(self, value: Tensor, chunks: Chunks, sums: Sums) -> Tensor:
        """[R, H, d]"""
        means = sums.words.index_select(0, chunks.group).sub_(chunks.repeats(value)).div_(chunks.others)
        return torch.addcmul(self.same_bias, means, self.same_scale, out=reuse(means)).unflatten(1, (self.heads, -1))

    def weights(self, x: Tensor, layout: Layout) -> Tensor:
        """W1 transposed, and W2: [B, 2, H, L, K]. A local head's W1 is that of the token's own window."""
        write = layout.chunk(self.write_weights(x), zeros=True)
        totals = layout.reach(write.sum(2, keepdim=True), self.global_heads).clamp(min=NO_WEIGHT)
        both = torch.stack([layout.unchunk(write / totals).to(x.dtype), self.read_weights(x).to(x.dtype)], 1)
        return layout.unpack(both.flatten(1)).unflatten(2, both.shape[1:]).permute(0, 2, 3, 1, 4)


class Paper(nn.Module):
    """The published equation, Zᵀ = (W2 ReLU(W1 Xᵀ))ᵀ. It acts on features, so no token sees another."""

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__()
        self.w1 = Linear(config.hidden_size, config.num_slots, bias=False)
        self.w2 = Linear(config.num_slots, config.hidden_size, bias=False)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        return self.w2(self.w1(x).relu())

    def weights(self, x: Tensor, layout: Layout) -> Tensor:
        """None of its heads relates tokens: [B, 0, L, L]"""
        return x.new_empty(layout.batch, 0, layout.width, layout.width)


class Attention(nn.Module):
    """Multi-head self-attention, for hybrids and as a control. Its cost grows with the square of the length."""

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__()
        size, self.heads, self.dropout = config.hidden_size, config.num_heads, config.attention_probs_dropout_prob
        self.query = Linear(size, size)
        self.key = Linear(size, size)
        self.value = Linear(size, size)
        self.output = Linear(size, size)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False) -> Tensor:
        """[B, H, L, d] each -> [B, L, D]"""
        dropout = self.dropout if self.training else 0.0
        return F.scaled_dot_product_attention(query, key, value, mask, dropout, causal).transpose(1, 2).flatten(2)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        def attend(parts: Iterable[Tensor], mask: Tensor | None = None) -> Tensor:
            query, key, value = (by_head(part, self.heads) for part in parts)
            return self.attend(query, key, value, mask)

        parts = [project(x) for project in (self.query, self.key, self.value)]
        if x.is_cpu and not layout.traced and layout.batch * layout.width - len(x) > CALL_COST * layout.batch:
            texts = zip(*(part[None].split(layout.spans, 1) for part in parts), strict=True)
            return self.output(torch.cat(list(map(attend, texts)), 1)[0])
        mask = readable(layout.mask) if layout.has_padding else None
        return self.output(layout.pack(attend(map(layout.unpack, parts), mask)))

    def weights(self, x: Tensor, layout: Layout) -> Tensor:
        """[B, H, L, L], with zeros at the padding."""
        query, key = (layout.unpack(project(x)).unflatten(2, (self.heads, -1)) for project in (self.query, self.key))
        logits = torch.einsum("bihd,bjhd->bhij", query, key) / query.shape[3] ** 0.5
        real = layout.mask[:, None, :, None] & layout.mask[:, None, None, :]
        return logits.masked_fill(~real, torch.finfo(logits.dtype).min).softmax(3) * real


MIXER_CLASSES = {"transposition": Transposition, "paper": Paper, "attention": Attention}
