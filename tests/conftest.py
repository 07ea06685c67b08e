import os

import pytest
import torch
from transformers import BertTokenizer

os.environ["ACCELERATE_MIXED_PRECISION"] = "no"  # the same precision on every machine, also in subprocesses
FILLER = [f"w{index}" for index in range(12)]
CUES = ["good", "bad", "paris", "ada", "where"]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(scope="session")
def word_tokenizer():
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *CUES, *FILLER]
    return BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
