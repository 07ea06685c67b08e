"""Tensor operations in the forms that a CPU runs fastest. Each gives the result of its plain form."""

import math
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

# PyTorch multiplies float32 matrices through MKL, which keeps its best kernels for Intel's processors. On AMD's (only
# they have SSE4a) with AVX-512, oneDNN is up to twice as fast.
IS_AMD, IS_WIDE = (torch.cpu.get_capabilities().get(name) for name in ("sse4a", "avx512_f"))
ONEDNN = bool(IS_AMD and IS_WIDE) and hasattr(torch.ops.mkldnn, "_linear_pointwise")
MANY_PRODUCTS = 2**25  # from here on, training through oneDNN saves more than preparing its kernels costs
MANY_BYTES = 2**25
FEW_ROWS = range(8, 49)  # for these, MKL is up to twice as fast with the weight on the left


def plain_cpu(x: Tensor) -> bool:
    """Whether `x` is on a CPU, with no autocast or tracing to keep informed."""
    return x.is_cpu and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())


def plain_inference(x: Tensor) -> bool:
    return plain_cpu(x) and not torch.is_grad_enabled()


def reuse(x: Tensor) -> Tensor | None:
    """For `out=`: overwrite the temporary `x` where that is safe. Elementwise work is bound by memory traffic."""
    return x if plain_inference(x) else None


def without_autocast(x: Tensor) -> AbstractContextManager:
    return torch.autocast(x.device.type, enabled=False) if torch.is_autocast_enabled(x.device.type) else nullcontext()


def widen(x: Tensor) -> Tensor:
    """Half precision as float32; float64 stays."""
    return x.float() if x.element_size() < 4 else x


def filled(like: Tensor, rows: int, fill: float) -> Tensor:
    """Rows like those of `like`. Many zeros come from NumPy: they cost nothing until written, and get huge pages."""
    shape = (rows, *like.shape[1:])
    if fill == 0 and plain_cpu(like) and (size := math.prod(shape) * like.element_size()) >= MANY_BYTES:
        return torch.from_numpy(np.zeros(size, np.uint8)).view(like.dtype).view(shape).detach()
    return like.new_full(shape, fill)


def add_into(size: int, index: Tensor, rows: Tensor, sums: Tensor | None = None) -> Tensor:
    """`size` rows, each the sum of the `rows` whose `index` names it. They are added to `sums`, if given."""
    sums = rows.new_zeros(size, *rows.shape[1:]) if sums is None else sums
    if torch.compiler.is_compiling():  # `index_add` exports as ScatterND, whose threads in ONNX Runtime lose additions
        return sums.scatter_add(0, index[:, None].expand_as(rows), rows)
    return sums.index_add_(0, index, rows)


def convolve(
    rows: Tensor, kernel: Tensor, bias: Tensor | None = None, groups: int = 1, keep_length: bool = True
) -> Tensor:
    """`F.conv1d` with features last: [B, T, F] and [F', F / groups, width] -> [B, T, F']"""
    reach = kernel.shape[2] // 2 if keep_length else 0
    if not rows.is_cpu:
        return F.conv1d(rows.mT.contiguous(), kernel, bias, padding=reach, groups=groups).mT
    # oneDNN is fastest on an image with channels last: forward if that is one line, and backward if it is one column.
    axis = 2 if torch.is_grad_enabled() and groups > 1 else 1
    image, padding = rows.unsqueeze(axis).permute(0, 3, 1, 2), (0, reach) if axis == 1 else (reach, 0)
    return F.conv2d(image, kernel.unsqueeze(axis + 1), bias, padding=padding, groups=groups).squeeze(axis + 1).mT


class Linear(nn.Linear):
    """`nn.Linear` for packed tokens [N, F], through the kernel that suits the processor and N."""

    def forward(self, x: Tensor) -> Tensor:
        # A quantised weight is a tensor subclass that knows `F.linear` only.
        if not (plain_cpu(x) and type(self.weight) is nn.Parameter and x.dtype == torch.float32 and x.ndim == 2):
            return F.linear(x, self.weight, self.bias)
        if torch.is_grad_enabled():
            if ONEDNN and len(x) * self.weight.numel() >= MANY_PRODUCTS:  # only its convolution has a backward pass
                return convolve(x[None], self.weight[..., None], self.bias).squeeze(0)
            return F.linear(x, self.weight, self.bias)
        if ONEDNN:
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        y = (self.weight @ x.T).T.contiguous() if len(x) in FEW_ROWS else F.linear(x, self.weight)
        return y if self.bias is None else y.add_(self.bias)
