"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

from . import annotations as annotation_formats
from .blocks import Blocks
from .file import File
from .limits import MAX_JSON_DEPTH, MAX_JSON_KEYS, check_padding
from .table import Record, Table
from .values import as_json, nested_in, typed

DECODER = json.JSONDecoder(strict=False)  # allows a tab or a line break inside a string
WHITESPACE = re.compile(r"\s*")
CHUNK_LINES = 1000  # parsed at a time where documents span several lines
TOO_DEEP = f"{{}} has lists or objects nested more than {MAX_JSON_DEPTH} deep. Flatten them."


def read(file: File) -> Blocks:
    """One JSON document, which is held in memory, or one on each line, whatever the extension says."""
    try:
        first = list(islice(_documents(file), 2))
        if len(first) == 1:
            return Blocks.from_records(list(_records(_rows_of(first[0], file), file)))
        return Blocks.from_records(file.repeatable(lambda: _records(_documents(file), file)))
    except RecursionError:
        raise ValueError(TOO_DEEP.format(file)) from None


def _check_depth(row: Any, file: File) -> None:
    level = [[row]]
    for _ in range(MAX_JSON_DEPTH + 1):
        if not (level := nested_in(level)):
            return
    raise ValueError(TOO_DEEP.format(file))


def _records(rows: Iterable[Any], file: File) -> Iterator[Record]:
    keys: set[str] = set()
    number = cells = 0
    for number, row in enumerate(rows, 1):
        _check_depth(row, file)
        record = {"text": row} if isinstance(row, str) else row
        if not isinstance(record, dict):
            raise ValueError(
                f"Row {number} of {file} is {json.dumps(row)[:40]}. "
                'Write each row as an object, such as {"text": "...", "label": "..."}.'
            )
        keys.update(record)
        if len(keys) > MAX_JSON_KEYS:
            raise ValueError(
                f"{file} has more than {MAX_JSON_KEYS:,} different keys by row {number:,}, and each key is a column. "
                'Give the rows the same keys, such as {"text": "...", "label": "..."}.'
            )
        cells += len(record)
        yield record
    check_padding(file, number, len(keys), cells)


def _documents(file: File) -> Iterator[Any]:
    """Parse line by line for as long as each line is a whole document, and then the rest in chunks of lines."""
    lines = file.lines()
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                document = DECODER.decode(line)
            except json.JSONDecodeError:
                yield from _spanning_lines(chain([line], lines), number, file)
            else:
                yield document


def _spanning_lines(lines: Iterator[str], first_line: int, file: File) -> Iterator[Any]:
    """Read on only while a document is incomplete, so that one bad line does not bring a huge file into memory."""
    text, at_end = "", False
    while not at_end:
        more = "".join(islice(lines, CHUNK_LINES + len(text) // 4))  # growing, so that little is parsed twice
        text, at_end, end = text + more, not more, 0
        while (gap := WHITESPACE.match(text, end)) and gap.end() < len(text):
            try:
                document, end = DECODER.raw_decode(text, gap.end())
            except json.JSONDecodeError as error:
                is_incomplete = error.pos == len(text) or error.msg.startswith("Unterminated string")
                if is_incomplete and not at_end:
                    break
                raise ValueError(
                    f"Line {first_line + error.lineno - 1} of {file} is not JSON "
                    f"({error.msg}, at character {error.colno}). Correct it."
                ) from None
            yield document
        text, first_line = text[end:], first_line + text.count("\n", 0, end)


def _rows_of(document: Any, file: File) -> Iterable[Any]:
    """The rows of a file that is one document."""
    try:
        annotated = annotation_formats.from_json(document)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
    if annotated is not None:
        return annotated
    if isinstance(document, list):
        return document
    return _unwrap(document, file) if isinstance(document, dict) and file.suffix == ".json" else [document]


def _unwrap(document: dict[str, Any], file: File) -> Iterable[Any]:
    """The rows of `{"data": [rows]}`, `{"column": [values]}`, `{"id": row}`, or any layout of pandas' `to_json`."""
    lists = {name: value for name, value in document.items() if isinstance(value, list)}
    tables = [name for name, value in lists.items() if value and isinstance(value[0], dict)]
    if isinstance(document.get("text"), str):  # a single row, which may have a list of spans
        return [document]
    if lists.keys() - {"index"} == {"columns", "data"} and all(
        isinstance(row, list) and len(row) == len(lists["columns"]) for row in lists["data"]
    ):
        return (dict(zip(map(str, lists["columns"]), row, strict=True)) for row in lists["data"])
    if len(tables) > 1:
        raise ValueError(f"{file} holds several tables: {', '.join(tables)}. Save each in a file of its own.")
    if len(lists) == len(document) > 1 and len(set(map(len, lists.values()))) == 1:
        return (dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True))
    if tables or len(lists) == len(document) == 1:
        return lists[(tables or list(lists))[0]]
    if not all(isinstance(value, dict) for value in document.values()):
        return [document]
    keys = dict.fromkeys(key for part in document.values() for key in part)
    if all(key.isdigit() for key in keys):  # {"column": {"0": value}}
        check_padding(file, len(keys), len(document), sum(map(len, document.values())))
        return ({name: column.get(key) for name, column in document.items()} for key in keys)
    if "id" in keys or list(document) == list(map(str, range(len(document)))):
        return document.values()
    return ({"id": key} | row for key, row in document.items())


def encode(block: Table, start: int) -> bytes:
    """A line for each row. For half of an emoji, "backslashreplace" gives JSON's own escape."""
    rows = (as_json({name: typed(cell) for name, cell in row.items()}) for row in block.rows())
    return "".join(f"{row}\n" for row in rows).encode(errors="backslashreplace")


def join_as_array(parts: Iterable[BinaryIO], stream: BinaryIO) -> None:
    stream.write(b"[")
    for index, line in enumerate(chain.from_iterable(parts)):
        stream.write((b",\n" if index else b"\n") + line.removesuffix(b"\n"))
    stream.write(b"\n]\n")
