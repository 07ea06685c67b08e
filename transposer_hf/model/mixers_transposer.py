"""The three ways for a layer to mix tokens. Each maps flat states [N, D] to the update that the layer adds.

Shapes: H heads of d features and K slots; B, L, M and C as in `Texts`.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .batching_transposer import Batch
from .configuration_transposer import TransposerConfig
from .texts_transposer import NO_WEIGHT, Groups, Texts, upcast

# With write logits this small, a softmax over tokens is a plain float32 sum that needs no running maximum.
WRITE_LIMIT = 30.0


class Linear(nn.Linear):
    """`nn.Linear` with a kernel that can be replaced. The `transposer_hf` package sets a faster one for CPUs."""

    kernel = staticmethod(F.linear)

    def forward(self, x: Tensor) -> Tensor:
        return self.kernel(x, self.weight, self.bias)


class Gathered(NamedTuple):
    """All that the tokens of some texts need from each other."""

    value: Tensor  # [B * L, D] with zeros at the padding
    slots: Tensor  # [M, H, K, d] minus W1 V
    repeats: Tensor  # the mean value of each word's other occurrences, in the texts' grid


def without_autocast(x: Tensor) -> AbstractContextManager:
    device = x.device.type
    is_on = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.autocast(device, enabled=False) if is_on else nullcontext()


def by_head(padded: Tensor, heads: int) -> Tensor:
    """[B, L, H * f] -> [B, H, L, f]"""
    return padded.unflatten(2, (heads, -1)).transpose(1, 2)


def key_mask(mask: Tensor) -> Tensor:
    """[B, L] -> [B, 1, 1, L] for attention. An empty text reads its padding: some kernels give NaN for no key."""
    return (mask | ~mask.any(1, keepdim=True))[:, None, None]


def write_weights(write: Tensor) -> Tensor:
    """W1 transposed, before it is divided by its total over the tokens."""
    return upcast(write).clamp(-WRITE_LIMIT, WRITE_LIMIT).exp_()


class Slots(nn.Module):
    """The projections of every mixer that tokens write slots with and read them from. Each branch has a gate."""

    def __init__(self, config: TransposerConfig, branches: int) -> None:
        super().__init__()
        size, self.heads, self.slots = config.hidden_size, config.num_heads, config.num_slots
        self.value = Linear(size, size)
        self.write = Linear(size, self.heads * self.slots, bias=False)  # a bias cancels in W1
        self.read = Linear(size, self.heads * self.slots)
        self.gates = Linear(size, branches * self.heads)
        self.output = Linear(size, size)
        self.far_scale = nn.Parameter(torch.empty(self.heads, 1, size // self.heads))

    def read_weights(self, read: Tensor) -> Tensor:
        """W2: [..., H * K] -> the same"""
        return read.unflatten(-1, (self.heads, self.slots)).softmax(-1).flatten(-2)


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
        size = config.hidden_size
        self.kernel = nn.Parameter(torch.empty(size, 1, config.kernel_size))
        self.shift = nn.Parameter(torch.empty(self.heads, 1, size // self.heads))
        self.same_scale = nn.Parameter(torch.empty(size))
        self.same_bias = nn.Parameter(torch.empty(size))

    @property
    def distances(self) -> Tensor:
        """How far each weight of the kernel reaches."""
        width = self.kernel.shape[2]
        return (torch.arange(width, device=self.kernel.device) - width // 2).abs().expand_as(self.kernel)

    def forward(self, x: Tensor, batch: Groups, gathered: Sequence[Gathered] = ()) -> Tensor:
        """`gathered` is given for a piece of a longer text, whose tokens also read those outside the piece."""
        gathered = gathered or list(map(self.gather, batch.groups, *map(batch.split, (self.value(x), self.write(x)))))
        parts = map(self.spread, batch.groups, gathered, *map(batch.split, (self.read(x), self.gates(x))))
        return self.output(batch.join(list(parts)).to(x.dtype))

    def per_head(self, windows: Tensor) -> Tensor:
        """[C, M, H * f] -> [M * H, C, f]"""
        return windows.reshape(windows.shape[0], -1, windows.shape[2] // self.heads).transpose(0, 1)

    def slot_sums(self, texts: Texts, value: Tensor, write: Tensor) -> tuple[Tensor, Tensor]:
        """Each window's weighted sum of values [M, H, K, d], and minus the total of the weights [M, H, K, 1]."""
        weights = texts.windows(write_weights(write))
        sums = self.per_head(weights).mT @ self.per_head(texts.windows(value))
        totals = torch.baddbmm(texts.no_weight, texts.window_weight, weights.transpose(0, 1), beta=-1, alpha=-1)
        return sums.unflatten(0, (-1, self.heads)), totals.view(-1, self.heads, self.slots, 1)

    def gather(self, texts: Texts, value: Tensor, write: Tensor) -> Gathered:
        with without_autocast(value):
            value = texts.zero_padding(upcast(value))
            sums, totals = texts.within_reach(*self.slot_sums(texts, value, write))
            return Gathered(value, sums / totals, texts.repeats.mean(value, texts))

    def spread(self, texts: Texts, gathered: Gathered, read: Tensor, gates: Tensor) -> Tensor:
        """y, [B * L, D]"""
        heads = (self.heads, -1)
        with without_autocast(read):
            near = texts.convolve(gathered.value, upcast(self.kernel)).unflatten(2, heads)
            # min(-W1 V, shift) is minus (ReLU(W1 V + shift) - shift), in one operation. The gate's scale has the sign.
            slots = torch.minimum(gathered.slots, self.shift).mul_(self.far_scale).flatten(0, 1)
            far = texts.from_windows(self.per_head(texts.windows(self.read_weights(upcast(read)))) @ slots)
            same = torch.addcmul(self.same_bias, gathered.repeats, self.same_scale).unflatten(2, heads)
            gates = gates.sigmoid().unflatten(1, (3, self.heads)) * texts.gate_scales
            gate_near, gate_far, gate_same = texts.grid(gates[..., None]).unbind(2)
            y = near.mul_(gate_near).addcmul_(far, gate_far).addcmul_(same, gate_same)
        return y.reshape(texts.size, -1)

    def weights(self, x: Tensor, batch: Batch) -> Tensor:
        """W1 transposed, and W2: [B, 2, H, L, K]. A local head's W1 is that of the token's own window."""

        def normalized(texts: Texts, write: Tensor) -> Tensor:
            weights = self.per_head(texts.windows(texts.zero_padding(write_weights(write))))
            own = weights.sum(1).view(-1, self.heads, self.slots, 1)
            totals = texts.within_reach(own, own)[0].flatten(0, 1).mT.clamp(min=NO_WEIGHT)
            return texts.from_windows(weights / totals).reshape(texts.size, -1).to(x.dtype)

        gather = batch.join(list(map(normalized, batch.groups, batch.split(self.write(x)))))
        both = batch.unpack(torch.cat([gather, self.read_weights(self.read(x)).to(x.dtype)], 1))
        return both.unflatten(2, (2, self.heads, self.slots)).permute(0, 2, 3, 1, 4)


