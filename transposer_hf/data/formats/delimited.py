"""CSV and its relatives: rows of cells between commas, semicolons, tabs or pipes."""

import csv
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..grid import NUMBER, TOP, Row, filled, is_usual, to_columns
from . import formulas
from .file import File
from .limits import check_padding
from .table import Table, header_and_rows
from .values import as_text

DELIMITERS = "\t;,|"  # a tie goes to the first, since a file with semicolons often has decimal commas
SAMPLE_ROWS = 200


def read(file: File) -> Table:
    lines = list(file.lines())
    if lines and lines[0].startswith("```") and lines[-1].strip() == "```":  # copied with its Markdown fence
        lines[0] = lines[-1] = "\n"
    rows = list(map(formulas.unescape, _split_cells(lines, str(file))))
    check_padding(file, len(rows), max(map(len, rows[:SAMPLE_ROWS]), default=0), sum(map(len, rows)))
    return Table(pa.table(to_columns(rows, str(file), keep_blank_rows=file.verbatim)))


def write(path: Path, batches: Iterable[Table], delimiter: str) -> None:
    rows = (formulas.escape(list(map(as_text, row))) for row in header_and_rows(batches))
    with path.open("w", encoding="utf-8", errors="replace", newline="") as stream:
        csv.writer(stream, delimiter=delimiter).writerows(rows)


def _split_cells(lines: list[str], source: str) -> list[Row]:
    """Rows of cells. A single column of sentences stays whole, though sentences have commas."""
    csv.field_size_limit(2**31 - 1)
    samples = {delimiter: _sample(lines, delimiter) for delimiter in DELIMITERS}
    delimiter = max(samples, key=lambda delimiter: _fit(samples[delimiter]))
    header = next(filter(_is_header, samples[delimiter][:TOP]), None)
    spaced = _is_spaced(header) if header else _is_spaced_table(lines, delimiter, samples[delimiter])

    try:
        rows = _parse(lines, source, delimiter, skipinitialspace=spaced)
    except ValueError:
        # Some programs escape a quote with a backslash, some never quote, and some quote with apostrophes.
        if other_rows := (
            (delimiter != "\t" and _parse_if_even(lines, delimiter, escapechar="\\"))
            or _parse_unquoted(lines, delimiter)
            or _parse_single_quoted(lines, delimiter)
        ):
            return other_rows
        raise
    if (_evenness(rows) < 1 or _is_single_quoted(rows)) and (other_rows := _parse_single_quoted(lines, delimiter)):
        return other_rows
    if header is not None or (_evenness(rows) >= 0.8 and not _is_one_name(samples[delimiter][0])):
        return rows
    return [[(delimiter + " " * spaced).join(row)] for row in rows]


def holds_table(lines: list[str]) -> bool:
    """Whether a plain text file is a table after all, as a spreadsheet's "Unicode text" export is."""
    for line in lines[:TOP]:
        for delimiter in DELIMITERS:
            cells = [cell.strip('"') for cell in line.split(delimiter)]
            if _is_header(cells) and (delimiter == "\t" or sum(map(is_usual, cells)) > 1):
                return True
    return len(lines) > 1 and all("\t" in line.strip() for line in lines)


def _sample(lines: list[str], delimiter: str, spaced: bool = False) -> list[Row]:
    """The first rows. A sample of lines could end inside a long quoted cell, and suggest the wrong separator."""
    return list(islice(filter(filled, csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced)), SAMPLE_ROWS))


def _fit(rows: list[Row]) -> tuple[bool, float]:
    return any(map(_is_header, rows[:TOP])), _evenness(rows)


def _is_header(row: Row) -> bool:
    return len(row) > 1 and any(map(is_usual, row)) and all(len(cell.split()) <= 3 for cell in row)


def _is_spaced(row: Row) -> bool:
    """Whether a space follows each separator, as in `text, label`."""
    return len(row) > 1 and all(cell.startswith(" ") for cell in row[1:])


def _is_spaced_table(lines: list[str], delimiter: str, sample: list[Row]) -> bool:
    """Without a usual header, only equal numbers of cells tell such a table from sentences with commas."""
    return bool(sample) and _is_spaced(sample[0]) and _evenness(_sample(lines, delimiter, spaced=True)) == 1


def _is_one_name(row: Row) -> bool:
    return len(row) == 1 and is_usual(row[0])


