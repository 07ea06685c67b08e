import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from torch.testing import assert_close
from transformers import AutoModelForSequenceClassification

from transposer_hf import export, finetune, predict
from transposer_hf.reports.exporting import add_to_card
from transposer_hf.runtime.graphs import Exported
from transposer_hf.workflows import export as workflow


@pytest.fixture(scope="module")
def moods(tmp_path_factory, make_table, transposer_folder, quick):
    folder = tmp_path_factory.mktemp("moods")
    finetune(make_table(), folder / "model", model=transposer_folder, layers=1, **quick)
    export(folder / "model", folder / "reviews-onnx")
    return folder


def test_predict_runs_the_graph(moods, make_table):
    (moods / "reviews-onnx" / "model.safetensors").unlink()
    rows = []
    for name in ("model", "reviews-onnx"):
        predict(moods / name, make_table(), moods / f"{name}.json")
        rows.append(json.loads((moods / f"{name}.json").read_text()))
    assert rows[1] == [pytest.approx(row, abs=1e-5) for row in rows[0]]
    assert str(Path(workflow.__file__).parent.parent).encode() not in (moods / "reviews-onnx/model.onnx").read_bytes()


def test_the_documented_lines_serve_it_without_torch(moods, word_tokenizer):
    (code,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/export.md").read_text(), re.DOTALL)
    printed = subprocess.check_output(
        [sys.executable, "-c", f"import sys; sys.modules['torch'] = None\n{code}"], cwd=moods
    )
    batch = word_tokenizer(["A good film.", "Bad, and far too long."], padding=True, return_tensors="pt")
    expected = AutoModelForSequenceClassification.from_pretrained(moods / "model")(**batch).logits
    assert_close(torch.tensor(json.loads(printed)), expected, atol=1e-4, rtol=0)


def test_int8_agrees_and_a_text_does_not_depend_on_its_batch(tmp_path, moods, make_table, word_tokenizer):
    results = export(moods / "model", tmp_path, int8=True, data=make_table())
    assert (results["agreement"]["value"], results["texts"]) == (1, 160)
    graph, texts = Exported(tmp_path), ["good w1", "bad " * 300, "w2 w3 ada"]
    together = graph(**word_tokenizer(texts, padding=True, return_tensors="pt"))["logits"]
    assert_close(together[:1], graph(**word_tokenizer(texts[:1], return_tensors="pt"))["logits"], atol=1e-5, rtol=0)
    expected = Exported(moods / "reviews-onnx")(**word_tokenizer(texts, padding=True, return_tensors="pt"))["logits"]
    assert 1e-5 < (together - expected).abs().max() < 0.1


@pytest.mark.parametrize(
    "head", ["", "ForTokenClassification", "ForQuestionAnswering", "ForMultipleChoice", "ForMaskedLM"]
)
def test_every_head_exports(tmp_path, transposer_folder, word_tokenizer, head):
    model = getattr(transformers, f"AutoModel{head}").from_pretrained(transposer_folder, num_hidden_layers=1)
    model.save_pretrained(tmp_path / "model")
    word_tokenizer.save_pretrained(tmp_path / "model")
    assert export(tmp_path / "model", tmp_path / "out")["float32_difference"] < 1e-4


def test_a_wrong_graph_is_not_written(tmp_path, monkeypatch, moods, make_table):
    finetune(make_table(), tmp_path / "other", model=moods / "model", epochs=1, learning_rate=0.01)
    graph = (moods / "reviews-onnx" / "model.onnx").read_bytes()
    monkeypatch.setattr(workflow, "write_graph", lambda *arguments: arguments[-1].write_bytes(graph))
    with pytest.raises(ValueError, match="differ from PyTorch"):
        export(tmp_path / "other", tmp_path / "out")
    assert not (tmp_path / "out" / "model.onnx").exists()


def test_a_card_has_one_section_on_its_latest_export(tmp_path):
    (tmp_path / "README.md").write_text("# Mine\n")
    results = {"megabytes": 23, "float32_difference": 1e-6, "texts": 9, "agreement": {"measure": "share", "value": 0.5}}
    for int8 in (False, True):
        add_to_card(tmp_path, results | {"int8": int8})
    card = (tmp_path / "README.md").read_text()
    assert card.startswith("# Mine\n") and card.count("## ONNX") == 1 and "on 9 texts, the share is 0.5000" in card
