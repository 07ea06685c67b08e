import csv
import errno
import gc
import json
import os
import sys

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from transposer_hf.data import check_writable, read, writers
from transposer_hf.data.formats import Table
from transposer_hf.data.unfinished import UnfinishedFile


def write(path, batches):
    file, start, blocks = UnfinishedFile(path), 0, 0
    with file.open({"data": "batches"}, overwrite=True):
        for batch in batches:
            block = Table(pa.table(batch))
            file.save(blocks, block, start, {})
            start, blocks = start + len(block), blocks + 1
        file.deliver(blocks, {})


FLAT = [".csv", ".tsv", ".xlsx"]
TYPED = [".jsonl", ".json", ".parquet"]
BATCHES = [
    {"text": ['Café, "x"\n\ty'], "prediction": [[]], "score": [None]},
    {"text": ["007", "NA"], "prediction": [["é"], ["a", "b"]], "score": [0.5, 0.25]},
]


@pytest.mark.parametrize("suffix", FLAT + TYPED)
def test_round_trip(tmp_path, suffix):
    path = tmp_path / "new" / f"out{suffix}"
    write(path, iter(BATCHES))
    assert read(path)["train"].to_dict() == {
        "text": ['Café, "x"\n\ty', "007", "NA"],
        "prediction": ["[]", '["é"]', '["a", "b"]'] if suffix in FLAT else [[], ["é"], ["a", "b"]],
        "score": ["", "0.5", "0.25"] if suffix in FLAT else [None, 0.5, 0.25],
    }
    assert list(path.parent.iterdir()) == [path]


TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.text("'=-1 a\r\n") | st.just("_x000D_\x07")


@settings(max_examples=90, derandomize=True, deadline=None, database=None)
@given(texts=st.lists(TEXTS, min_size=1), suffix=st.sampled_from(FLAT + TYPED))
def test_any_text_survives(tmp_path_factory, texts, suffix):
    path = tmp_path_factory.getbasetemp() / f"any{suffix}"
    write(path, [{"id": list(range(len(texts))), "text": texts}])
    assert list(read(path)["train"]["text"]) == texts


def test_text_never_becomes_a_formula(tmp_path):
    batch = {"=name": ["=1+1", "@SUM(A1)", " +A1", "-1+A1", "-1", "a=b"]}
    write(tmp_path / "out.csv", [batch])
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        *("'=name", "'=1+1", "'@SUM(A1)", "' +A1", "'-1+A1"),
        *("-1", "a=b"),
    ]
    write(tmp_path / "out.xlsx", [batch])
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=name", *batch["=name"]]]


@pytest.mark.parametrize("text", ["@Ada left Oslo", "'- Ada", "-aaa Ada", "Ada\r\nin Oslo"])
def test_spans_fit_their_text_for_any_reader(tmp_path, text):
    spans = [{"text": text[start : start + 2], "start": start, "end": start + 2} for start in (1, len(text) - 2)]
    path = tmp_path / "out.csv"
    write(path, [{"note": ["=other"], "text": [text], "spans": [spans]}])
    with path.open(newline="") as file:
        (theirs,) = csv.DictReader(file)
    for span in json.loads(theirs["spans"]):
        assert theirs["text"][span["start"] : span["end"]] == span["text"]
    assert read(path)["train"].to_list() == [{"note": "=other", "text": text, "spans": json.dumps(spans)}]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and links")
def test_replacing_keeps_the_mode_and_a_link(tmp_path):
    target, link = tmp_path / "rows.csv", tmp_path / "link.csv"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    with writers.replacing(link) as draft:
        draft.write_text("new")
        assert draft.suffix == ".csv"
        assert draft.stat().st_mode & 0o077 == 0
        assert target.read_text() == "old"
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o640)


@pytest.mark.parametrize("suffix", FLAT + TYPED)
@pytest.mark.parametrize("rows", [20, 2000])
def test_a_full_disk_gives_one_line(tmp_path, monkeypatch, suffix, rows):
    resource = pytest.importorskip("resource")
    ignored = []  # exceptions in destructors, each of which would print a traceback
    monkeypatch.setattr(sys, "unraisablehook", ignored.append)
    path = tmp_path / f"out{suffix}"
    path.write_text("old")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))  # a write past this size fails, as on a full disk
    try:
        with pytest.raises(OSError, match=f"^Could not write .*out{suffix}.*: File too large.*another.$"):
            write(path, [{"text": [f"row number {number}" for number in range(rows)]}])
        gc.collect()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not [(error.exc_value, error.object) for error in ignored]
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_json_has_no_nan(tmp_path):
    write(tmp_path / "out.json", [{"score": [float("nan")], "vector": [[float("inf")]]}])
    assert json.loads((tmp_path / "out.json").read_text()) == [{"score": None, "vector": ["Infinity"]}]


def test_excel_never_cuts_a_text(tmp_path):
    with pytest.raises(ValueError, match="Row 2 has a cell of 40,000 characters"):
        write(tmp_path / "out.xlsx", [{"text": ["a", "a" * 40_000]}])


@pytest.mark.parametrize("suffix", FLAT + TYPED)
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_stopped_run_leaves_the_old_file_alone(tmp_path, suffix, error):
    def batches():
        yield from BATCHES
        raise error

    path = tmp_path / f"out{suffix}"
    path.write_text("old")
    with pytest.raises(type(error)):
        write(path, batches())
    assert path.read_text() == "old"
    assert UnfinishedFile(path).finished_blocks() == {0, 1}
    write(path, BATCHES)
    assert list(tmp_path.iterdir()) == [path]


def test_bad_paths_are_refused_up_front(tmp_path):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    for name, message in [("out.pdf", r"\.csv, \.tsv"), ("folder.csv", "is a folder"), ("file/a.csv", "not a folder")]:
        with pytest.raises((ValueError, OSError), match=message):
            check_writable(tmp_path / name)
