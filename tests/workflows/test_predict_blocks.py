"""`predict` on a table of many blocks: resuming, several processes, vectors and passages."""

import errno
import json
import shutil
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from datasets import Audio, Dataset
from transformers import AutoModel, AutoModelForSequenceClassification

from transposer_hf import embed, predict
from transposer_hf.data import read, streams
from transposer_hf.data.unfinished import UnfinishedFile
from transposer_hf.runtime import limits, passages
from transposer_hf.runtime.columnar import TokenizedBlock
from transposer_hf.runtime.overlap import run_overlapped
from transposer_hf.runtime.predictor import Predictor
from transposer_hf.workflows import prediction_plan

TEXTS = ["", "", "", *(f"w{row} good " * (row % 4 + 1) for row in range(8)), "", "ada paris"]  # five blocks


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_ROWS", 3)
    (tmp_path / "rows.csv").write_text("id,text\n" + "".join(f"{row},{text}\n" for row, text in enumerate(TEXTS)))
    return tmp_path / "rows.csv"


@pytest.fixture
def runs(monkeypatch):
    """An entry for each block that the model has run. `runs.before` maps a count of them to a function to call."""

    class Runs(list):
        before = {}  # noqa: RUF012

    def run(block):
        calls.before.pop(len(calls), lambda: None)()
        calls.append(block)
        return original(block)

    calls, original = Runs(), TokenizedBlock.run
    monkeypatch.setattr(TokenizedBlock, "run", run)
    return calls


def interrupt(*_, **__):
    raise KeyboardInterrupt


def stop_after_two_blocks(runs, *arguments, **options):
    runs.before[len(runs) + 2] = interrupt
    with pytest.raises(KeyboardInterrupt):
        predict(*arguments, **options)
    runs.clear()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json", ".parquet", ".npy", ".xlsx"])
def test_a_stopped_run_resumes_and_writes_the_same_file(tmp_path, rows, runs, transposer_folder, suffix):
    whole, out = tmp_path / f"whole{suffix}", tmp_path / f"out{suffix}"
    counts = predict(transposer_folder, rows, whole)
    stop_after_two_blocks(runs, transposer_folder, rows, out)
    assert not out.exists()
    (UnfinishedFile(out).folder / ".transposer-1-half.part").write_text("left by a kill")
    assert predict(transposer_folder, rows, out) == counts
    assert counts == {"rows": 13, "without_text": 4, "cut": 0, "added": ["embedding"]}
    assert len(runs) == 3
    if suffix == ".xlsx":  # which records when it was saved
        assert read(out)["train"].to_list() == read(whole)["train"].to_list()
    else:
        assert out.read_bytes() == whole.read_bytes()
    assert names(tmp_path) == [out.name, "rows.csv", whole.name]


KILLED_AT_THE_THIRD_BLOCK = """
import os, signal, sys
from transposer_hf import predict
from transposer_hf.data import streams, unfinished

streams.BLOCK_ROWS, save = 3, unfinished.UnfinishedFile.save
unfinished.UnfinishedFile.save = lambda file, index, *rest: (
    os.kill(os.getpid(), signal.SIGKILL) if index == 2 else save(file, index, *rest)
)
predict(*sys.argv[1:])
"""


def test_a_killed_classifier_resumes(tmp_path, rows, runs, pair_classifier):
    out, whole = tmp_path / "out.csv", tmp_path / "whole.csv"
    assert subprocess.run([sys.executable, "-c", KILLED_AT_THE_THIRD_BLOCK, pair_classifier, rows, out]).returncode < 0
    predict(pair_classifier, rows, out)
    assert len(runs) == 3
    predict(pair_classifier, rows, whole)
    assert out.read_bytes() == whole.read_bytes() and names(tmp_path) == ["out.csv", "rows.csv", "whole.csv"]


