"""The scripts behind the tables on search, with tiny models and data."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from datasets import Dataset

from training.evaluation import context, nfcorpus, search
from transposer_hf import embed
from transposer_hf.storage.packaged import CHECKPOINTS

from ..workflows.test_retrieval import QUERIES

TEXTS = QUERIES[:40]


@pytest.fixture
def run(tmp_path, monkeypatch, transposer_folder, bert_folder, call_main):
    """Runs a script on data in which each query is a copy of its document, and returns its results."""
    data, ids = tmp_path / "data", list(map(str, range(len(TEXTS))))
    texts = Dataset.from_dict({"_id": ids, "title": [""] * len(ids), "text": TEXTS})
    qrels = Dataset.from_dict({"query-id": ids, "corpus-id": ids, "score": [1] * len(ids)})
    squad = Dataset.from_dict({"title": ["ada"] * 20 + ["paris"] * 20, "context": TEXTS, "question": TEXTS})
    tables = {"squad/train": squad, "squad/validation": squad, "wikipedia/train": texts}
    for name in ("qmsum", "summscreen", "nfcorpus"):
        tables |= {f"{name}_corpus/train": texts, f"{name}_queries/train": texts}
        tables |= {f"{name}_qrels/train": qrels.skip(10), f"{name}_qrels/test": qrels.take(10)}
    for name, table in tables.items():
        table.to_parquet(data / f"{name}.parquet")
    monkeypatch.setitem(CHECKPOINTS, "mini", transposer_folder)
    monkeypatch.setattr(context, "TEACHER", bert_folder)
    monkeypatch.setattr(search, "RESULTS", tmp_path)
    monkeypatch.setattr(search, "PAGE", Path(shutil.copy(search.PAGE, tmp_path)))

    def run(script, name, *words):
        call_main(script, "--data-root", data, "--runs", tmp_path / "runs", *words)
        return json.loads((tmp_path / f"{name}.json").read_text())

    return run


def test_the_table_of_scores(run):
    assert len(run(search, "scores", "--only", "mini|BM25")) == 9
    for row in ("BM25, whole", "mini, by passages", "mini, whole"):
        assert f"| {row} | 100.0 | 100.0 | 100.0 |" in search.PAGE.read_text()


def test_fine_tuning_on_nfcorpus(run):
    assert run(nfcorpus, "nfcorpus", "--only", "mini")["mini.1"]["queries"]["test"] == 10
    assert "| mini | 1 | 100.0 | 100.0 | 100.0 |" in search.PAGE.read_text()


def test_the_experiment_on_context(run):
    results = run(context, "context", "--steps", "2")
    assert [found["steps"] for found in results.values()] == [0, 2, 2, 2]
    assert results["untrained"]["squad"]["alone"] == results["untrained"]["qmsum"]["one pass"] == 1
    reader, expected = context.Reader(), torch.from_numpy(embed("mini", TEXTS))
    torch.testing.assert_close(reader.alone(TEXTS), torch.nn.functional.normalize(expected))
    assert (reader.one_pass(TEXTS[::13]) @ reader.alone(TEXTS[::13]).T).argmax(1).tolist() == [0, 1, 2, 3]
