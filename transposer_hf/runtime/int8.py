"""Layers that export as 8-bit arithmetic.

ONNX Runtime's own dynamic quantisation scales by the whole batch, so that a text's result would depend on its
neighbours. Here the input of a linear layer is scaled token by token or, if it comes from a layer norm and so has a
narrow range, by fixed scales, which is faster.
"""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.onnx.ops import symbolic

WEIGHT_STEPS = 64  # with more, sums of two products saturate on processors without VNNI
STEPS, ZERO = 127, 128  # of activations and embeddings
CALIBRATION_SHAPE = (16, 32, 16)  # batches, rows and tokens of random words
RANGE_MARGIN = 1.1  # over the largest values seen in calibration; a still larger one is clipped


def to_int8(rows: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Whole numbers up to `steps`, and each row's scale."""
    scales = rows.detach().abs().amax(1).clamp(min=1e-12) / steps
    return (rows.detach() / scales[:, None]).round().to(torch.int8), scales


class Int8Linear(nn.Module):
    """`ranges` are the largest magnitudes of the input's features, if known."""

    def __init__(self, plain: nn.Linear, ranges: Tensor | None) -> None:
        super().__init__()
        weight, self.input_factors = plain.weight, None
        if ranges is not None:
            # The square root shares a few large features' cost in precision between the input and the weights.
            input_steps = RANGE_MARGIN * (ranges * ranges.max()).sqrt().clamp(min=1e-12) / STEPS
            weight, self.input_factors = weight * input_steps, 1 / input_steps
        weight, self.scales = to_int8(weight, WEIGHT_STEPS)
        self.weight, self.bias = weight.T.contiguous(), plain.bias
        self.one, self.zero = torch.tensor(1.0), torch.tensor(ZERO, dtype=torch.uint8)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim > 2:
            return self(x.flatten(0, -2)).unflatten(0, x.shape[:-1])
        if self.input_factors is not None:
            return self.multiply(x * self.input_factors, self.one, self.bias)
        step = x.abs().amax(1).clamp(min=1e-12) / STEPS
        y = step[:, None] * self.multiply(x, step, None)
        return y if self.bias is None else y + self.bias

    def multiply(self, x: Tensor, step: Tensor, bias: Tensor | None) -> Tensor:
        """The layer on `x / step`, rounded. There is one step, or one for each row."""
        zeros = self.zero.expand(step.shape)
        rounded = symbolic("QuantizeLinear", (x, step, zeros), {"axis": 0}, dtype=torch.uint8, shape=x.shape)
        inputs = (rounded, self.weight, self.one, self.scales, self.zero, None, bias)
        shape = (x.shape[0], len(self.scales))
        return symbolic("com.microsoft::MatMulIntegerToFloat", inputs, dtype=torch.float32, shape=shape, version=1)


class Int8Embedding(nn.Module):
    def __init__(self, plain: nn.Embedding) -> None:
        super().__init__()
        self.weight, self.scales = to_int8(plain.weight, STEPS)

    def forward(self, ids: Tensor) -> Tensor:
        return nn.functional.embedding(ids, self.weight).float() * nn.functional.embedding(ids, self.scales[:, None])


@torch.no_grad()
def normed_input_ranges(encoder: Any, example: dict[str, Tensor]) -> dict[nn.Module, Tensor]:
    """Each feature's largest magnitude, for the linear layers that read a layer norm's output.

    It is measured on the example, and on rows of random words between the example's first two, special, tokens.
    """
    ranges: dict[nn.Module, Tensor] = {}
    normed = torch.empty(0, 0)  # the last norm's output; its rows may be reordered before a linear layer reads them

    def remember(_: nn.Module, __: Any, output: Tensor) -> None:
        nonlocal normed
        normed = output.flatten(0, -2)

    def measure(linear: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        rows = inputs[0].flatten(0, -2)
        if rows.shape[1] == normed.shape[1] and (normed == rows[0]).all(1).any():
            seen = rows.abs().amax(0)
            ranges[linear] = seen.maximum(ranges.get(linear, seen))

    vocabulary = encoder.get_input_embeddings().num_embeddings
    batches = torch.randint(vocabulary, CALIBRATION_SHAPE, generator=torch.Generator().manual_seed(0))
    example = {name: x.flatten(0, -2) for name, x in example.items()}
    batches[..., [0, -1]] = example["input_ids"][0, :2]
    with ExitStack() as hooks:
        for module in encoder.modules():
            if isinstance(module, nn.LayerNorm):
                hooks.enter_context(module.register_forward_hook(remember))
            elif isinstance(module, nn.Linear):
                hooks.enter_context(module.register_forward_pre_hook(measure))
        encoder(**example)
        for ids in batches[..., : example["input_ids"].shape[1]]:
            encoder(input_ids=ids)
    return ranges


def quantise(encoder: Any, example: dict[str, Tensor]) -> None:
    """Replace the encoder's linear layers and its table of words. It can then be exported, but no longer run.

    The first row of the `example` batch is an empty text.
    """
    ranges, words = normed_input_ranges(encoder, example), encoder.get_input_embeddings()
    for name, module in list(encoder.named_modules()):
        if isinstance(module, nn.Linear):
            encoder.set_submodule(name, Int8Linear(module, ranges.get(module)))
        elif module is words and isinstance(module, nn.Embedding):
            encoder.set_submodule(name, Int8Embedding(module))
