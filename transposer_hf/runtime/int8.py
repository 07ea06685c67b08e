"""Layers that export as 8-bit arithmetic.

ONNX Runtime's own dynamic quantisation scales by the whole batch, so that a text's result would depend on its
neighbours. These scale each token by itself.
"""

import torch
from torch import Tensor, nn
from torch.onnx.ops import symbolic

WEIGHT_STEPS = 64  # with more, sums of two products saturate on processors without VNNI
STEPS, ZERO = 127, 128  # of activations and embeddings


def in_steps(rows: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Whole numbers up to `steps`, and each row's scale."""
    scales = rows.detach().abs().amax(1).clamp(min=1e-12) / steps
    return (rows.detach() / scales[:, None]).round().to(torch.int8), scales


class Int8Linear(nn.Module):
    def __init__(self, plain: nn.Linear) -> None:
        super().__init__()
        weight, self.scales = in_steps(plain.weight, WEIGHT_STEPS)
        self.weight, self.bias = weight.T.contiguous(), plain.bias
        self.one, self.zero = torch.tensor(1.0), torch.tensor(ZERO, dtype=torch.uint8)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim > 2:
            return self(x.flatten(0, -2)).unflatten(0, x.shape[:-1])
        step = x.abs().amax(1).clamp(min=1e-12) / STEPS
        zeros = self.zero.expand(step.shape)
        steps = symbolic("QuantizeLinear", (x, step, zeros), {"axis": 0}, dtype=torch.uint8, shape=x.shape)
        y = step[:, None] * symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            (steps, self.weight, self.one, self.scales, self.zero),
            dtype=torch.float32,
            shape=(x.shape[0], len(self.scales)),
            version=1,
        )
        return y if self.bias is None else y + self.bias


class Int8Embedding(nn.Module):
    def __init__(self, plain: nn.Embedding) -> None:
        super().__init__()
        self.weight, self.scales = in_steps(plain.weight, STEPS)

    def forward(self, ids: Tensor) -> Tensor:
        return nn.functional.embedding(ids, self.weight).float() * self.scales[ids][..., None]


def quantise(encoder: nn.Module, words: nn.Module) -> None:
    """Replace the encoder's linear layers and its table of `words`. It can then be exported, but no longer run."""
    for name, module in list(encoder.named_modules()):
        if isinstance(module, nn.Linear):
            encoder.set_submodule(name, Int8Linear(module))
        elif module is words and isinstance(module, nn.Embedding):
            encoder.set_submodule(name, Int8Embedding(module))
