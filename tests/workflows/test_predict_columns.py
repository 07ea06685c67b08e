"""`predict` returns the user's rows and columns as they were."""

import csv
import datetime
import json
import math
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel, Dataset

from transposer_hf.data import read, streams
from transposer_hf.data.formats import workbook
from transposer_hf.runtime.predictor import Predictor
from transposer_hf.workflows.evaluate import evaluate
from transposer_hf.workflows.finetune import finetune
from transposer_hf.workflows.predict import predict

TYPED = pa.table(
    {
        "text": ["", "good w1", None],
        "id": pa.array([2**64 - 1, 1, None], pa.uint64()),
        "small": pa.array([1, None, 3], pa.int8()),
        "at": pa.array([1_700_000_000_123_456_789, None, 0], pa.timestamp("ns", "UTC")),
        "clock": pa.array([1, None, 0], pa.time64("ns")),
        "price": pa.array([Decimal("12345678901234567890.10"), Decimal("1.50"), None], pa.decimal128(30, 2)),
        "share": pa.array([0.1, None, None], pa.float32()),
        "counts": pa.array([[("a", 1)], [], None], pa.map_(pa.string(), pa.int32())),
        "kind": pa.array(["x", "y", "x"]).dictionary_encode(),
    }
)


@pytest.fixture
def run(tmp_path, monkeypatch, transposer_folder):
    """Embeds a file in blocks of two rows."""
    monkeypatch.setattr(streams, "BLOCK_ROWS", 2)

    def run(source, out, **options):
        predict(transposer_folder, tmp_path / source if isinstance(source, str) else source, tmp_path / out, **options)
        return tmp_path / out

    return run


def test_parquet_keeps_its_types_and_embeddings_are_float32(tmp_path, run):
    pq.write_table(TYPED, tmp_path / "in.parquet")
    table = pq.read_table(run("in.parquet", "out.parquet"))
    assert table.drop_columns("embedding").equals(pq.read_table(tmp_path / "in.parquet"))
    assert table["embedding"].type == pa.list_(pa.float32(), 32)
    assert [math.isnan(vector[0]) for vector in table["embedding"].to_pylist()] == [True, False, True]


def test_a_data_set_keeps_its_order_and_class_names(run):
    table = Dataset.from_dict({"text": ["w1", "w2", "w3"], "label": [0, 1, 1]})
    table = table.cast_column("label", ClassLabel(names=["no", "yes"])).select([2, 0])
    written = read(run(table, "out.parquet"))["train"]
    assert written.remove_columns("embedding").to_list() == table.to_list()
    assert written.features["label"].names == ["no", "yes"]


def test_other_formats_keep_every_digit_of_parquet(tmp_path, run):
    pq.write_table(TYPED, tmp_path / "in.parquet")
    at, clock, price = "2023-11-14T22:13:20.123456789+00:00", "00:00:00.000000001", "12345678901234567890.10"
    row = json.loads(run("in.parquet", "out.json").read_text(), parse_float=Decimal)[0]
    assert list(row.values()) == ["", 2**64 - 1, 1, at, clock, Decimal(price), Decimal("0.1"), {"a": 1}, "x", None]
    row = list(csv.reader(run("in.parquet", "out.csv").read_text().splitlines()))[1]
    assert row == ["", str(2**64 - 1), "1", at, clock, price, "0.1", '{"a": 1}', "x", ""]
    row = list(openpyxl.load_workbook(run("in.parquet", "out.xlsx")).active.values)[1]
    assert row == (None, str(2**64 - 1), 1, at, clock, price, 0.1, '{"a": 1}', "x", None)


def test_json_values_stay_as_they_were(tmp_path, run):
    rows = [
        {"text": "w1", "n": 1, "meta": {"a": 1}, "big": 10**30},
        {"n": 2.5, "text": "cut \ud83d", "meta": {"b": "x"}},
        {},
        {"text": 7, "n": "none", "meta": {}, "flag": None},
    ]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    written = [json.loads(line) for line in run("in.jsonl", "out.jsonl").read_text().splitlines()]
    assert [row.pop("embedding") is None for row in written] == [False, False, True, False]
    assert json.dumps(written) == json.dumps(rows)


