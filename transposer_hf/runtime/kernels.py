"""The fastest kernels for a linear layer on a CPU. One is private to PyTorch, so checkpoints do not carry this file."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..model.mixers_transposer import Linear

# PyTorch multiplies float32 matrices through MKL, which keeps its best kernels for Intel's processors. On AMD's (only
# they have SSE4a) with AVX-512, oneDNN is up to twice as fast. The thresholds were measured on an AMD EPYC.
IS_AMD, HAS_AVX512 = (torch.cpu.get_capabilities().get(name) for name in ("sse4a", "avx512_f"))
USE_ONEDNN = bool(IS_AMD and HAS_AVX512) and hasattr(torch.ops.mkldnn, "_linear_pointwise")
ONEDNN_TRAINING_MIN_MULTIPLIES = 2**25  # below this, preparing its kernels costs more than they save
MKL_WEIGHT_FIRST_ROWS = range(8, 49)  # for this many rows, MKL is up to twice as fast with the weight on the left


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, through the kernel that suits the processor and the number of rows."""
    is_plain = x.is_cpu and not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
    # A quantised weight is a tensor subclass that knows `F.linear` only.
    if not (is_plain and type(weight) is nn.Parameter and x.dtype == torch.float32 and x.ndim == 2):
        return F.linear(x, weight, bias)
    if torch.is_grad_enabled():
        if USE_ONEDNN and len(x) * weight.numel() >= ONEDNN_TRAINING_MIN_MULTIPLIES:
            # Only its convolution has a backward pass. The rows become one row of an image with channels last.
            return F.conv2d(x[None, None].permute(0, 3, 1, 2), weight[..., None, None], bias).squeeze((0, 2)).T
        return F.linear(x, weight, bias)
    if USE_ONEDNN:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    y = (weight @ x.T).T.contiguous() if len(x) in MKL_WEIGHT_FIRST_ROWS else F.linear(x, weight)
    return y if bias is None else y.add_(bias)


def install() -> None:
    """Give every Transposer in this process these kernels."""
    Linear.kernel = staticmethod(linear)  # type: ignore[arg-type]  # `F.linear` calls its first argument `input`
    # glibc keeps freed memory up to twice the largest block that it has seen freed, at most 32 MiB. With less than
    # that, it returns each layer's temporaries to the system, and faulting them in again costs a tenth of the time.
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
