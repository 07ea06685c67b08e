import os
from contextlib import ExitStack

import pytest
import torch
from transformers import BertTokenizer

from transposer_hf.engine.scope import quieten_libraries

os.environ["ACCELERATE_MIXED_PRECISION"] = "no"  # the same precision on every machine, also in subprocesses
FILLER = [f"w{index}" for index in range(12)]
CUES = ["good", "bad", "paris", "ada", "where"]


@pytest.fixture(autouse=True)
def undo_the_settings_of_scripts(monkeypatch):
    """A script sets up its whole process, which here goes on to other tests."""
    with ExitStack() as undo:
        monkeypatch.setattr("training.jobs.quieten_libraries", lambda: undo.enter_context(quieten_libraries()))
        undo.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
        yield


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(scope="session")
def word_tokenizer():
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *CUES, *FILLER]
    return BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
