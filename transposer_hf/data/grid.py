"""Find the table in rows of cells: no title, no empty rows or columns, and a name for each column."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from .names import USUAL, plain, words
from .streams import Reread

Row = list[str]

TOP = 10  # a header is among this many filled rows
SAMPLE_ROWS = 10_000  # enough rows for every class to occur twice
SAMPLE_CHARACTERS = 1000  # of each cell in those rows
NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")


def filled(row: Row) -> int:
    """The number of cells that are not blank."""
    return sum(map(bool, map(str.strip, row)))


def is_filled(row: Row) -> bool:
    return any(map(str.strip, row))


def is_usual(cell: str) -> bool:
    """Whether the cell is a usual name for a column, such as `text` or `label`."""
    return bool(re.fullmatch(r"[\w\s-]{2,40}", cell)) and plain(cell) in USUAL


@dataclass(frozen=True)
class Grid:
    """The rows below a table's header, and the index of each column's cell in them."""

    indices: dict[str, int]
    rows: Iterable[Row]
    length: int

    def columns(self, rows: Sequence[Row]) -> dict[str, list[str]]:
        """The cells of some of the rows, under each name."""
        return {name: _column(rows, index) for name, index in self.indices.items()}


def find_table(grid: Iterable[Row], source: str, keep_blank_rows: bool = False) -> Grid:
    """Columns that have no name are `column_1`, `column_2` and so on. `grid` is iterated several times.

    `keep_blank_rows` keeps those between the header and the last filled row.
    """
    top = [[cell[:SAMPLE_CHARACTERS] for cell in row] for row in islice(filter(is_filled, grid), SAMPLE_ROWS)]
    if not top:
        return Grid({}, [], 0)
    if (position := _find_header(top)) is None:
        usual_width = Counter(map(len, filter(is_filled, grid))).most_common(1)[0][0]
        header_number, header = 0, [""] * max(usual_width, len(top[0]))
    else:
        filled_rows = ((number, row) for number, row in enumerate(grid, 1) if is_filled(row))
        header_number, header = next(islice(filled_rows, position, None))

    def numbered_rows() -> Iterator[tuple[int, Row]]:
        for number, row in islice(enumerate(grid, 1), header_number, None):
            # Joined exports repeat their header. In a table of one column, such a row is a text like any other.
            if (row != header or filled(row) <= 1) and (keep_blank_rows or is_filled(row)):
                yield number, row

    length, unused = 0, {index for index, title in enumerate(header) if not title.strip()}
    for count, (number, row) in enumerate(numbered_rows(), 1):
        if len(row) > len(header) and is_filled(row[len(header) :]):
            raise ValueError(
                f"Row {number} of {source} has {len(row)} cells, but the table has {len(header)} columns. "
                "Put double quotes around text that holds the separator, or name the extra column."
            )
        if is_filled(row):
            length = count
            if unused:
                unused.difference_update(index for index, cell in enumerate(row) if cell.strip())

    indices: dict[str, int] = {}
    for index, title in enumerate(header):
        if index not in unused:
            name = title.strip() or f"column_{len(indices) + 1}"
            while name in indices:
                name = f"{name}_{index + 1}"
            indices[name] = index
    return Grid(indices, Reread(lambda: (row for _, row in islice(numbered_rows(), length))), length)


def _find_header(rows: Sequence[Row]) -> int | None:
    """The header's index: the widest top row with a usual name, or else the first row below any title, if it fits."""
    named = []
    for position, row in enumerate(rows[:TOP]):
        recurring = _recurring(row, rows[position + 1 :])
        if any(is_usual(cell) and cell not in recurring for cell in row):
            named.append(position)
        if recurring:  # a value that recurs below is a class, so this row is data
            break

    first_wide = next((position for position, row in enumerate(rows[:TOP]) if filled(row) > 1), 0)
    named_wide = [position for position in named if position >= first_wide]
    if named_wide:
        return max(named_wide, key=lambda position: filled(rows[position]))
    if _reads_as_names(rows[first_wide], rows[first_wide + 1 :]):
        return first_wide
    # One name over several columns, as in a saved data frame with its index.
    above = first_wide - 1
    return above if above >= 0 and (above in named or not rows[above][0].strip()) else None


def _reads_as_names(row: Row, below: Sequence[Row]) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    if len(cells) > 1 and cells == [str(index) for index in range(len(cells))]:  # a data frame's default names
        return True
    if _recurring(row, below) or any(NUMBER.fullmatch(cell) for cell in cells):
        return False
    if any(cell.strip() and _holds_numbers_or_classes(_column(below, index)) for index, cell in enumerate(row)):
        return True
    if any(len(cell.split()) > 3 or len(cell) > 40 or cell.endswith((".", "!", "?", "。")) for cell in cells):
        return False
    return len(cells) > 1 or (cells[0].isascii() and " " not in cells[0]) or not USUAL.isdisjoint(words(cells[0]))


def _recurring(row: Row, below: Sequence[Row]) -> set[str]:
    """The cells of a row that recur lower in their column, as a class does and a column's name does not."""
    others = [other for other in below if other != row]
    return {
        cell
        for index, cell in enumerate(row)
        if cell.strip() and cell.strip().casefold() in (other.strip().casefold() for other in _column(others, index))
    }


def _holds_numbers_or_classes(cells: Row) -> bool:
    """Whether a column holds only numbers or only repeated values, so that any other cell above it is its name."""
    counts = Counter(cell for cell in cells if cell.strip())
    return bool(counts) and (all(map(NUMBER.fullmatch, counts)) or (len(counts) <= 100 and min(counts.values()) > 1))


def _column(rows: Sequence[Row], index: int) -> list[str]:
    return [row[index] if index < len(row) else "" for row in rows]
