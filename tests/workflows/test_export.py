import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from datasets import Dataset
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import AutoModelForSequenceClassification

from transposer_hf import embed, export, finetune, predict
from transposer_hf.reports.exporting import add_to_card
from transposer_hf.runtime import batches
from transposer_hf.runtime.exported import Exported
from transposer_hf.runtime.int8 import quantise
from transposer_hf.runtime.predictor import Predictor
from transposer_hf.storage.packaged import pretrained
from transposer_hf.workflows import export as workflow
from transposer_hf.workflows.embed import load_embedder


@pytest.fixture(scope="module")
def moods(tmp_path_factory, make_table, transposer_folder, quick):
    folder = tmp_path_factory.mktemp("moods")
    finetune(make_table(), folder / "model", model=transposer_folder, layers=1, **quick)
    # An earlier model's files, which must not make this classifier an embedding model.
    shutil.copy(Path(pretrained("mini"), "modules.json"), folder / "model")
    shutil.copytree(Path(pretrained("mini"), "1_Pooling"), folder / "model" / "1_Pooling")
    export(folder / "model", folder / "reviews-onnx")
    return folder


@pytest.fixture(scope="module")
def int8_results(moods, make_table):
    return export(moods / "model", moods / "reviews-int8", int8=True, data=make_table())


def edit_json(path, **changes):
    """A change to None removes the field."""
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: content[key] for key in content if changes.get(key, True) is not None}))


def runs_graph(folder):
    return isinstance(Predictor(folder).network, Exported)


@pytest.mark.parametrize("name", ["reviews-onnx", "reviews-int8"])
@pytest.mark.parametrize("has_checksums", [True, False])  # release 0.1.0 saved none
def test_a_graph_runs_only_beside_its_own_weights(tmp_path, caplog, moods, int8_results, name, has_checksums):
    folder = shutil.copytree(moods / name, tmp_path / "copy")
    if not has_checksums:
        edit_json(folder / "export.json", checksums=None)
    edit_json(folder / "config.json", id2label={0: "no", 1: "yes"}, label2id={"no": 0, "yes": 1}, rare_labels=["no"])
    assert runs_graph(folder)
    rows = [("good w1", None), ("bad w2", None)]
    assert [label for label, _ in Predictor(folder)(rows)] == ["yes", "no"]

    weights = load_file(folder / "model.safetensors")
    swapped = {key: weights[key].flip(0) for key in ("classifier.weight", "classifier.bias")}
    save_file(weights | swapped, folder / "model.safetensors", {"format": "pt"})
    assert [label for label, _ in Predictor(folder)(rows)] == ["no", "yes"]
    assert "Export it again" in caplog.text


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("change", ["pooling", "graph", "no graph", "shards", "head"])
def test_any_change_to_the_result_retires_the_graph(tmp_path, moods, int8_results, change, has_checksums):
    folder = shutil.copytree(moods / "reviews-onnx", tmp_path / "copy")
    if not has_checksums:
        edit_json(folder / "export.json", checksums=None)
    if change == "pooling":
        edit_json(folder / "config.json", pooling="first")
    elif change == "graph":
        shutil.copy(moods / "reviews-int8/model.onnx", folder)
    elif change == "no graph":
        (folder / "model.onnx").unlink()
    elif change == "shards":
        model = AutoModelForSequenceClassification.from_pretrained(moods / "model")
        model.classifier.bias.data += 1
        (folder / "model.safetensors").unlink()
        model.save_pretrained(folder, max_shard_size=10_000)
    else:
        transformers.AutoModelForQuestionAnswering.from_pretrained(moods / "model").save_pretrained(folder)
    assert not runs_graph(folder)


