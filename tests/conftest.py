import os

import pytest
import torch

os.environ["ACCELERATE_MIXED_PRECISION"] = "no"  # the same precision on every machine, also in subprocesses


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param
