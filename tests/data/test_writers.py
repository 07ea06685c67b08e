import errno
import json

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from transposer_hf.data import check_writable, read, write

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


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(texts=st.lists(st.text() | st.just("_x000D_\x07"), min_size=1), suffix=st.sampled_from([".xlsx", *TYPED]))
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


def test_json_has_no_nan(tmp_path):
    write(tmp_path / "out.json", [{"score": [float("nan")], "vector": [[float("inf")]]}])
    assert json.loads((tmp_path / "out.json").read_text()) == [{"score": None, "vector": [None]}]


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
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_bad_paths_are_refused_up_front(tmp_path):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    for name, message in [("out.pdf", r"\.csv, \.tsv"), ("folder.csv", "is a folder"), ("file/a.csv", "not a folder")]:
        with pytest.raises((ValueError, OSError), match=message):
            check_writable(tmp_path / name)
