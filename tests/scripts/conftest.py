"""The scripts behind the published figures run on tiny models and data, and write to a copy of the repository."""

import json
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from transformers import AutoModel, BertConfig, BertForSequenceClassification, BertTokenizer

from training.evaluation.nano import MODELS
from training.jobs import ROOT, TEACHER
from training.recipes.mini import CROSS_ENCODER
from transposer_hf import TransposerConfig
from transposer_hf.engine.scope import quieten_libraries
from transposer_hf.storage.packaged import CHECKPOINTS

from .tiny_data import WORDS, write_sources

SHAPE = {"hidden_size": 24, "intermediate_size": 24, "num_attention_heads": 12}
LAYERS = {TEACHER: 3, "mini": 3}  # the others have one, since tracing a graph is slow


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """A folder with the data, and a tiny model under each name. A local folder goes before the Hub's of that name."""
    folder = tmp_path_factory.mktemp("stand-ins")
    write_sources(folder / "data")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *WORDS]
    tokenizer, shape = BertTokenizer({token: n for n, token in enumerate(tokens)}), SHAPE | {"vocab_size": len(tokens)}
    torch.manual_seed(0)
    models = {
        name: AutoModel.from_config(
            (TransposerConfig if name in CHECKPOINTS else BertConfig)(**shape, num_hidden_layers=LAYERS.get(name, 1))
        )
        for name in MODELS.values()
    }
    models[CROSS_ENCODER] = BertForSequenceClassification(
        BertConfig(**shape, num_hidden_layers=LAYERS[TEACHER], num_labels=1)
    )
    for name, model in models.items():
        for part in (model, tokenizer):
            part.save_pretrained(folder / ("packaged" if name in CHECKPOINTS else "") / name)
    return folder


@pytest.fixture
def call_main(monkeypatch):
    """Calls a script's `main` with these arguments. It sets up its whole process, which is undone after the test."""

    def call(script, *words):
        monkeypatch.setattr("sys.argv", ["", *map(str, words)])
        script.main()

    with ExitStack() as undo:
        monkeypatch.setattr("training.jobs.quieten_libraries", lambda: undo.enter_context(quieten_libraries()))
        undo.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
        yield call


@pytest.fixture
def run(tmp_path, monkeypatch, stand_ins, call_main):
    """Runs a script's `main`, with other values for some of its constants, and returns the JSON file `result`."""
    root = Path(shutil.copytree(stand_ins, tmp_path / "repository"))
    for folder in ("benchmarks", "docs", "model_cards"):
        shutil.copytree(ROOT / folder, root / folder, ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copy(ROOT / "README.md", root)
    monkeypatch.chdir(root)
    for name in CHECKPOINTS:
        monkeypatch.setitem(CHECKPOINTS, name, root / "packaged" / name)
    for name, module in list(sys.modules.items()):
        if name.startswith(("training.", "benchmarks.")):
            for constant, value in vars(module).items():
                if constant == "__file__" or (isinstance(value, Path) and value.is_relative_to(ROOT)):
                    monkeypatch.setattr(module, constant, type(value)(root / Path(value).relative_to(ROOT)))

    def run(script, result, *words, data=True, **constants):
        for name, value in constants.items():
            monkeypatch.setattr(script, name, value)
        if result:
            Path(result).unlink(missing_ok=True)
        call_main(script, *(["--data-root", root / "data"] if data else []), *words)
        return result and json.loads(Path(result).read_text())

    return run