def test_predict_runs_the_graph_without_the_weights(tmp_path, moods, make_table):
    served = shutil.copytree(moods / "reviews-onnx", tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    rows = []
    for folder in (moods / "model", served):
        predict(folder, make_table(), tmp_path / f"{folder.name}.json")
        rows.append(json.loads((tmp_path / f"{folder.name}.json").read_text()))
    assert rows[1] == [pytest.approx(row, abs=1e-5) for row in rows[0]]
    assert str(Path(workflow.__file__).parent.parent).encode() not in (moods / "reviews-onnx/model.onnx").read_bytes()


def test_a_stale_modules_json_leaves_a_classifier_its_head(moods):
    assert json.loads((moods / "reviews-onnx/export.json").read_text())["outputs"] == ["logits"]
    assert not (moods / "reviews-onnx/modules.json").exists()


def run_documented(heading, folder, then=""):
    """What the code under this heading prints in a process without PyTorch."""
    page = (Path(__file__).parents[2] / "docs/export.md").read_text()
    code = re.search(rf"## {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]
    script = f"import sys; sys.modules['torch'] = None\n{code}\n{then}"
    return subprocess.check_output([sys.executable, "-c", script], cwd=folder)


def test_the_documented_lines_serve_it_without_torch(moods, word_tokenizer):
    printed = run_documented("Serving without PyTorch", moods)
    batch = word_tokenizer(["A good film.", "Bad, and far too long. " * 20, "Bad."], padding=True, return_tensors="pt")
    expected = AutoModelForSequenceClassification.from_pretrained(moods / "model")(**batch).logits
    assert_close(torch.tensor(json.loads(printed)), expected, atol=1e-4, rtol=0)


FASTEMBED_BY_MEAN = """
TextEmbedding.add_custom_model("mean", PoolingType.MEAN, False, ModelSource(hf="you/mean"), 32, "model.onnx")
texts = ["A good film.", "Bad, and far too long. " * 200]
by_mean = TextEmbedding("mean", specific_model_path="mini-int8").embed(texts)
print([[vector.tolist() for vector in found] for found in (vectors, by_mean)])
"""


@pytest.mark.parametrize(("kind", "int8"), [("transposer", False), ("transposer", True), ("bert", False)])
def test_fastembed_gives_the_vectors_of_predict(tmp_path, request, kind, int8):
    model = shutil.copytree(request.getfixturevalue(f"{kind}_folder"), tmp_path / "model")
    edit_json(model / "tokenizer_config.json", model_max_length=16)  # which only the BERT's texts are cut to
    export(model, tmp_path / "mini-int8", int8=int8)
    texts = Dataset.from_dict({"text": ["A good film.", "Bad, and far too long. " * 200]})
    assert predict(tmp_path / "mini-int8", texts, tmp_path / "out.npy")["cut"] == (kind == "bert")
    tolerance = 1e-2 if int8 else 1e-4  # a fused norm may round a value to the next of int8's steps
    for vectors in json.loads(run_documented("Serving with fastembed", tmp_path, FASTEMBED_BY_MEAN)):
        np.testing.assert_allclose(vectors, np.load(tmp_path / "out.npy"), atol=tolerance)


@pytest.mark.parametrize("int8", [False, True])
def test_only_a_large_graph_has_a_second_file(tmp_path, monkeypatch, bert_folder, int8):
    threshold = "torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD"

    def quantise_to_a_small_graph(*arguments):
        assert list(tmp_path.rglob("model.onnx.data"))
        monkeypatch.setattr(threshold, 2**30)
        quantise(*arguments)

    monkeypatch.setattr(threshold, 0)
    monkeypatch.setattr(workflow, "quantise", quantise_to_a_small_graph)
    megabytes = export(bert_folder, tmp_path / "out", int8=int8)["megabytes"]
    files = sorted(tmp_path.glob("out/model.onnx*"))
    assert [file.name for file in files] == ["model.onnx", "model.onnx.data"][: 1 if int8 else 2]
    assert megabytes == sum(file.stat().st_size for file in files) / 1e6
    assert runs_graph(tmp_path / "out")


def test_threads_that_take_a_batch_each_keep_the_order(tmp_path, monkeypatch, bert_folder):
    export(bert_folder, tmp_path / "graph")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(batches, "TOKENS_PER_THREAD", 16)  # so that the longest texts are not run side by side
    texts = [f"w{row % 12} " * (row * 7 % 20 + 1) for row in range(40)]
    predict(tmp_path / "graph", Dataset.from_dict({"text": texts}), tmp_path / "out.npy")
    for vectors in (np.load(tmp_path / "out.npy"), embed(tmp_path / "graph", texts)):
        np.testing.assert_allclose(vectors, embed(bert_folder, texts), atol=1e-4)
    assert "on_one_thread" in vars(load_embedder(tmp_path / "graph").network)


def test_int8_agrees_and_a_text_does_not_depend_on_its_batch(moods, int8_results, word_tokenizer):
    assert (int8_results["agreement"]["value"], int8_results["texts"]) == (1, 160)
    graph, texts = Exported(moods / "reviews-int8"), ["good w1", "bad " * 300, "w2 w3 ada"]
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


def test_int8_that_loses_the_neighbours_is_refused_however_high_its_cosine(tmp_path, monkeypatch, make_table, moods):
    model = transformers.AutoModel.from_pretrained(moods / "model")
    shift = [weight for name, weight in model.named_parameters() if name.endswith("norm.bias")][-1]
    shift.data += 10  # every two texts now have a cosine above 0.98
    model.save_pretrained(tmp_path / "model")
    transformers.AutoTokenizer.from_pretrained(moods / "model").save_pretrained(tmp_path / "model")
    monkeypatch.setattr(workflow, "quantise", lambda encoder, _: encoder.get_input_embeddings().weight.data.zero_())
    with pytest.raises(ValueError, match=r"nearest neighbours kept is only 0\.[0-4]"):
        export(tmp_path / "model", tmp_path / "out", int8=True, data=make_table())


def test_a_card_has_one_section_on_its_latest_export(tmp_path):
    (tmp_path / "README.md").write_text("# Mine\n")
    results = {"megabytes": 23, "float32_difference": 1e-6, "texts": 9, "agreement": {"measure": "share", "value": 0.5}}
    for int8 in (False, True):
        add_to_card(tmp_path, results | {"int8": int8})
    card = (tmp_path / "README.md").read_text()
    assert card.startswith("# Mine\n") and card.count("## ONNX") == 1 and "on 9 texts, the share is 0.5000" in card
