"""Excel workbooks."""

import datetime
import errno
import io
import json
import logging
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile

import openpyxl
import pyarrow as pa
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import TIME_TYPES, get_time_format
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.datetime import to_excel
from openpyxl.utils.escape import unescape

from ..grid import Row, find_table
from .archive import unpacked_size
from .blocks import Blocks
from .file import File
from .limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES, MIB
from .table import Table
from .values import SheetCell, as_text, is_zero_padded, valid_unicode

logger = logging.getLogger(__name__)

Sheet = dict[int, dict[int, str]]  # the filled cells, by row and column

EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_CHARACTERS, EXCEL_DIGITS = 1_048_576, 16_384, 32_767, 15
# What XML cannot hold, and what Excel would take for its escape of such a character.
ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
OTHER_FORMATS = "Write .csv, .jsonl or .parquet instead."


class SheetTooLargeError(ValueError):
    def __init__(self, file: File) -> None:
        super().__init__(
            f"{file} has a sheet of more than {MAX_SHEET_CELLS:,} cells, counting empty ones up to the last that is "
            "filled or formatted. Delete the unused rows and columns, or save the table as CSV."
        )


class DamagedWorkbookError(ValueError):
    def __init__(self, file: File) -> None:
        super().__init__(f"{file} is damaged, locked or not an Excel workbook. Save it again as .xlsx or CSV.")


def read(file: File) -> Blocks:
    """The longest visible sheet. Its Arrow columns hold the text that a CSV export would."""
    with _open(file) as book:
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        sheets = {sheet.title: cells for sheet in visible if (cells := _filled_cells(sheet, file))}
    title = max(sheets, key=lambda title: len(sheets[title]), default="")
    if len(sheets) > 1:
        logger.warning('%s has %d sheets. Reading the longest, "%s".', file, len(sheets), title)
    grid = find_table(_to_grid(sheets.get(title, {}), file), str(file), keep_blank_rows=file.verbatim)
    columns = grid.columns(list(grid.rows))
    arrow = pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})
    if not file.verbatim:
        return Blocks.from_table(Table(arrow))
    rows = zip(*columns.values(), strict=True)
    records = [{name: cell or None for name, cell in zip(columns, row, strict=True)} for row in rows]
    return Blocks.from_table(Table(arrow, records))


@contextmanager
def _open(file: File) -> Iterator[Any]:
    """The workbook, which openpyxl parses as it is read, so that damage can show at any point inside the block."""
    with file.path.open("rb") as stream:
        try:
            archive = ZipFile(stream)
        except BadZipFile, NotImplementedError, ValueError, OSError:
            raise DamagedWorkbookError(file) from None
        if unpacked_size(file, archive) > MAX_WORKBOOK_BYTES:
            raise ValueError(f"{file} unpacks to more than {MAX_WORKBOOK_BYTES // MIB:,} MB. Save its table as CSV.")
        try:
            yield openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        except SheetTooLargeError, MemoryError:
            raise
        except Exception as error:  # openpyxl has no error of its own, and lets through a dozen kinds
            raise DamagedWorkbookError(file) from error


def _filled_cells(sheet: Any, file: File) -> Sheet:
    sheet.reset_dimensions()  # some programs record a wrong size
    rows: Sheet = {}
    visited = 0
    for number, row in enumerate(sheet.rows):
        visited += len(row) or 1
        if visited > MAX_SHEET_CELLS:
            raise SheetTooLargeError(file)
        cells = {cell.column: _cell_text(cell) for cell in row if cell is not EMPTY_CELL and cell.value is not None}
        if cells:
            rows[number] = cells
    return rows


def _to_grid(sheet: Sheet, file: File) -> list[Row]:
    """Every row up to the last filled one, with only the columns that have a filled cell."""
    columns = sorted(set().union(*sheet.values()))
    height = max(sheet, default=-1) + 1
    if height * len(columns) > MAX_SHEET_CELLS:
        raise SheetTooLargeError(file)
    return [[sheet[row].get(column, "") for column in columns] if row in sheet else [] for row in range(height)]


def _cell_text(cell: Any) -> str:
    value, number_format = cell.value, cell.number_format
    if isinstance(value, str) and cell.data_type != "e":
        return valid_unicode(unescape(value))
    if isinstance(value, bool):
        text = SheetCell(str(value).upper())
    elif isinstance(value, int) and value >= 0 and is_zero_padded(number_format):
        text = SheetCell(_pad_with_zeros(value, number_format.replace("\\", "")))
    else:
        text = SheetCell(str(value).removesuffix(" 00:00:00"))
    text.value, text.number_format = value, number_format
    return text


