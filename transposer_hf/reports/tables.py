"""Tables for a terminal and for Markdown. The first row is the header, and all columns but the first align right."""

import re
from collections.abc import Sequence

from ..terminal import one_line

Rows = Sequence[Sequence[str]]


def escape(text: str) -> str:
    """Text that Markdown shows as typed: never as a link, an image, HTML, mathematics or a table's border."""
    return re.sub(r"[\\`*_\[\]<>|#&~$@]|:(?=//)|(?<=www)\.", r"\\\g<0>", one_line(text))


def text_table(rows: Rows) -> str:
    rows = [[one_line(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths, strict=True)]) for name, *cells in rows
    )


def markdown_table(rows: Rows) -> str:
    """Every cell is escaped."""
    header, *body = ([escape(cell) for cell in row] for row in rows)
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s" if seconds < 600 else f"{seconds / 60:.0f} min"


def parameters(count: int) -> str:
    return f"{count / 1e6:.1f} M" if count >= 100_000 else f"{count:,}"