def test_a_data_set_resumes_too(tmp_path, rows, runs, transposer_folder):
    stop_after_two_blocks(runs, transposer_folder, Dataset.from_dict({"text": TEXTS}), tmp_path / "out.npy")
    with pytest.raises(FileExistsError, match="differs in its data"):
        predict(transposer_folder, Dataset.from_dict({"text": TEXTS[::-1]}), tmp_path / "out.npy")
    predict(transposer_folder, Dataset.from_dict({"text": TEXTS}), tmp_path / "out.npy")
    assert len(runs) == 3


def test_a_disk_that_fills_at_the_end_loses_no_block(tmp_path, monkeypatch, rows, runs, transposer_folder):
    def fill(*_):
        raise OSError(errno.ENOSPC, "")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfileobj", fill)
        with pytest.raises(OSError, match=r"Could not write .*out\.csv: No space"):
            predict(transposer_folder, rows, tmp_path / "out.csv")
    predict(transposer_folder, rows, tmp_path / "out.csv")
    assert (len(runs), len(read(tmp_path / "out.csv")["train"])) == (5, 13)


@pytest.mark.parametrize("name", ["out.csv", "rows.csv"])
def test_a_run_that_is_killed_as_it_cleans_up_only_cleans_up(tmp_path, monkeypatch, rows, runs, bert_folder, name):
    out = tmp_path / name
    with monkeypatch.context() as patch:
        patch.setattr(UnfinishedFile, "discard_blocks", interrupt)
        with pytest.raises(KeyboardInterrupt):
            predict(bert_folder, rows, out, overwrite=out == rows)
    written = out.read_bytes()
    assert predict(bert_folder, rows, out, overwrite=out == rows)["added"] == ["embedding"]
    assert (len(runs), out.read_bytes(), names(tmp_path)) == (5, written, sorted({name, "rows.csv"}))


@pytest.mark.parametrize("change", ["data", "model", "options"])
def test_a_change_is_noticed(tmp_path, rows, runs, transposer_folder, change):
    model, out = shutil.copytree(transposer_folder, tmp_path / "model"), tmp_path / "out.npy"
    stop_after_two_blocks(runs, model, rows, out)
    options = {"prompt": "bad "} if change == "options" else {}
    if change == "data":
        rows.write_text(rows.read_text().replace("w0", "w9"))
    elif change == "model":
        network = AutoModel.from_pretrained(transposer_folder)
        network.get_input_embeddings().weight.data.neg_()
        network.save_pretrained(model)
    with pytest.raises(FileExistsError, match=f"differs in its {change}\\. .*--overwrite"):
        predict(model, rows, out, **options)
    predict(model, rows, out, overwrite=True, **options)
    assert len(runs) == 5


def test_data_that_changes_during_the_run_is_refused(tmp_path, rows, runs, transposer_folder):
    runs.before[2] = lambda: rows.write_text(rows.read_text().replace("ada", "bad"))
    with pytest.raises(ValueError, match="changed while it was read"):
        predict(transposer_folder, rows, tmp_path / "out.csv")
    assert names(tmp_path) == ["rows.csv"]


def test_two_runs_never_write_one_file(tmp_path, rows, transposer_folder):
    with UnfinishedFile(tmp_path / "out.csv").open({"data": "other"}, overwrite=False):
        with pytest.raises(FileExistsError, match="Another run"):
            predict(transposer_folder, rows, tmp_path / "out.csv", overwrite=True)
        assert UnfinishedFile(tmp_path / "out.csv").origin() == {"data": "other"}


@pytest.mark.parametrize(
    ("last", "message"), [(b"1,a,b", "Row 15 .* 3 cells"), (b"1,\xe9", "Line 15 "), (b"1," + b"w1 " * 60, "Row 14 ")]
)
def test_a_fault_in_the_last_row_is_found_before_the_model_loads(
    tmp_path, monkeypatch, rows, transposer_folder, last, message
):
    monkeypatch.setattr(limits, "MOST_TO_PREDICT", 50)
    monkeypatch.setattr(Predictor, "load_weights", lambda _: pytest.fail("loaded"))
    rows.write_bytes(rows.read_bytes() + last)
    with pytest.raises(ValueError, match=message):
        predict(transposer_folder, rows, tmp_path / "out.csv")


