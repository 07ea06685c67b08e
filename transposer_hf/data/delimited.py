"""Split text into rows of cells, whatever its separator."""

import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import dropwhile, islice
from typing import Any

from .grid import TOP, Row, filled, is_usual

DELIMITERS = "\t;,|"  # a tie goes to the first, since a file with semicolons often has decimal commas
SAMPLE_ROWS = 200
LINE = re.compile(r"[^\n]*\n|[^\n]+")


def split_cells(text: str, source: str) -> list[Row]:
    """Rows of cells. A single column of sentences stays whole, though sentences have commas."""
    csv.field_size_limit(2**31 - 1)
    samples = {delimiter: _sample(text, delimiter) for delimiter in DELIMITERS}
    delimiter = max(samples, key=lambda delimiter: _fit(samples[delimiter]))
    header = next(filter(_is_header, samples[delimiter][:TOP]), None)
    spaced = _is_spaced(header) if header else _is_spaced_table(text, delimiter, samples[delimiter])

    try:
        rows = _parse(text, source, delimiter=delimiter, skipinitialspace=spaced)
    except ValueError:
        # Some programs never quote between tabs, and some escape with a backslash. Even rows show that this is so.
        quoting: dict[str, Any] = {"quoting": csv.QUOTE_NONE} if delimiter == "\t" else {"escapechar": "\\"}
        with suppress(ValueError):
            rows = _parse(text, source, delimiter=delimiter, **quoting)
            if _evenness(rows) == 1:
                return rows
        raise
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


def _sample(text: str, delimiter: str, spaced: bool = False) -> list[Row]:
    """The first rows. They are whole rows, because a sample that ends inside a long quoted cell misleads."""
    lines = (line[0] for line in LINE.finditer(text))
    return list(islice(filter(filled, csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced)), SAMPLE_ROWS))


def _fit(rows: list[Row]) -> tuple[bool, float]:
    return any(map(_is_header, rows[:TOP])), _evenness(rows)


def _is_header(row: Row) -> bool:
    return len(row) > 1 and any(map(is_usual, row)) and all(len(cell.split()) <= 3 for cell in row)


def _is_spaced(row: Row) -> bool:
    """As in `text, label`."""
    return len(row) > 1 and all(cell.startswith(" ") for cell in row[1:])


def _is_spaced_table(text: str, delimiter: str, sample: list[Row]) -> bool:
    """Without a usual header, only even rows tell such a table from sentences."""
    return bool(sample) and _is_spaced(sample[0]) and _evenness(_sample(text, delimiter, spaced=True)) == 1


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


def _parse(text: str, source: str, **dialect: Any) -> list[Row]:
    # Without `strict`, one stray quote silently swallows the rows after it.
    reader = csv.reader((line[0] for line in LINE.finditer(text)), strict=True, **dialect)
    rows, line = [], 1
    try:
        for row in reader:
            rows.append(row)
            line = reader.line_num + 1
    except csv.Error:
        raise ValueError(
            f"Line {line} of {source} starts a cell with a quote that does not end it. "
            'Put the whole cell in double quotes, and write a quote inside it as "".'
        ) from None
    return rows
