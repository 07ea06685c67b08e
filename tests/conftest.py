import os

import pytest
import torch
from transformers import AutoConfig, AutoModel, BertTokenizer

import transposer_hf  # noqa: F401 (registers the Auto classes)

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


def save_encoder(folder, tokenizer, model_type, **shape):
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, vocab_size=len(tokenizer), hidden_size=32, intermediate_size=32, **shape)
    AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def bert_folder(tmp_path_factory, word_tokenizer):
    folder = tmp_path_factory.mktemp("models") / "small-bert"
    shape = {"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 24}
    return save_encoder(folder, word_tokenizer, "bert", **shape)


@pytest.fixture(scope="session")
def transposer_folder(tmp_path_factory, word_tokenizer):
    folder = tmp_path_factory.mktemp("models") / "small-transposer"
    return save_encoder(folder, word_tokenizer, "transposer", num_hidden_layers=2, num_heads=2, num_slots=4)