def test_two_processes_write_what_one_does(tmp_path, transposer_folder, in_two_processes):
    (tmp_path / "shards").mkdir()
    for shard in range(12):  # a block each
        table = pa.table({"id": range(40 * shard, 40 * shard + 39), "text": [f"{x} w{shard}" for x in TEXTS] * 3})
        pq.write_table(table, tmp_path / "shards" / f"part-{shard:02}.parquet")
    in_two_processes("predict", transposer_folder, "shards", "--out", "two.parquet")
    predict(transposer_folder, tmp_path / "shards", tmp_path / "one.parquet")
    one, two = (pq.read_table(tmp_path / name) for name in ("one.parquet", "two.parquet"))
    assert two["id"].to_pylist() == [row for row in range(480) if row % 40 < 39]
    np.testing.assert_allclose(two["embedding"].to_pylist(), one["embedding"].to_pylist(), atol=1e-5)
    assert names(tmp_path) == ["one.parquet", "shards", "two.parquet"]


def test_a_block_that_another_process_took_is_left_to_it(tmp_path):
    with (file := UnfinishedFile(tmp_path / "out.csv")).open({"data": "any"}, overwrite=False):
        assert [file.claim(0), UnfinishedFile(file.path).claim(0), file.claim(1)] == [True, False, True]


def test_reading_and_writing_overlap_with_the_model():
    together, written = threading.Barrier(3, timeout=30), []

    def meet(item, at):
        if item == at:
            together.wait()
        return item

    items = (meet(item, at=2) for item in range(4))
    run_overlapped(items, lambda item: -meet(item, at=1), lambda item, result: written.append((meet(item, 0), result)))
    assert written == [(0, 0), (1, -1), (2, -2), (3, -3)]


def test_npy_is_the_bare_matrix(tmp_path, monkeypatch, rows, transposer_folder):
    monkeypatch.setattr(prediction_plan, "MAX_BLOCK_BYTES", 20)
    predict(transposer_folder, rows, tmp_path / "out.npy")
    matrix, filled = np.load(tmp_path / "out.npy", mmap_mode="r"), np.array(TEXTS) != ""
    assert (matrix.shape, matrix.dtype) == ((13, 32), np.float32)
    np.testing.assert_allclose(matrix[filled], embed(transposer_folder, list(filter(None, TEXTS))), atol=1e-5)
    assert np.isnan(matrix[~filled]).all()


def test_a_missing_vector_is_nan_in_parquet(tmp_path, rows, transposer_folder):
    predict(transposer_folder, rows, tmp_path / "out.parquet")
    vectors = np.array(pq.read_table(tmp_path / "out.parquet")["embedding"].to_pylist())
    assert np.isnan(vectors).sum(1).tolist() == [0 if text else 32 for text in TEXTS]


def test_a_larger_model_gets_smaller_blocks(tmp_path, monkeypatch, runs, transposer_folder, bert_folder):
    monkeypatch.setattr(prediction_plan, "MAX_BLOCK_WORK", 24 * 32**2)  # 24 bytes for one layer, and 12 for two
    for model, blocks in ((bert_folder, 2), (transposer_folder, 4)):
        runs.clear()
        predict(model, Dataset.from_dict({"text": ["文字"] * 8}), tmp_path / f"{blocks}.npy")
        assert len(runs) == blocks


def test_passages_are_no_longer_than_the_model_reads(tmp_path, bert_folder):
    texts = Dataset.from_dict({"text": ["good " * 63]})  # of its 24 positions, two are special and one is the prompt's
    counts = predict(bert_folder, texts, tmp_path / "out.npy", passages=512, prompt="bad ")
    assert (counts["rows"], counts["cut"]) == (3, 0)


