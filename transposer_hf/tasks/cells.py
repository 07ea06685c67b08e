"""The cells of a table, which hold whatever someone typed, as names, numbers and lists."""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}((,\d{3})+(\.\d+)?|(\.\d{3})+(,\d+|\.\d{3}))")


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def as_number(cell: Any) -> float | None:
    """A finite number, written with a decimal point or comma."""
    text = str(cell).strip().replace(",", ".")
    return float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", text) else None


def check_numbers(cells: Sequence[Any]) -> None:
    """Refuse a column of numbers in which a comma or a point may group thousands."""
    texts = {str(cell).strip() for cell in cells}
    grouped = {text for text in texts if GROUPED.fullmatch(text)}
    if not grouped or any(as_number(text) is None for text in texts - grouped):
        return
    has_decimal_comma = any("," in text for text in texts - grouped)  # such as 0,5, which settles 1,200 too
    if unclear := [text for text in grouped if as_number(text) is None or not has_decimal_comma]:
        raise ValueError(
            f'The label "{min(unclear)}" may have a thousands separator. Write numbers without one and with a '
            "decimal point, or pass --task classification if they are classes."
        )


def as_literal(cell: Any) -> Any:
    """The list or dictionary that a CSV file holds as text, or else the cell itself."""
    if isinstance(cell, str) and cell.strip().startswith(("[", "{")):
        try:
            value = ast.literal_eval(cell.strip())
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return cell
        return value if isinstance(value, list | dict) else cell
    return cell


def spelling(cell: Any) -> str:
    """A class as its user wrote it. A column with gaps turns 1 into 1.0 on its way through pandas."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def class_key(cell: Any) -> str:
    """Equal for all spellings of one class: `Spam`, `spam` and `spam `, or `1` and `1.0`."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", " ".join(spelling(cell).casefold().split()))


def find_classes(cells: Iterable[Any], names: Sequence[str] = ()) -> list[str]:
    """The declared names in their order, then every other class, sorted, in its commonest spelling."""
    found: dict[str, str] = {}
    for name, _ in Counter(map(spelling, cells)).most_common():
        found.setdefault(class_key(name), name)
    others = found.keys() - set(map(class_key, names))
    return [*names, *(found[key] for key in sorted(others, key=lambda key: (as_number(key) or 0, key)))]


def first_classes(names: Sequence[str], most: int) -> str:
    """For a message."""
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)
