"""Ways to get a model's results sooner. The control is another architecture with the Transposer's linear kernels."""

import copy

import torch
from accelerate import PartialState
from torch import Tensor, nn

from transposer_hf.engine.arguments import uses_bf16
from transposer_hf.model.mixers_transposer import Linear


class ControlLinear(Linear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, -2)).unflatten(0, x.shape[:-1])


def control[Model: nn.Module](model: Model) -> Model:
    model = copy.deepcopy(model)
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = ControlLinear
    return model


def half_precision() -> torch.autocast:
    """Multiplies matrices in bfloat16, wherever training would."""
    return torch.autocast(PartialState().device.type, torch.bfloat16, enabled=uses_bf16())