@pytest.fixture(scope="module")
def pair_classifier(tmp_path_factory, bert_folder):
    folder = shutil.copytree(bert_folder, tmp_path_factory.mktemp("pairs") / "model")
    torch.manual_seed(0)
    AutoModelForSequenceClassification.from_pretrained(bert_folder, initializer_range=5.0).save_pretrained(folder)
    return folder


def test_blocks_give_what_the_predictor_gives_for_pairs_prompts_and_cut_texts(pair_classifier):
    inputs = [("good w1", "ada"), ("w2 " * 30, "bad " * 9), ("w3", ""), ("paris", "w4 w5 w6")]
    predictor = Predictor(pair_classifier, prompt="w7 ")
    block, expected = TokenizedBlock(predictor, inputs), predictor([inputs[row] for row in (0, 1, 3)])
    expected.insert(2, (None, None))
    labels, scores = (column.to_pylist() for column in block.run())
    assert labels == [label for label, _ in expected]
    assert scores == [pytest.approx(score, abs=1e-5) for _, score in expected]
    assert block.cut == predictor.cut == 1


@pytest.mark.parametrize(("out", "options"), [("out.npy", {}), ("out.csv", {"passages": 5})])
def test_a_head_gives_no_vectors(tmp_path, rows, pair_classifier, out, options):
    with pytest.raises(ValueError, match=r"is for embeddings.*classification"):
        predict(pair_classifier, rows, tmp_path / out, **options)


@pytest.mark.parametrize("source", ["rows.csv", "rows.jsonl", "rows.txt"])
@pytest.mark.parametrize("suffix", [".parquet", ".json", ".npy"])
def test_passages_get_a_row_each(tmp_path, rows, transposer_folder, source, suffix):
    (tmp_path / "rows.txt").write_text("\n".join(TEXTS))
    records = ({"text": text, "id": str(row)} for row, text in enumerate(TEXTS))
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    out, expected = tmp_path / f"out{suffix}", embed(transposer_folder, TEXTS, passages=3, prompt="bad ")
    counts = predict(transposer_folder, tmp_path / source, out, passages=3, prompt="bad ")
    assert (counts["rows"], counts["without_text"]) == (len(expected.row), 4)
    assert counts["rows"] > len(TEXTS)
    if suffix == ".npy":
        vectors = np.load(out)
    else:
        table = read(out)["train"].to_dict()
        vectors, ids = table.pop("embedding"), {} if source == "rows.txt" else {"id": list(map(str, expected.row))}
        assert list(table.items()) == [*ids.items(), *zip(expected._fields[:4], map(list, expected), strict=False)]
    np.testing.assert_allclose(vectors, expected.embedding, atol=1e-5)


def test_long_texts_get_one_line_of_advice(tmp_path, monkeypatch, caplog, rows, transposer_folder):
    predict(transposer_folder, rows, tmp_path / "short.csv")
    monkeypatch.setattr(passages, "LONG_TEXT_TOKENS", 5)
    predict(transposer_folder, rows, tmp_path / "passages.csv", passages=4)
    assert "--passages" not in caplog.text
    predict(transposer_folder, rows, tmp_path / "long.csv")
    assert caplog.text.count("--passages") == 1


def test_a_column_of_sounds_passes_through_undecoded(tmp_path, transposer_folder):
    sounds = [{"bytes": b"not a sound", "path": "a.wav"}] * 2
    table = Dataset.from_dict({"text": ["good", "bad"], "audio": sounds}).cast_column("audio", Audio())
    table.to_parquet(tmp_path / "a.parquet")
    predict(transposer_folder, tmp_path / "a.parquet", tmp_path / "b.parquet")
    assert pq.read_table(tmp_path / "b.parquet")["audio"].to_pylist() == sounds
