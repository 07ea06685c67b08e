"""The three ways for a layer to mix tokens. Each maps packed states [N, D] to the update that the layer adds.

Shapes: H heads of d features and K slots; N, M, C and R as in the layout.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration_transposer import TransposerConfig
from .layout_transposer import Layout
from .operations_transposer import Linear, add_into, reuse, widen, without_autocast

# With write logits this small, a softmax over tokens is a plain float32 sum that needs no running maximum.
WRITE_LIMIT = 30.0


class Sums(NamedTuple):
    """All that a token needs from beyond its neighbours, in float32 or wider."""

    slots: Tensor  # [M, H, K, d] each chunk's sum of exp(write) * value
    weights: Tensor  # [M, H, K, 1] each chunk's sum of exp(write)
    words: Tensor  # [groups, D] each repeated word's sum of values


class Transposition(nn.Module):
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
        super().__init__()
        size, self.heads, self.global_heads = config.hidden_size, config.num_heads, config.num_global_heads
        self.value = Linear(size, size)
        self.write = Linear(size, self.heads * config.num_slots, bias=False)  # a bias cancels in W1
        self.read = Linear(size, self.heads * config.num_slots)
        self.gates = Linear(size, 3 * self.heads)
        self.output = Linear(size, size)
        self.kernel = nn.Parameter(torch.empty(size, 1, 1, config.kernel_size))
        self.shift = nn.Parameter(torch.empty(self.heads, 1, size // self.heads))
        self.far_scale = nn.Parameter(torch.empty(self.heads, 1, size // self.heads))
        self.same_scale = nn.Parameter(torch.empty(size))
        self.same_bias = nn.Parameter(torch.empty(size))

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        value = self.value(x)
        return self.spread(x, value, layout, self.gather(x, value, layout))

    def gather(self, x: Tensor, value: Tensor, layout: Layout) -> Sums:
        write, value = widen(self.write(x)), widen(value)
        weights = torch.clamp(write, -WRITE_LIMIT, WRITE_LIMIT, out=reuse(write)).exp_()
        weights = layout.chunk(weights, zeros=True)  # [M, H, C, K]
        with without_autocast(x):  # these sums overflow float16
            slots = weights.contiguous().mT @ layout.chunk(value)
        words = add_into(layout.num_groups, layout.group, value.index_select(0, layout.repeated))
        return Sums(slots, weights.sum(2)[..., None], words)

    def spread(self, x: Tensor, value: Tensor, layout: Layout, sums: Sums) -> Tensor:
        """Uses `sums` up: it may overwrite them."""
        gates = 2 * self.gates(x).sigmoid()
        gate_near, gate_far, gate_same = gates.view(-1, 3, self.heads, 1).unbind(1)  # [N, H, 1]
        y = self.near(value, layout)
        y = torch.mul(y, gate_near, out=reuse(y))
        y = torch.addcmul(y, self.far(x, layout, sums), gate_far, out=reuse(y))
        if layout.num_groups or torch.is_grad_enabled():  # distributed training wants every parameter used
            same = self.same(value, layout, sums)
            same = torch.mul(same, gate_same.index_select(0, layout.repeated) * layout.has_others, out=reuse(same))
            y = y.flatten(1).index_add_(0, layout.repeated, same.flatten(1).to(y.dtype))
        return self.output(y.flatten(1))

    def near(self, value: Tensor, layout: Layout) -> Tensor:
        """[N, H, d]"""
        size, _, _, width = self.kernel.shape
        image = layout.space(value)[:, None].permute(0, 3, 1, 2)  # [rows, D, 1, T], channels last: the fast kernel
        near = F.conv2d(image, self.kernel, padding=(0, width // 2), groups=size)
        return layout.unspace(near.squeeze(2).mT).reshape(value.shape[0], self.heads, -1)

    def far(self, x: Tensor, layout: Layout, sums: Sums) -> Tensor:
        """[N, H, d]"""
        slots = layout.reach(sums.slots, self.global_heads)
        weights = layout.reach(sums.weights, self.global_heads).clamp(min=1e-18)  # an empty text has none
        slots = torch.div(slots, weights, out=reuse(slots))
        slots = torch.maximum(slots, -self.shift, out=reuse(slots))  # ReLU(slots + shift) - shift
        slots = torch.mul(slots, self.far_scale, out=reuse(slots))
        read = self.read(x).view(x.shape[0], self.heads, -1)
        read = torch.softmax(read, 2, read.dtype, out=reuse(read))
        return layout.unchunk(layout.chunk(read) @ slots.to(read.dtype))

    def same(self, value: Tensor, layout: Layout, sums: Sums) -> Tensor:
        """[R, H, d]"""
        own = value.index_select(0, layout.repeated)
        means = sums.words.index_select(0, layout.group).sub_(own).div_(layout.others)
        return torch.addcmul(self.same_bias, means, self.same_scale, out=reuse(means)).unflatten(1, (self.heads, -1))


class Paper(nn.Module):
    """The published equation, Zᵀ = (W2 ReLU(W1 Xᵀ))ᵀ. It acts on features, so no token sees another."""

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__()
        self.w1 = Linear(config.hidden_size, config.num_slots, bias=False)
        self.w2 = Linear(config.num_slots, config.hidden_size, bias=False)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        return self.w2(self.w1(x).relu())


class Attention(nn.Module):
    """Multi-head self-attention, for hybrids and as a control. Its cost grows with the square of the padded length."""

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__()
        size, self.heads, self.dropout = config.hidden_size, config.num_heads, config.attention_probs_dropout_prob
        self.query = Linear(size, size)
        self.key = Linear(size, size)
        self.value = Linear(size, size)
        self.output = Linear(size, size)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        query, key, value = (
            layout.unpack(project(x)).unflatten(2, (self.heads, -1)).transpose(1, 2)  # [B, H, L, d]
            for project in (self.query, self.key, self.value)
        )
        mask = None
        if layout.has_padding:  # an empty text reads its zeros, since some kernels give NaN for no key at all
            mask = (layout.mask | (layout.lengths == 0)[:, None])[:, None, None]
        y = F.scaled_dot_product_attention(query, key, value, mask, self.dropout if self.training else 0.0)
        return self.output(layout.pack(y.transpose(1, 2).flatten(2)))


MIXER_CLASSES = {"transposition": Transposition, "paper": Paper, "attention": Attention}
