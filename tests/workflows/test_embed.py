import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification

from transposer_hf import embed
from transposer_hf.runtime import saved_model
from transposer_hf.runtime.predictor import Predictor

TEXTS = ["good w1 w2.\n\nbad w3 w4 w5.", "", "ada paris"]


def test_vectors_are_those_of_predict(transposer_folder, monkeypatch):
    monkeypatch.setattr(saved_model, "ROWS", 2)
    expected = [vector for (vector,) in Predictor(transposer_folder)([(text, None) for text in TEXTS])]
    vectors = embed(transposer_folder, iter(TEXTS))
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, expected, atol=1e-5)
    np.testing.assert_allclose(embed(transposer_folder, TEXTS[2]), expected[2], atol=1e-5)
    assert embed(transposer_folder, []).shape == embed(transposer_folder, [" "], passages=5).embedding.shape == (0, 32)


def test_each_passage_is_embedded_alone(transposer_folder):
    found = embed(transposer_folder, TEXTS, passages=5)
    assert found.passage == ["good w1 w2.\n\n", "bad w3 w4 w5.", "ada paris"]
    assert (found.row.tolist(), found.start.tolist(), found.end.tolist()) == ([0, 0, 2], [0, 13, 0], [13, 26, 9])
    np.testing.assert_allclose(found.embedding, [embed(transposer_folder, text) for text in found.passage], atol=1e-5)


def test_a_model_is_loaded_again_only_once_it_has_changed(tmp_path, transposer_folder, monkeypatch):
    folder, loads, load = shutil.copytree(transposer_folder, tmp_path / "model"), [], saved_model.load_model
    monkeypatch.setattr(saved_model, "load_model", lambda *given: loads.append(given) or load(*given))
    before = embed(folder, "good")
    embed(str(folder), "bad", prompt="where ")
    assert len(loads) == 1
    torch.manual_seed(1)
    AutoModel.from_config(AutoModel.from_pretrained(folder).config).save_pretrained(folder)
    assert not np.allclose(embed(folder, "good"), before)


def test_long_and_cut_texts_are_reported(transposer_folder, bert_folder, caplog):
    embed(transposer_folder, ["good " * 2100], passages=500)
    assert not caplog.messages
    embed(bert_folder, ["good " * 2100, "bad"])
    assert "passages=200" in caplog.text and "limit of 24 tokens: 1." in caplog.text


def test_what_cannot_be_embedded_is_refused(tmp_path, transposer_folder, word_tokenizer):
    with pytest.raises(TypeError, match=r"texts\[1\] is a NoneType"):
        embed(transposer_folder, ["good", None])
    AutoModelForSequenceClassification.from_pretrained(transposer_folder).save_pretrained(tmp_path)
    word_tokenizer.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="SequenceClassification head"):
        embed(tmp_path, "good")


def test_it_needs_no_extra(transposer_folder):
    extras = "accelerate datasets evaluate pyarrow pandas sklearn scipy seqeval sentence_transformers bm25s openpyxl"
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({extras.split()})); import transposer_hf; "
        f"print(transposer_hf.embed({str(transposer_folder)!r}, {TEXTS}, passages=5).embedding.shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "(3, 32)"
