"""The control: another architecture with the Transposer's linear kernels, which give the same results sooner."""

import copy
from typing import TypeVar

from torch import Tensor, nn

from transposer_hf.model.mixers_transposer import Linear

Model = TypeVar("Model", bound=nn.Module)


class ControlLinear(Linear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, -2)).unflatten(0, x.shape[:-1])


def control(model: Model) -> Model:
    model = copy.deepcopy(model)
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = ControlLinear
    return model
