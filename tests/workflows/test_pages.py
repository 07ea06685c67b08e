"""The Python lines of the pages on data and workflows, with tiny models in place of mini and the user's."""

import shutil
from pathlib import Path

import pytest
from transformers import AutoModel, AutoModelForSequenceClassification, set_seed

import transposer_hf
from transposer_hf.storage.packaged import CHECKPOINTS

from ..test_docs import run


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, make_table, transposer_folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(CHECKPOINTS, "mini", transposer_folder)
    for name in ("reviews.csv", "new-reviews.csv", "checked-reviews.csv", "notes/train.csv"):
        Path(name).parent.mkdir(exist_ok=True)
        make_table().to_csv(name)


def test_data():
    assert run("docs/data.md")["splits"].num_rows == {"train": 128, "validation": 16, "test": 16}


def test_finetuning(transposer_folder, word_tokenizer):
    set_seed(0)  # for the new head
    module = AutoModelForSequenceClassification.from_pretrained(transposer_folder)
    names = run("docs/finetuning.md", module=module, tokenizer=word_tokenizer)
    assert names["results"]["recipe"]["epochs"] == 3 and names["result"]["scores"]["accuracy"] > 0.9
    assert len(Path("labelled.csv").read_text().splitlines()) == 161


def test_converting(monkeypatch, bert_folder):
    shutil.copytree(bert_folder, "my-bert")
    convert = transposer_hf.convert
    monkeypatch.setitem(vars(transposer_hf), "convert", lambda *given, minutes: convert(*given, minutes=0.001))
    assert run("docs/converting.md")["results"]["data"] == ["reviews.csv", "notes"]
    assert AutoModel.from_pretrained("my-transposer").config.layer_mixers == ["transposition"]
