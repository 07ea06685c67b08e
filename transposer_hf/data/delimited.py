"""Split text into rows of cells, whatever its separator."""

import csv
import io
from collections import Counter
from itertools import dropwhile
from typing import Any

import clevercsv

from .grid import TOP, filled, is_usual

SAMPLE = 30_000  # characters


def split_cells(text: str, source: str) -> list[list[str]]:
    """Rows of cells. A single column of sentences stays whole, though sentences have commas."""
    sniffed = clevercsv.Sniffer().sniff(text[:SAMPLE], delimiters=",;\t|")
    delimiter = (sniffed and sniffed.delimiter) or ","
    try:
        rows = _parse(text, source, delimiter=delimiter)
    except ValueError:
        # Some exports escape quotes with a backslash or do not quote at all. Even rows show that this is one of them.
        if not sniffed or not sniffed.delimiter:
            raise
        rows = _parse(text, source, dialect=sniffed.to_csv_dialect())
        if len({len(row) for row in rows if row}) > 1:
            raise
    return rows if _is_table(rows) else [[delimiter.join(row)] for row in rows]


def holds_table(lines: list[str]) -> bool:
    """Whether a plain text file is a table after all, as a spreadsheet's "Unicode text" export is."""
    headed = any(
        all(len(cell.split()) <= 3 for cell in cells) and sum(map(is_usual, cells)) >= (1 if delimiter == "\t" else 2)
        for line in lines[:TOP]
        for delimiter in ",;\t|"
        if len(cells := line.split(delimiter)) > 1
    )
    return headed or (len(lines) > 1 and all("\t" in line.strip() for line in lines))


def _parse(text: str, source: str, **dialect: Any) -> list[list[str]]:
    csv.field_size_limit(2**31 - 1)
    # Without `strict`, one stray quote silently swallows the rows after it.
    reader = csv.reader(io.StringIO(text, newline=None), strict=True, **dialect)
    rows, line = [], 1
    try:
        for row in reader:
            rows.append(row)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Line {line} of {source} has a stray quote ({error}). "
            'Put the whole cell in double quotes, and write a quote inside it as "".'
        ) from None
    return rows


def _is_table(rows: list[list[str]]) -> bool:
    rows = [row for row in rows if filled(row)]
    if any(len(row) > 1 and any(is_usual(cell) for cell in row) for row in rows[:TOP]):
        return True
    if any(len(row) == 1 and is_usual(row[0]) for row in rows[:1]):
        return False
    widths = Counter(dropwhile(lambda width: width == 1, map(len, rows)))
    if not widths:
        return False
    width, count = widths.most_common(1)[0]
    return width > 1 and count >= 0.8 * widths.total() and len(rows) - widths.total() <= min(TOP, count)