def _pad_with_zeros(number: int, pattern: str) -> str:
    """501 is `00501` in the pattern `00000`, and `005-01` in `000-00`."""
    places = pattern.count("0")
    digits = str(number).zfill(places)
    return digits[:-places] + pattern.replace("0", "{}").format(*digits[-places:])


def check_replaceable(path: Path) -> None:
    """Refuse to replace a workbook of several sheets. Copying them with openpyxl would lose charts and saved values."""
    try:
        with _open(File(path)) as book:
            titles = book.sheetnames
    except DamagedWorkbookError:
        return
    if len(titles) > 1:
        raise FileExistsError(
            f"{path} has {len(titles)} sheets ({', '.join(titles)}), and overwriting it would leave only one. "
            "Choose another --out."
        )


def check_fits(path: Path, blocks: Blocks) -> None:
    """Refuse a table that does not fit a sheet."""
    if len(blocks) >= EXCEL_ROWS or len(blocks.schema) > EXCEL_COLUMNS:
        raise ValueError(
            f"{path} would have {len(blocks) + 1:,} rows and {len(blocks.schema):,} columns, and a sheet "
            f"holds {EXCEL_ROWS:,} and {EXCEL_COLUMNS:,}. {OTHER_FORMATS}"
        )
    for number, row in enumerate((row for block in blocks for row in block.rows()), 1):
        for value in row.values():
            if isinstance(value, str | list | dict):
                _escaped_text(value, number)


def encode(block: Table, start: int) -> bytes:
    """A line of JSON for each row, with the `_cell_fields` of its cells."""
    rows = enumerate(block.cells(header=start == 0), start and start + 1)
    return "".join(json.dumps([_cell_fields(value, number) for value in row]) + "\n" for number, row in rows).encode()


def join(parts: Iterable[BinaryIO], stream: BinaryIO) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    saved = io.BytesIO()  # openpyxl leaves its zip file open after a failed write
    try:
        for number, line in enumerate((line for part in parts for line in part), 1):
            if number > EXCEL_ROWS:  # passages can outnumber the rows that `check_fits` counted
                raise ValueError(f"The result has more than the {EXCEL_ROWS:,} rows of a sheet. {OTHER_FORMATS}")
            sheet.append([_to_cell(sheet, *fields) for fields in json.loads(line)])
        book.save(saved)
    except BaseException as error:
        with suppress(Exception):  # else the sheet's open XML stream prints a traceback when it is collected
            sheet.close()
        # The sheet is written to a temporary file by lxml, if it is installed, which says "IO_ENOSPC" for ENOSPC.
        if str(error).startswith("IO_E") and (code := getattr(errno, str(error).removeprefix("IO_"), None)):
            raise OSError(code, str(error)) from error
        raise
    stream.write(saved.getbuffer())


def _to_cell(sheet: Any, content: Any, data_type: str, number_format: str | None) -> Any:
    cell = WriteOnlyCell(sheet, content)
    cell.data_type = data_type
    if number_format:
        cell.number_format = number_format
    return cell


def _cell_fields(value: Any, number: int) -> tuple[Any, str, str | None]:
    """The content, data type and number format of a cell. It is text unless Excel can hold the value exactly."""
    if isinstance(value, SheetCell):
        value, number_format = value.value, value.number_format
    elif _fits_exactly(value):
        number_format = get_time_format(type(value)) if isinstance(value, TIME_TYPES) else None
    else:
        text = _escaped_text(value, number)
        return text or None, "s" if text else "n", None  # never a formula
    if isinstance(value, bool | str):  # a sheet's error, such as #N/A, is a string
        return value, "b" if isinstance(value, bool) else "e", number_format
    # Given a number and not its text, openpyxl would write only 16 of its 17 digits.
    return str(to_excel(value) if isinstance(value, TIME_TYPES) else value), "n", number_format


def _fits_exactly(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int | Decimal):  # a long id would lose its last digits
        return len(Decimal(value).as_tuple().digits) <= EXCEL_DIGITS
    if isinstance(value, datetime.date | datetime.time):  # Excel has milliseconds since 1900, in no time zone
        is_finer = getattr(value, "microsecond", 0) % 1000 or getattr(value, "nanosecond", 0)
        return not is_finer and getattr(value, "year", 1900) >= 1900 and getattr(value, "tzinfo", None) is None
    return False


def _escaped_text(value: Any, number: int) -> str:
    text = ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", valid_unicode(as_text(value)))
    length = len(text.encode("utf-16-le")) // 2  # Excel counts an emoji as two characters
    if length > EXCEL_CHARACTERS:
        raise ValueError(
            f"Row {number} has a cell of {length:,} characters, and Excel holds {EXCEL_CHARACTERS:,}. {OTHER_FORMATS}"
        )
    return text