class Paper(nn.Module):
    """The published equation, Zᵀ = (W2 ReLU(W1 Xᵀ))ᵀ. It acts on features, so no token sees another."""

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__()
        self.w1 = Linear(config.hidden_size, config.num_slots, bias=False)
        self.w2 = Linear(config.num_slots, config.hidden_size, bias=False)

    def forward(self, x: Tensor, batch: Groups) -> Tensor:
        return self.w2(self.w1(x).relu())

    def weights(self, x: Tensor, batch: Batch) -> Tensor:
        """None of its heads relates tokens: [B, 0, L, L]"""
        count, length = batch.mask.shape
        return x.new_empty(count, 0, length, length)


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

    def forward(self, x: Tensor, batch: Groups) -> Tensor:
        def attend(texts: Texts, *parts: Tensor) -> Tensor:
            query, key, value = (by_head(texts.rows(part), self.heads) for part in parts)
            return texts.flat(self.attend(query, key, value, key_mask(texts.real) if texts.has_padding else None))

        parts = [batch.split(project(x)) for project in (self.query, self.key, self.value)]
        return self.output(batch.join([attend(*group) for group in zip(batch.groups, *parts, strict=True)]))

    def weights(self, x: Tensor, batch: Batch) -> Tensor:
        """[B, H, L, L], with zeros at the padding."""
        query, key = (by_head(batch.unpack(project(x)), self.heads) for project in (self.query, self.key))
        logits = query @ key.mT / query.shape[3] ** 0.5
        real = batch.mask[:, None, :, None] & batch.mask[:, None, None, :]
        return logits.masked_fill(~real, torch.finfo(logits.dtype).min).softmax(3) * real


MIXER_CLASSES = {"transposition": Transposition, "paper": Paper, "attention": Attention}