def test_a_workbooks_cells_stay_as_they_were(tmp_path, run):
    book = openpyxl.Workbook()
    for row in [
        ["text", "price", "sent", "paid", "zip", "mixed"],
        ["w1", 3.5, datetime.date(2026, 3, 1), False, 501, "007"],
        [],
        ["w2", 4, datetime.date(2026, 3, 2), True, 12345, "#N/A"],
        [12, None, None, None, None, datetime.time(8, 30)],
    ]:
        book.active.append(row)
    for cell, number_format in {"E2": "00000", "E4": "00000", "B2": "0.00%"}.items():
        book.active[cell].number_format = number_format
    book.save(tmp_path / "in.xlsx")

    def cells(path):
        rows = openpyxl.load_workbook(path).active.iter_rows(max_col=6)
        return [[(cell.value, cell.data_type, cell.number_format) for cell in row] for row in rows]

    assert cells(run("in.xlsx", "out.xlsx")) == cells(tmp_path / "in.xlsx")
    first = {"text": "w1", "price": 3.5, "sent": "2026-03-01", "paid": False, "zip": "00501", "mixed": "007"}
    assert json.loads(run("in.xlsx", "out.json").read_text())[0].items() > first.items()
    row = pq.read_table(run("in.xlsx", "out.parquet")).to_pylist()[0]
    assert row.items() > (first | {"sent": datetime.date(2026, 3, 1)}).items()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", "text,id\n\nw1,1\n,\nw2,2\n\n"),
        ("in.csv", "text\r\r\n\r\r\nw1\r\r\n\r\r\nw2\r\r\n"),
        ("in.txt", "\nw1\n\nw2\n\n"),
        ("shards/part-0.csv", "text\n\nw1\n\nw2\n"),
    ],
)
def test_blank_rows_keep_their_place(tmp_path, run, name, content):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content.encode())
    rows = json.loads(run(name.partition("/")[0], "out.json").read_text())
    assert [(row["text"], bool(row["embedding"])) for row in rows] == [
        ("", False),
        ("w1", True),
        ("", False),
        ("w2", True),
    ]


@pytest.mark.parametrize(
    ("columns", "out", "message"),
    [
        ({"note": ["a", "😀" * 17_000]}, "out.xlsx", "Row 2 has a cell of 34,000 characters"),
        ({"note": [["a"], ["a" * 40_000]]}, "out.xlsx", "Row 2 has a cell of 40,004 characters"),
        ({"text": ["w1"] * 5}, "out.xlsx", "would have 6 rows"),
        ({"image": [{"bytes": b"\x89"}] * 2}, "out.jsonl", 'bytes in the column "image"'),
        ({"meta": [{}, {}]}, "out.parquet", 'cannot hold the column "meta"'),
    ],
)
def test_what_the_format_cannot_hold_is_refused_before_the_model_loads(
    tmp_path, monkeypatch, run, columns, out, message
):
    monkeypatch.setattr(workbook, "EXCEL_ROWS", 5)
    monkeypatch.setattr(Predictor, "load_weights", lambda _: pytest.fail("loaded"))
    with pytest.raises(ValueError, match=message):
        run(Dataset.from_dict({"text": ["w1", "w2"]} | columns), out)
    assert not list(tmp_path.iterdir())


def test_overwriting_never_loses_a_workbooks_other_sheets(tmp_path, run):
    book = openpyxl.Workbook()
    for row in (["text"], ["w1"]):
        book.active.append(row)
    book.save(tmp_path / "one.xlsx")
    book.create_sheet("Budget").sheet_state = "hidden"
    book.save(tmp_path / "two.xlsx")
    before = (tmp_path / "two.xlsx").read_bytes()
    with pytest.raises(FileExistsError, match=r"2 sheets \(Sheet, Budget\)"):
        run("two.xlsx", "two.xlsx", overwrite=True)
    assert (tmp_path / "two.xlsx").read_bytes() == before
    assert read(run("one.xlsx", "one.xlsx", overwrite=True))["train"].column_names == ["text", "embedding"]


@pytest.mark.parametrize("kind", ["classification", "entity-spans"])
def test_evaluate_reads_what_predict_wrote(tmp_path, make_table, bert_folder, quick, kind):
    def start_like_a_formula(row):
        if kind == "classification":
            return {"text": f"- {row['text']}", "label": f"+{row['label']}"}
        spans = [span | {"start": span["start"] + 2, "end": span["end"] + 2} for span in row["entities"]]
        return {"text": f"- {row['text']}", "entities": spans}

    table, model, out = make_table(kind, 80).map(start_like_a_formula), tmp_path / "model", tmp_path / "out.csv"
    finetune(table, model, model=bert_folder, **quick)
    predict(model, table, out)
    assert out.read_text().splitlines()[1].startswith("'- ")
    assert evaluate(model, out)["models"]["model"]["scores"] == evaluate(model, table)["models"]["model"]["scores"]
    assert set(evaluate(model, out, label="prediction")["models"]["model"]["scores"].values()) == {1.0}