def _evenness(rows: list[Row]) -> float:
    """The share of rows, below any title, that have the most common number of cells; 0 if that number is one."""
    widths = [len(row) for row in rows if filled(row)]
    counts = Counter(dropwhile(lambda width: width == 1, widths))
    if not counts:
        return 0
    width, count = counts.most_common(1)[0]
    title = len(widths) - counts.total()
    return count / counts.total() if width > 1 and title < min(TOP, count / 2) else 0


def _parse(lines: list[str], source: str, delimiter: str, **dialect: Any) -> list[Row]:
    """Parse by the CSV standard, and refuse a stray quote, which would silently swallow the rows after it."""
    reader = csv.reader(lines, delimiter=delimiter, strict=True, **dialect)
    rows: list[Row] = []
    multiline: list[slice] = []
    start = 0
    try:
        for row in reader:
            if reader.line_num > start + 1:
                multiline.append(slice(start, reader.line_num))
            rows.append(row)
            start = reader.line_num
    except csv.Error:
        raise _stray_quote(start + 1, source) from None

    # A second stray quote closes the first, and the rows between them parse as one cell with line breaks.
    shape = _Shape(rows[:SAMPLE_ROWS])
    for part in multiline:
        split = [_split_unquoted(line, delimiter) for line in lines[part] if line.strip()]
        if len(split) > 1 and shape.fits(split, trust_width=delimiter == "\t" and len(split) > 2):
            raise _stray_quote(part.start + 1, source)
    return rows


def _parse_if_even(lines: list[str], delimiter: str, **dialect: Any) -> list[Row] | None:
    """The rows in another dialect, if they then all have the same number of cells."""
    with suppress(ValueError):
        rows = _parse(lines, "", delimiter, **dialect)
        if _evenness(rows) == 1:
            return rows
    return None


def _is_single_quoted(rows: list[Row]) -> bool:
    """Whether apostrophes enclose every cell of the first row."""
    return all(cell.startswith("'") and cell.endswith("'") for cell in next(filter(filled, rows), []))


def _parse_single_quoted(lines: list[str], delimiter: str) -> list[Row] | None:
    starts_a_cell = any(line.startswith("'") or f"{delimiter}'" in line for line in lines)
    return _parse_if_even(lines, delimiter, quotechar="'") if starts_a_cell else None


def _parse_unquoted(lines: list[str], delimiter: str) -> list[Row] | None:
    """A row for each line, with quotes as ordinary characters, if every line then fits the table."""
    rows = [_split_unquoted(line, delimiter) for line in lines]
    if _evenness(rows) < 1:
        return None
    if delimiter == "\t":
        return rows
    # Text has commas, so a line from a quoted cell can have the right number of cells by chance.
    with_quotes = [row for row in rows if any(cell.startswith('"') for cell in row)]
    is_quoted = any(cell.startswith('"') and cell.endswith('"') for row in with_quotes for cell in row)
    others = list(islice((row for row in rows if not any('"' in cell for cell in row)), SAMPLE_ROWS))
    return rows if not is_quoted and _Shape(others).fits(with_quotes, trust_width=delimiter != ",") else None


def _split_unquoted(line: str, delimiter: str) -> Row:
    return line.rstrip("\r\n").split(delimiter)


class _Shape:
    """What a table's rows look like: their number of cells, and the values in each column."""

    def __init__(self, sample: list[Row]) -> None:
        self.width = max(map(len, sample), default=0)
        full = [row for row in sample if len(row) == self.width]
        self.values = [{self._key(cell) for cell in column} - {""} for column in zip(*full, strict=True)]

    def fits(self, rows: list[Row], trust_width: bool) -> bool:
        """Whether each row has the table's width and, unless that is enough, a known class or a number in a column."""
        if self.width < 2 or any(len(row) != self.width for row in rows):
            return False
        return trust_width or any(
            all(self._key(row[index]) in values for row in rows) for index, values in enumerate(self.values)
        )

    @staticmethod
    def _key(cell: str) -> str:
        return "0" if NUMBER.fullmatch(cell) else cell


def _stray_quote(line: int, source: str) -> ValueError:
    return ValueError(
        f"Line {line} of {source} starts a cell with a quote that does not end it. "
        'Put the whole cell in double quotes, and write a quote inside it as "".'
    )
