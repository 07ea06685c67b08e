"""The three ways for a layer to mix tokens. Each maps packed states [N, D] to the update that the layer adds.

Shapes: H heads of d features and K slots; N, M, C and R as in the layout.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration_transposer import TransposerConfig
from .layout_transposer import Layout, add_into

# With write logits this small, a softmax over tokens is a plain float32 sum that needs no running maximum.
WRITE_LIMIT = 30.0


class Sums(NamedTuple):
    """All that a token needs from beyond its own chunk and halo, in float32 or wider."""

    slots: Tensor  # [M, H, K, d] each chunk's sum of exp(write) * value
    weights: Tensor  # [M, H, K, 1] each chunk's sum of exp(write)
    words: Tensor  # [groups, D] each repeated word's sum of values


class Values(NamedTuple):
    """The value projection in the forms that both halves of the block read."""

    chunked: Tensor  # [halo + C + halo, M, D]
    repeated: Tensor  # [R, D] in float32 or wider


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
        self.value = nn.Linear(size, size)
        self.write = nn.Linear(size, self.heads * config.num_slots, bias=False)  # a bias cancels in W1
        self.read = nn.Linear(size, self.heads * config.num_slots)
        self.gates = nn.Linear(size, 3 * self.heads)
        self.output = nn.Linear(size, size)
        self.kernel = nn.Parameter(torch.empty(size, config.kernel_size))
        self.shift = nn.Parameter(torch.empty(size))
        self.far_scale = nn.Parameter(torch.empty(size))
        self.same_scale = nn.Parameter(torch.empty(size))
        self.same_bias = nn.Parameter(torch.empty(size))

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        packed = self.value(x)
        values = Values(layout.chunk(packed, halo=True), widen(packed.index_select(0, layout.repeated)))
        return self.spread(x, values, layout, self.gather(x, values, layout))

    def gather(self, x: Tensor, values: Values, layout: Layout) -> Sums:
        write = self.write(x)
        with torch.autocast(x.device.type, enabled=False):  # these sums overflow float16
            weights = layout.chunk(widen(write).clamp(-WRITE_LIMIT, WRITE_LIMIT).exp_())  # [C, M, H * K]
            inner = widen(values.chunked.narrow(0, layout.halo, weights.shape[0]))
            slots = self.by_head(weights).mT @ self.by_head(inner)
            words = add_into(layout.num_groups, layout.group, values.repeated)
            return Sums(slots, weights.sum(0).unflatten(1, (self.heads, -1, 1)), words)

    def spread(self, x: Tensor, values: Values, layout: Layout, sums: Sums) -> Tensor:
        dtype, heads = values.chunked.dtype, (self.heads, -1)
        gates = 2 * self.gates(x).sigmoid()  # [N, 3 * H]
        gate_near, gate_far, _ = layout.chunk(gates, None).unflatten(2, (3, self.heads, 1)).unbind(2)  # [C, M, H, 1]

        image = values.chunked[None].permute(0, 3, 1, 2)  # [1, D, C, M], channels last: the fast convolution
        padding = (self.kernel.shape[1] // 2 - layout.halo, 0)
        near = F.conv2d(image, self.kernel[:, None, :, None], padding=padding, groups=len(self.kernel))
        near = near.squeeze(0).permute(1, 2, 0).unflatten(2, heads)  # [C, M, H, d]

        weights = layout.reach(sums.weights, self.global_heads).clamp(min=1e-18)  # an empty text has none
        slots = (layout.reach(sums.slots, self.global_heads) / weights).to(dtype)
        shift, scale = (p.view(self.heads, 1, -1).to(dtype) for p in (self.shift, self.far_scale))
        slots = slots.clamp(min=-shift) * scale  # ReLU(slots + shift) - shift
        read = self.read(x).unflatten(1, heads).softmax(2, dtype=dtype).flatten(1)
        far = (self.by_head(layout.chunk(read, None)) @ slots).permute(2, 0, 1, 3)  # [C, M, H, d]
        y = layout.unchunk((near * gate_near).addcmul_(far, gate_far).flatten(2))

        if layout.num_groups:
            means = (sums.words.index_select(0, layout.group) - values.repeated) / layout.others.clamp(min=1)
            same = torch.addcmul(self.same_bias, means, self.same_scale).unflatten(1, heads)
            gate_same = gates[layout.repeated, 2 * self.heads :] * (layout.others > 0)
            y.index_add_(0, layout.repeated, (same * gate_same[..., None]).flatten(1).to(dtype))
        return self.output(y)

    def by_head(self, chunked: Tensor) -> Tensor:
        """[C, M, H * n] -> [M, H, C, n]"""
        return chunked.unflatten(2, (self.heads, -1)).permute(1, 2, 0, 3)


class Paper(nn.Module):
    """The published equation, Zᵀ = (W2 ReLU(W1 Xᵀ))ᵀ. It acts on features, so no token sees another."""

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__()
        self.w1 = nn.Linear(config.hidden_size, config.num_slots, bias=False)
        self.w2 = nn.Linear(config.num_slots, config.hidden_size, bias=False)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        return self.w2(self.w1(x).relu())


class Attention(nn.Module):
    """Multi-head self-attention, for hybrids and as a control. Its cost grows with the square of the padded length."""

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__()
        size, self.heads, self.dropout = config.hidden_size, config.num_heads, config.attention_probs_dropout_prob
        self.query = nn.Linear(size, size)
        self.key = nn.Linear(size, size)
        self.value = nn.Linear(size, size)
        self.output = nn.Linear(size, size)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        query, key, value = (
            layout.unpack(project(x)).unflatten(2, (self.heads, -1)).transpose(1, 2)  # [B, H, L, d]
            for project in (self.query, self.key, self.value)
        )
        mask = None
        if layout.index is not None:  # an empty text reads its zeros, since some kernels give NaN for no key at all
            mask = (layout.mask | (layout.lengths == 0)[:, None])[:, None, None]
        y = F.scaled_dot_product_attention(query, key, value, mask, self.dropout if self.training else 0.0)
        return self.output(layout.pack(y.transpose(1, 2).flatten(2)))


MIXER_CLASSES = {"transposition": Transposition, "paper": Paper, "attention": Attention}


def widen(x: Tensor) -> Tensor:
    """Half precision as float32; float64 stays."""
    return x.float() if x.element_size() < 4 else x
