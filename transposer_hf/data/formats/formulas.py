"""Keep a spreadsheet from running the text of a CSV file as formulas.

Writing puts an apostrophe before such a cell, and reading takes it away. Spans in the same row move with their text, so
their offsets fit both the file, as any program reads it, and the table that this package reads from it.
"""

import json
import re
from collections.abc import Callable

from ..grid import NUMBER, Row

FORMULA = re.compile(r"'*\s*[-+=@].", re.DOTALL)  # also after apostrophes, so that the text's own are kept


def escape(row: Row) -> Row:
    return _rewrite(row, lambda cell: f"'{cell}" if _is_formula(cell) else cell)


def unescape(row: Row) -> Row:
    if "\n'" not in "\n".join(["", *row]):  # a quick test that no cell starts with an apostrophe
        return row
    return _rewrite(row, lambda cell: cell[1:] if cell.startswith("'") and _is_formula(cell) else cell)


def _is_formula(cell: str) -> bool:
    return bool(FORMULA.match(cell)) and not NUMBER.fullmatch(cell.lstrip("'"))


def _rewrite(row: Row, change: Callable[[str], str]) -> Row:
    changed = list(map(change, row))
    if changed == row:
        return row
    edits = [(old, new) for old, new in zip(row, changed, strict=True) if old != new]
    return [_move_spans(cell, edits) if cell.startswith('[{"') else cell for cell in changed]


def _move_spans(cell: str, edits: list[tuple[str, str]]) -> str:
    """If the cell is a JSON list of spans that quote one of the old texts, move them to fit the new text."""
    for old, new in edits:
        try:
            spans = json.loads(cell)
            fits = all(old[span["start"] : span["end"]] == span["text"] for span in spans)
            shift = len(new) - len(old)
            moved = [span | {"start": span["start"] + shift, "end": span["end"] + shift} for span in spans]
        except ValueError, KeyError, TypeError, RecursionError:
            return cell
        if fits and all(span["start"] >= 0 for span in moved):
            return json.dumps(moved, ensure_ascii=False)
    return cell
