import bz2
import csv
import gzip
import io
import json
import os
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from transposer_hf.data import read
from transposer_hf.data.formats import file as file_module

HEADER = ["text", "label"]
ROWS = [
    ["Café was “fine”, not great; so-so", "neutral"],
    ['She said "never again"\nand left', "bad"],
    ["NA", "neutral"],
    ["null", "bad"],
    ["007", "good"],
    [" spaces stay ", "good"],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return file.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


CLEAN = delimited([HEADER, *ROWS])
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.fixture
def load(tmp_path):
    def load(content, name="reviews.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        splits = read(tmp_path / name, **options)
        assert list(splits) == ["train"]
        return splits["train"].to_list()

    return load


SAME_TABLE = {
    "clean.csv": CLEAN,
    "semicolons.csv": delimited([HEADER, *ROWS], delimiter=";"),
    "tabs.csv": delimited([HEADER, *ROWS], delimiter="\t"),
    "commas.tsv": CLEAN,
    "pipes.dat": delimited([HEADER, *ROWS], delimiter="|"),
    "unicode-text.txt": delimited([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "quoted.csv": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "backslashes.csv": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
    "single-quotes.csv": delimited([HEADER, *ROWS], quotechar="'"),
    "all-single-quotes.csv": delimited([HEADER, *ROWS], quotechar="'", quoting=csv.QUOTE_ALL),
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "mark.csv": CLEAN.encode("utf-8-sig"),
    "windows.csv": delimited([HEADER, *ROWS], lineterminator="\r\n"),
    "doubled-returns.csv": delimited([HEADER, *ROWS], lineterminator="\r\r\n"),
    "mac.csv": delimited([HEADER, *ROWS], lineterminator="\r"),
    "one-table.zip": zipped({"data/a.csv": CLEAN, "__MACOSX/data/._a.csv": "x", "README.txt": "x", "notes.txt": "x"}),
    "split.json": json.dumps({"columns": HEADER, "index": list(range(6)), "data": ROWS}),
    "index.json": json.dumps(dict(enumerate(RECORDS))),
    "empty-rows.csv": delimited([[], HEADER, ["", ""], *ROWS, [], [" "]]),
    "empty-columns.csv": delimited([["", row[0], "", row[1], ""] for row in [HEADER, *ROWS]]),
    "title.csv": "Reviews, spring\nExported today\n\n" + CLEAN,
    "usual-title.csv": "Feedback,\n,\n" + CLEAN,
    "separator-line.csv": "sep=;\n" + delimited([HEADER, *ROWS], delimiter=";"),
    "joined.csv": delimited([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.jsonl.bz2": bz2.compress(JSON_LINES.encode()),
    "lines.jsonl": JSON_LINES,
    "lines.json": JSON_LINES,
    "array.jsonl": json.dumps(RECORDS),
    "array.JSON": json.dumps(RECORDS, indent=2).encode("utf-16"),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps({name: [record[name] for record in RECORDS] for name in HEADER}),
    "frame.json": json.dumps({name: dict(enumerate(record[name] for record in RECORDS)) for name in HEADER}),
    "odd [name]*.csv": CLEAN,
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_every_way_to_save_a_table_gives_the_same_rows(load, name):
    assert load(SAME_TABLE[name], name) == RECORDS


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("header", [None, ["What did you think of the visit?", "Urteil"], ["TEXT", "good"], ["0", "1"]])
def test_any_header_or_none(load, header, delimiter):
    rows = load(delimited([header or [], *ROWS], delimiter=delimiter))
    assert rows == [dict(zip(header or ["column_1", "column_2"], row, strict=True)) for row in ROWS]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (",text\n0,hi\n1,ho\n", {"column_1": ["0", "1"], "text": ["hi", "ho"]}),
        ("text,text\na,b\n", {"text": ["a"], "text_2": ["b"]}),
        ("text,label\nhi\nho,\n", {"text": ["hi", "ho"], "label": ["", ""]}),
        ('id, text\n1, "a, b"\n', {"id": ["1"], "text": ["a, b"]}),
        ('Urteil, Satz\n"gut", "a, b"\n"gut", c\n', {"Urteil": ["gut", "gut"], "Satz": ["a, b", "c"]}),
        ("good film;4,5\nbad film;1,5\n", {"column_1": ["good film", "bad film"], "column_2": ["4,5", "1,5"]}),
        ("Why?,question\nGo.,order\nHow?,question\n", {"column_1": ["Why?", "Go.", "How?"]}),
        ('text\tlabel\n"Yes," he said\ta\n"no\tb\n', {"text": ['"Yes," he said', '"no'], "label": ["a", "b"]}),
        (
            "text\nYes, please\nNo, thanks\nWell, no\ntext\n",
            {"text": ["Yes, please", "No, thanks", "Well, no", "text"]},
        ),
        (
            "It was long, dull, loud.\nFine.\nOdd, but fun.\n",
            {"column_1": ["It was long, dull, loud.", "Fine.", "Odd, but fun."]},
        ),
    ],
)
def test_awkward_tables(load, content, expected):
    rows = load(content)
    assert {name: [row[name] for row in rows] for name in expected} == expected


@pytest.mark.parametrize("delimiter", ";\t")
def test_long_cells_full_of_commas_and_line_breaks(load, delimiter):
    rows = [[f'{number}, she said, "again"\n' * 10_000, label] for number, label in enumerate("aab")]
    assert [list(row.values()) for row in load(delimited(rows, delimiter=delimiter))] == rows


CELLS = st.text(st.sampled_from("ab é7,;|\t\r\n\"'\\"), max_size=12)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS.filter(str.strip)), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    block=st.integers(1, 40),
)
def test_cells_come_back_as_typed(tmp_path_factory, rows, delimiter, encoding, block):
    path = tmp_path_factory.getbasetemp() / "typed.csv"
    path.write_bytes(delimited([HEADER, *rows], delimiter=delimiter, lineterminator="\r\n").encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(file_module, "MIB", block)  # so that characters and line breaks straddle blocks
        table = read(path, encoding="cp1252" if encoding == "cp1252" else None)["train"]
    assert [tuple(row.values()) for row in table] == rows


def test_plain_text_is_a_row_a_line(load):
    assert load('One, two\r\n\r\n"Three, four\n', "notes.txt") == [{"text": "One, two"}, {"text": '"Three, four'}]


def test_named_encoding(load):
    assert load("text\nŁódź\n".encode("cp1250"), encoding="cp1250") == [{"text": "Łódź"}]
    assert load("text\nŁódź\n".encode("utf-8-sig"), encoding="cp1250") == [{"text": "Łódź"}]
    for encoding in ("hex", "no-such"):
        with pytest.raises(ValueError, match=f'no encoding "{encoding}".*--encoding'):
            load("text\na\n", encoding=encoding)


@pytest.mark.parametrize("block", [7, 2**20])
@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.jsonl"])
@pytest.mark.parametrize("bad", [b"cut \xf0\x9f", "很好".encode("gbk"), "café".encode("cp1252")])
def test_an_encoding_is_never_guessed(load, monkeypatch, name, bad, block):
    monkeypatch.setattr(file_module, "MIB", block)
    with pytest.raises(ValueError, match=f"Line 31 of .*{name} is not valid UTF-8.*--encoding cp1252"):
        load('"Très bon"\n'.encode() * 30 + b'"' + bad + b'"\n', name)


def unquoted(delimiter, texts):
    rows = [[("good", "bad")[number % 2], texts.get(number, f"Lot {number} came late")] for number in range(12)]
    return rows, "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(
    "texts", [{2: '"Open', 9: 'short by 2"'}, {2: '"Open', 3: 'shut"'}, {4: '"Fine" they said'}, {5: '"Open'}]
)
def test_stray_quotes_in_a_file_that_never_quotes_lose_no_row(load, delimiter, header, texts):
    rows, content = unquoted(delimiter, texts)
    assert [list(row.values()) for row in load(f"label{delimiter}text\n" * header + content)] == rows


@pytest.mark.parametrize("delimiter", ",;\t")
def test_single_quotes_beside_a_literal_double_quote(load, delimiter):
    rows, _ = unquoted(delimiter, {3: '"Fine" they said', 7: f"Rope came{delimiter} salt didn't"})
    assert [list(row.values()) for row in load(delimited(rows, delimiter=delimiter, quotechar="'"))] == rows


def test_apostrophes_in_an_ordinary_file_stay(load):
    rows, content = unquoted(",", {0: "'Quoted'", 3: "'Tis late", 7: "Both lots'"})
    assert [list(row.values()) for row in load(content)] == rows


def test_two_stray_quotes_among_quoted_cells_stop_the_run(load):
    _, content = unquoted(",", {0: '"Well, yes"', 2: '"Open', 9: 'short by 2"'})
    with pytest.raises(ValueError, match=r"Line 4 .* quote"):
        load("label,text\n" + content)


def test_a_quoted_cell_whose_lines_have_commas_stays_one_cell(load):
    rows = [["Dear Ada, hello\nYours, Bo\nbye", "good"], ["Fine", "good"], ["Poor", "bad"]]
    assert [list(row.values()) for row in load(delimited([HEADER, *rows]))] == rows


def test_among_many_cells_of_several_lines_one_may_look_like_two_rows(load):
    rows = [["It cost $1,200\nNever again", "0"], *([f"Well, fine.\nReview {row}", "1"] for row in range(10))]
    assert [list(row.values()) for row in load(delimited([HEADER, *rows]))] == rows
    with pytest.raises(ValueError, match=r"Line 2 .* quote"):
        load(delimited([HEADER, *rows[:3]]))


def test_annotated_text_reaches_its_reader(load):
    assert load("Ada B-PER\nleft O\n\nOslo B-LOC\n", "a.conll")[0]["tokens"] == ["Ada", "left"]
    assert load("__label__good Fine tea\n", "a.txt") == [{"text": "Fine tea", "label": "good"}]
    question = {"id": "1", "question": "Who?", "answers": [{"text": "Ada", "answer_start": 0}]}
    squad = {"data": [{"title": "A", "paragraphs": [{"context": "Ada left", "qas": [question]}]}]}
    assert [row["question"] for row in load(json.dumps(squad), "a.json")] == ["Who?"]


def test_json_objects_reach_the_table_whole(load):
    spans = [{"start": 0, "end": 1}]
    rows = [{"text": "a", "spans": spans, "odd": {"é": 1}, "none": {}}, {"text": "b", "odd": {"é": "x"}}]
    assert load(json.dumps(rows), "a.json") == [
        {"text": "a", "spans": spans, "odd": '{"é": 1}', "none": "{}"},
        {"text": "b", "spans": None, "odd": '{"é": "x"}', "none": None},
    ]
    assert load(json.dumps({"text": "a", "spans": spans}), "a.json") == [{"text": "a", "spans": spans}]
    assert load(json.dumps({"x7": {"text": "a"}}), "a.json") == [{"id": "x7", "text": "a"}]


def test_json_keeps_types_unless_a_column_mixes_them(load):
    records = [{"text": 7, "label": ["a"], "n": 1}, {"text": "cut \ud83d", "label": [], "late": True}]
    assert load(json.dumps(records), "rows.json") == [
        {"text": "7", "label": ["a"], "n": 1, "late": None},
        {"text": "cut ?", "label": [], "n": None, "late": True},
    ]


def test_parquet(tmp_path):
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "rows.parquet")
    assert read(tmp_path / "rows.parquet")["train"].to_list() == RECORDS


def test_excel_reads_as_its_csv_export_would(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this file"])
    sheet = book.create_sheet()
    for row in [["Reviews"], [], HEADER, *ROWS, [12, True], [0.5, None]]:
        sheet.append([None, *row])
    book.save(tmp_path / "rows.xlsx")
    numbers = [{"text": "12", "label": "TRUE"}, {"text": "0.5", "label": ""}]
    assert read(tmp_path / "rows.xlsx")["train"].to_list() == RECORDS + numbers


def test_a_damaged_workbook_gives_one_line_wherever_the_damage_is(load, tmp_path):
    book = openpyxl.Workbook()
    for row in [HEADER, *ROWS, [1, 2]]:
        book.active.append(row)
    book.save(tmp_path / "good.xlsx")
    with zipfile.ZipFile(tmp_path / "good.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    whole = zipped(parts)
    inside = whole.index(sheet.encode()) + 60
    for content in [
        whole[: len(whole) // 2],
        whole[:inside] + bytes(20) + whole[inside + 20 :],
        zipped(parts | {sheet: parts[sheet][:-200]}),
        zipped(parts | {sheet: parts[sheet].replace(b"<v>1</v>", b"<v>one</v>")}),
        zipped(parts | {sheet: parts[sheet].replace(b't="n"', b't="s"')}),
        zipped(parts | {"xl/styles.xml": parts["xl/styles.xml"].replace(b'val="11"', b'val="big"')}),
    ]:
        with pytest.raises(ValueError, match=r"bad\.xlsx is damaged"):
            load(content, "bad.xlsx")


def test_an_edited_file_is_read_anew(tmp_path):
    for text in ("old", "new"):
        (tmp_path / "train.csv").write_text(f"text\n{text}\n")
        os.utime(tmp_path / "train.csv", (0, 0))
        for source in (tmp_path, tmp_path / "train.csv"):
            assert read(source)["train"].map(dict).to_list() == [{"text": text}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no rows"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", 'text,label\nfine,a\n"stray,b\nmore,a\n', "Line 3 .* quote"),
        ("a.csv", "text,label\nfine,a\nyes, and no,b\n", "Row 3 .* 3 cells.* 2 columns"),
        ("a.csv", CLEAN.encode("utf-16-le"), "--encoding"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-20], "complete"),
        ("a.jsonl", '{"text": "a"}\n{"text": }\n', "Line 2 .* not JSON"),
        ("a.json", "[1, 2]", "Row 1 .* object"),
        ("a.json", "{}", "no rows"),
        ("a.json", json.dumps({"train": RECORDS, "test": RECORDS}), "several tables: train, test"),
        ("a.parquet", CLEAN, "not a Parquet file"),
        ("a.xlsx", CLEAN, "not an Excel workbook"),
        ("a.xlsx", zipped({"[Content_Types].xml": "<Types/>"}), "not an Excel workbook"),
        ("a.json", "[" * 5000 + "]" * 5000, "nested"),
        ("a.jsonl", '{"a": ' * 41 + "1" + "}" * 41, "nested more than 40"),
        ("a.jsonl", '{"a": ' * 900 + "1" + "}" * 900, "nested"),
        ("a.jsonl", '{"a": 1}\n' * 3 + '{"a": ' + "[" * 200_000 + "]" * 200_000 + "}", "nested"),
        ("a.csv", 'text,label\nfine,a\n"Cut short, in the', "Line 3 .* quote"),
        ("a.zip", CLEAN, "not a zip file"),
        ("a.zip", zipped({"train.csv": CLEAN, "test.csv": CLEAN}), r"2 files of data \(train.csv, test.csv\)"),
        ("a.zip", zipped({"b.jsonl": "{"}), "Line 1 of b.jsonl in "),
        ("a.xls", CLEAN, "Save its table as CSV"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_gives_one_line_that_names_it(load, name, content, message):
    with pytest.raises((ValueError, OSError), match=message) as error:
        load(content, name)
    assert name in str(error.value)
    assert "\n" not in str(error.value)
