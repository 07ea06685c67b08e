"""Write batches of rows to a file, which appears whole or not at all."""

import csv
import json
import math
import os
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl.cell import WriteOnlyCell

from .grid import NUMBER

Batches = Iterable[dict[str, list[Any]]]

EXCEL_ROWS = 1_048_576
EXCEL_CHARACTERS = 32_767
FORMULA = re.compile(r"\s*[-+=@].", re.DOTALL)
# What XML cannot hold, and what Excel would take for its escape of such a character.
EXCEL_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def check_writable(path: Path) -> None:
    """Refuse a path that `write` could not write, before any work is spent on its rows."""
    if path.suffix.lower() not in WRITERS:
        raise ValueError(f"{path} does not end in the name of a known format. End it in one of {', '.join(WRITERS)}.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise PermissionError(f"Cannot write {path}: {folder} is not a folder that you may write to. Choose another.")


def write(path: Path, batches: Batches) -> None:
    """Write batches with the same columns, one at a time, in the format that the extension names."""
    check_writable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        WRITERS[path.suffix.lower()](draft, batches)
        draft.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(f"Could not write {path}: {os.strerror(error.errno)}. Correct that or choose another.") from error
    finally:
        draft.unlink(missing_ok=True)


def _write_delimited(path: Path, batches: Batches, delimiter: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(map(_defuse, row) for row in _flat_rows(batches))


def _defuse(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell


def _write_excel(path: Path, batches: Batches) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    try:
        for number, row in enumerate(_flat_rows(batches)):
            if number >= EXCEL_ROWS:
                raise ValueError(f"An Excel sheet holds {EXCEL_ROWS:,} rows, and there are more. Write .csv instead.")
            sheet.append([_excel_cell(sheet, value, number) for value in row])
    finally:
        book.save(path)  # also after an error, as only this removes the sheet's own temporary file


def _excel_cell(sheet: Any, value: Any, number: int) -> Any:
    if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**15):
        return value  # Excel keeps 15 digits, so a longer id is text
    text = EXCEL_ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
    if len(text) > EXCEL_CHARACTERS:
        raise ValueError(
            f"Row {number} has a cell of {len(text):,} characters, and Excel holds {EXCEL_CHARACTERS:,}. "
            "Write .csv, .jsonl or .parquet instead."
        )
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # never a formula
    return cell


def _flat_rows(batches: Batches) -> Iterator[list[Any]]:
    """The header and then each row, with lists and objects as JSON."""
    names: list[str] = []
    for batch in batches:
        if not names:
            names = list(batch)
            yield names
        for row in zip(*(batch[name] for name in names), strict=True):
            yield [_to_json(cell) if isinstance(cell, list | tuple | dict) else _finite(cell) for cell in row]


def _write_json_lines(path: Path, batches: Batches) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(f"{record}\n" for record in _json_records(batches))


def _write_json(path: Path, batches: Batches) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("[")
        file.writelines(f"{',' if index else ''}\n{record}" for index, record in enumerate(_json_records(batches)))
        file.write("\n]\n")


def _json_records(batches: Batches) -> Iterator[str]:
    for batch in batches:
        for row in zip(*batch.values(), strict=True):
            yield _to_json(dict(zip(batch, row, strict=True)))


def _to_json(value: Any) -> str:
    return json.dumps(_finite(value), ensure_ascii=False, default=str)


def _finite(value: Any) -> Any:
    """JSON and Excel have no NaN or infinity."""
    if isinstance(value, dict):
        return {name: _finite(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _write_parquet(path: Path, batches: Batches) -> None:
    # Parquet needs its types first, and a column that starts empty shows its type late, so batches wait on disk.
    schema, count = pa.schema([]), 0
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        for batch in batches:
            table = pa.table(batch)
            schema = pa.unify_schemas([schema, table.schema], promote_options="permissive")
            pickle.dump(table, spool)
            count += 1
        spool.seek(0)
        with pq.ParquetWriter(path, schema) as writer:
            for _ in range(count):
                writer.write_table(pickle.load(spool).select(schema.names).cast(schema))


WRITERS: dict[str, Callable[[Path, Batches], None]] = {
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".jsonl": _write_json_lines,
    ".json": _write_json,
    ".parquet": _write_parquet,
    ".xlsx": _write_excel,
}
