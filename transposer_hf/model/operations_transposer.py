"""Tensor operations in the forms that a CPU runs fastest. Each gives the result of its plain form."""

from contextlib import AbstractContextManager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# For this many rows, MKL multiplies up to twice as fast with the weight on the left.
FEW_ROWS = range(8, 49)


def plain_inference(x: Tensor) -> bool:
    """Whether `x` is on a CPU, with no autograd, autocast or tracing to keep informed."""
    return x.is_cpu and not (
        torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
    )


def reuse(x: Tensor) -> Tensor | None:
    """For `out=`: overwrite the temporary `x` where that is safe. Elementwise work is bound by memory traffic."""
    return x if plain_inference(x) else None


def without_autocast(x: Tensor) -> AbstractContextManager:
    return torch.autocast(x.device.type, enabled=False) if torch.is_autocast_enabled(x.device.type) else nullcontext()


def widen(x: Tensor) -> Tensor:
    """Half precision as float32; float64 stays."""
    return x.float() if x.element_size() < 4 else x


def add_into(size: int, index: Tensor, rows: Tensor) -> Tensor:
    """`size` rows, each the sum of the `rows` whose `index` names it."""
    return rows.new_zeros(size, *rows.shape[1:]).index_add_(0, index, rows)


class Linear(nn.Linear):
    """`nn.Linear`, a little faster on packed tokens [N, F] and much faster on a few."""

    def forward(self, x: Tensor) -> Tensor:
        # A quantised weight is a tensor subclass that knows `F.linear` only.
        if not (plain_inference(x) and type(self.weight) is nn.Parameter and x.dtype == torch.float32 and x.ndim == 2):
            return F.linear(x, self.weight, self.bias)
        y = (self.weight @ x.T).T.contiguous() if len(x) in FEW_ROWS else F.linear(x, self.weight)
        return y if self.bias is None else y.add_(self.bias)
