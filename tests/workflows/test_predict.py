import csv
import json

import numpy as np
import pytest
from datasets import Dataset
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from transformers import pipeline

from transposer_hf.data import streams
from transposer_hf.runtime import batches
from transposer_hf.workflows.finetune import finetune
from transposer_hf.workflows.predict import predict

TEXTS = ["good w1", "w2 w3 w4 w5 w6 w7 w8 bad w9 w10 w11", "ada", "w1 w2 good paris"]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory, make_table, bert_folder):
    out = tmp_path_factory.mktemp("classifier")
    finetune(make_table().rename_column("text", "remark"), out, model=bert_folder, epochs=2, learning_rate=5e-3)
    return out


def test_rows_keep_their_order_and_columns_and_agree_with_pipeline(tmp_path, monkeypatch, classifier):
    monkeypatch.setattr(streams, "BLOCK_ROWS", 3)
    monkeypatch.setattr(batches, "CPU_TOKENS", 30)
    remarks = [*TEXTS[:2], "", *TEXTS[2:], " ", ""]
    table = Dataset.from_dict({"text": ["a decoy"] * 7, "Remark": remarks, "score": ["007"] * 7})
    counts = predict(classifier, table, tmp_path / "out.csv")
    assert counts == {"rows": 7, "without_text": 3, "cut": 0, "added": ["prediction", "model_score"]}

    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [{name: row[name] for name in table.column_names} for row in rows] == table.to_list()
    classify = pipeline("text-classification", str(classifier))
    for row in rows:
        if row["Remark"].strip():
            (expected,) = classify(row["Remark"])
            assert row["prediction"] == expected["label"]
            assert float(row["model_score"]) == pytest.approx(expected["score"], abs=1e-5)
        else:
            assert row["prediction"] == row["model_score"] == ""


def test_a_file_is_not_overwritten_unasked(tmp_path, classifier):
    path = tmp_path / "rows.csv"
    path.write_text("text,id\ngood w1,1\n")
    with pytest.raises(FileExistsError, match="--overwrite"):
        predict(classifier, path, path)
    predict(classifier, path, path, overwrite=True)
    assert path.read_text().startswith("text,id,prediction,score\ngood w1,1,")


def embed(model, tmp_path):
    predict(model, Dataset.from_dict({"text": TEXTS}), tmp_path / "out.json")
    return np.array([row["embedding"] for row in json.loads((tmp_path / "out.json").read_text())])


@pytest.mark.parametrize(("pooling", "last"), [("mean", [Normalize()]), ("max", []), ("cls", [])])
def test_embeddings_equal_those_of_sentence_transformers(tmp_path, bert_folder, pooling, last):
    encoder = SentenceTransformer(modules=[Transformer(str(bert_folder)), Pooling(32, pooling), *last])
    encoder.max_seq_length = 8
    encoder.save(str(tmp_path / "model"), create_model_card=False)
    np.testing.assert_allclose(embed(tmp_path / "model", tmp_path), encoder.encode(TEXTS), atol=1e-5)


def test_a_plain_transposer_is_pooled_by_the_mean(tmp_path, transposer_folder):
    extract = pipeline("feature-extraction", str(transposer_folder))
    expected = [np.mean(extract(text)[0], axis=0) for text in TEXTS]
    np.testing.assert_allclose(embed(transposer_folder, tmp_path), expected, atol=1e-5)


def test_a_module_that_would_be_ignored_is_refused(tmp_path, bert_folder):
    encoder = SentenceTransformer(modules=[Transformer(str(bert_folder)), Pooling(32), Dense(32, 8)])
    encoder.save(str(tmp_path / "model"), create_model_card=False)
    with pytest.raises(ValueError, match="Dense"):
        embed(tmp_path / "model", tmp_path)
