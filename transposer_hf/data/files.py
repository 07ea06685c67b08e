"""Read one file into a table."""

import json
import logging
import re
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from bs4 import UnicodeDammit
from openpyxl.utils.escape import unescape

from .delimited import holds_table, split_cells
from .grid import to_columns

logger = logging.getLogger(__name__)

COMPRESSED = {".gz", ".bz2", ".zst"}
EXCEL = {".xlsx", ".xlsm"}
JSON = {".json", ".jsonl", ".ndjson"}
TABLES = {".csv", ".tsv", ".parquet", *EXCEL, *JSON}
UNREAD = {".xls", ".ods", ".numbers", ".doc", ".docx", ".pdf", ".zip", ".tar", ".xz"}
WHITESPACE = re.compile(r"\s*")


def format_of(path: Path) -> str:
    """`.csv` for both `reviews.CSV` and `reviews.csv.gz`."""
    return (path.with_suffix("") if path.suffix in COMPRESSED else path).suffix.lower()


def read_file(path: Path, encoding: str | None) -> pa.Table:
    suffix = format_of(path)
    if suffix == ".parquet":
        table = _read_parquet(path)
    elif suffix in EXCEL:
        table = pa.table(to_columns(_read_sheet(path), str(path)))
    elif suffix in UNREAD:
        raise ValueError(f"{path} is a {suffix} file. Save its table as CSV, .xlsx, JSON Lines or Parquet.")
    elif suffix in JSON:
        table = _read_json(read_text(path, encoding), str(path))
    else:
        text = read_text(path, encoding)
        lines = [line for line in text.split("\n") if line.strip()] if suffix == ".txt" else []
        if lines and not holds_table(lines):
            table = pa.table({"text": lines})
        else:
            table = pa.table(to_columns(split_cells(text, str(path)), str(path)))
    if not table.num_rows:
        raise ValueError(f"{path} has no rows of data. It needs one row for each text.")
    return table


def read_text(path: Path, encoding: str | None) -> str:
    try:
        with pa.input_stream(path) as stream:  # decompresses by extension
            raw = stream.read()
    except OSError as error:
        raise OSError(f"Could not read {path} ({error}). Check that it is complete and that you may open it.") from None
    if not raw:
        return ""
    try:
        text = (
            raw.decode(encoding) if encoding else UnicodeDammit(raw, user_encodings=["utf-8", "cp1252"]).unicode_markup
        )
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"Could not read {path} as {encoding} ({error}). Name its encoding with --encoding.") from None
    if text is None or text.count("\0", 0, 1000) > 3:
        raise ValueError(
            f"{path} is not text in a known encoding. "
            "Save it as CSV, .xlsx, JSON Lines or Parquet, or name its encoding with --encoding."
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _read_parquet(path: Path) -> pa.Table:
    try:
        return pq.ParquetFile(path).read()
    except pa.ArrowInvalid:
        raise ValueError(f"{path} is damaged or is not a Parquet file. Save or download it again.") from None


def _read_sheet(path: Path) -> list[list[str]]:
    """The longest visible sheet, as the text that a CSV export of it would hold."""
    sheets = {}
    try:
        with path.open("rb") as file:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs record a wrong size
                rows = [[_cell_text(value) for value in row] for row in sheet.values]
                if sheet.sheet_state == "visible" and any(map(any, rows)):
                    sheets[sheet.title] = rows
    except (BadZipFile, KeyError, SyntaxError):
        raise ValueError(
            f"{path} is damaged, locked or not an Excel workbook. Save it again as .xlsx or CSV."
        ) from None
    if not sheets:
        return []
    title = max(sheets, key=lambda title: sum(map(any, sheets[title])))
    if len(sheets) > 1:
        logger.warning('%s has %d sheets. Reading the longest, "%s".', path, len(sheets), title)
    rows = sheets[title]
    width = max(map(len, rows))
    return [row + [""] * (width - len(row)) for row in rows]


def _cell_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str):
        return str(unescape(value))
    return "" if value is None else str(value).removesuffix(" 00:00:00")


def _read_json(text: str, source: str) -> pa.Table:
    """One JSON document or one a line, whatever the extension says."""
    decoder, records, end = json.JSONDecoder(strict=False), [], 0
    while (gap := WHITESPACE.match(text, end)) and gap.end() < len(text):
        try:
            record, end = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise ValueError(
                f"Line {error.lineno} of {source} is not JSON ({error.msg}, at character {error.colno}). Correct it."
            ) from None
        records.append(record)
    if len(records) == 1 and (isinstance(records[0], list) or format_of(Path(source)) == ".json"):
        records = _unwrap(records[0], source)

    records = [{"text": record} if isinstance(record, str) else record for record in records]
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise ValueError(
                f"Row {number} of {source} is {json.dumps(record)[:40]}. "
                'Write each row as an object, such as {"text": "...", "label": "..."}.'
            )
    names = dict.fromkeys(name for record in records for name in record)
    return pa.table({name: _to_array([record.get(name) for record in records]) for name in names})


def _unwrap(document: Any, source: str) -> list[Any]:
    """The rows of `[rows]`, of `{"data": [rows]}` or of `{"column": [values]}`."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = {name: value for name, value in document.items() if isinstance(value, list)}
    tables = [name for name, value in lists.items() if value and isinstance(value[0], dict)]
    if len(tables) > 1:
        raise ValueError(f"{source} holds several tables: {', '.join(tables)}. Save each in a file of its own.")
    if len(lists) == len(document) > 1 and len(set(map(len, lists.values()))) == 1:
        return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
    if tables or len(lists) == len(document) == 1:
        return lists[(tables or list(lists))[0]]
    if all(isinstance(value, dict) for value in document.values()):  # pandas: {"column": {"0": value}}
        keys = dict.fromkeys(key for column in document.values() for key in column)
        if all(key.isdigit() for key in keys):
            return [{name: column.get(key) for name, column in document.items()} for key in keys]
        return list(document.values())
    return [document]


def _to_array(values: list[Any]) -> pa.Array:
    """A column of one type keeps it. One of mixed types becomes text, as it would be in a CSV file."""
    kinds = {float if type(value) is int else type(value) for value in values if value is not None}
    if len(kinds) <= 1:
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass
    texts = (value if value is None or isinstance(value, str) else json.dumps(value) for value in values)
    # Half of an emoji, as in a cut tweet, is valid JSON but not valid UTF-8.
    return pa.array([text and text.encode(errors="replace").decode() for text in texts], pa.string())
