"""A table that is read in blocks is the one that is read whole, and only a block of it is in memory."""

import gzip
import json
import random
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from transposer_hf.data import grid, read, streams
from transposer_hf.data.formats import annotations, delimited, parquet
from transposer_hf.data.formats import file as file_module
from transposer_hf.data.formats import json as json_format
from transposer_hf.data.tables import open_verbatim


def in_blocks_of(rows, path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_ROWS", rows)
        blocks = open_verbatim(path)
        tables = [block.arrow for block in blocks]
    assert all(table.schema == blocks.schema and len(table) <= rows for table in tables)
    assert sum(map(len, tables)) == len(blocks)
    return pa.concat_tables(tables)


VALUES = st.recursive(
    st.sampled_from([None, 1, 2**60 + 1, 10**30, 0.5, "a", "\ud83d"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(values=st.lists(VALUES, min_size=2, max_size=4))
@example([2**60 + 1, None, 0.5])
@example([{}, {"x": 1}, {"y": []}, {"y": ["a"]}])
@example([True, 1])
def test_a_json_columns_type_does_not_depend_on_the_blocks(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "types.jsonl"
    path.write_text("".join(json.dumps({"text": "a", "value": value}) + "\n" for value in values))
    assert in_blocks_of(1, path).equals(in_blocks_of(100, path))


@pytest.mark.parametrize(
    ("content", "last_row"),
    [
        ("text,label,\n" + "a b,x,\n" * 30 + "text,label,\nlast,y,note\n\n", ["last", "y", "note"]),
        ("text\tlabel\n" + "a b\tx\n" * 30 + '"Open\ty\n', ['"Open', "y"]),
        ("```csv\ntext,label\n" + "a b,x\n" * 30 + "'=1,y\n```\n", ["=1", "y"]),
    ],
)
def test_the_last_row_of_a_csv_file_counts_as_much_as_the_first(tmp_path, monkeypatch, content, last_row):
    monkeypatch.setattr(grid, "SAMPLE_ROWS", 5)
    monkeypatch.setattr(delimited, "SAMPLE_ROWS", 5)
    (tmp_path / "a.csv").write_text(content)
    rows = in_blocks_of(4, tmp_path / "a.csv").to_pylist()
    assert rows == read(tmp_path / "a.csv")["train"].to_list()
    assert (len(rows), list(rows[-1].values())) == (31, last_row)


def test_shards_get_one_schema(tmp_path):
    pq.write_table(pa.table({"text": ["a"], "n": [None]}), tmp_path / "part-0.parquet")
    pq.write_table(pa.table({"n": [1, 2], "text": ["b", "c"]}), tmp_path / "part-1.parquet")
    assert in_blocks_of(1, tmp_path).to_pydict() == {"text": ["a", "b", "c"], "n": [None, 1, 2]}


def test_documents_that_span_lines_are_read_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(json_format, "CHUNK_LINES", 1)
    rows = [{"text": f"row {number}\nand more", "n": [number]} for number in range(40)]
    content = "".join(json.dumps(row, indent=1).replace("\\n", "\n") + "\n" for row in rows)
    (tmp_path / "a.json").write_text(content)
    assert read(tmp_path / "a.json")["train"].to_list() == rows
    (tmp_path / "a.json").write_text(content + '{"text": }\n')
    with pytest.raises(ValueError, match=f"Line {len(content.splitlines()) + 1} of "):
        read(tmp_path / "a.json")


def test_a_quote_that_never_closes_is_refused_early(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_ROW_LINES", 10)
    (tmp_path / "a.csv").write_text('text,label\n"Yes, fine",a\n"stray,b\n' + "more,a\n" * 20)
    with pytest.raises(ValueError, match=r"Line 3 .* within 10 lines"):
        open_verbatim(tmp_path / "a.csv")


def peak_bytes(path):
    """Of Python's objects and of Arrow's buffers, while the file is checked and read."""
    tracemalloc.start()
    before = pa.total_allocated_bytes()
    try:
        arrow = max(pa.total_allocated_bytes() for _ in open_verbatim(path)) - before
    except ValueError as error:
        assert path.name == "damaged.jsonl" and "is not JSON" in str(error)
        arrow = 0
    finally:
        python = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return python + arrow


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "damaged.jsonl", "a.txt", "a.parquet"])
def test_ten_times_the_rows_take_no_more_memory(tmp_path, monkeypatch, name):
    for module, constant, value in [
        (streams, "BLOCK_ROWS", 100),
        (grid, "SAMPLE_ROWS", 100),
        (file_module, "MIB", 20_000),
        (json_format, "CHUNK_LINES", 100),
        (annotations, "SAMPLE_LINES", 100),
        (parquet, "MIB", 20_000),
    ]:
        monkeypatch.setattr(module, constant, value)
    path, peaks = tmp_path / name, []
    for count in (500, 5000):
        # They compress little, so that even the smaller Parquet file outgrows the 64 KB that are read with its footer.
        texts = [f"A row of the usual kind: {random.Random(number).randbytes(150).hex()}." for number in range(count)]
        lines = [json.dumps({"text": text}) for text in texts] if "jsonl" in name else ["text", *texts]
        content = "\n".join([lines[0], "{", *lines[1:]] if "damaged" in name else lines).encode()
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        if name.endswith(".parquet"):  # in one row group
            pq.write_table(pa.table({"text": texts}), path, use_dictionary=False, max_rows_per_page=100)
        peaks.append(peak_bytes(path))
    assert peaks[1] <= 1.2 * peaks[0]


def test_a_sample_does_not_keep_every_blocks_categories(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_ROWS", 100)
    shops = pa.array([f"shop {number}" for number in range(2000)]).dictionary_encode()
    pq.write_table(pa.table({"shop": shops}), tmp_path / "a.parquet")
    sample = open_verbatim(tmp_path / "a.parquet").to_dataset([0, 1999])
    assert sample["shop"][:] == ["shop 0", "shop 1999"] and sample.data.table.get_total_buffer_size() < 1000
