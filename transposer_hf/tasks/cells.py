"""Label cells as the names of classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ..data.parsing import as_literal, as_number

MAX_QUOTED_CHARACTERS = 80
# NumPy prints only the ends of an array of more than 1,000 items.
SHORTENED_ARRAY = re.compile(r"\[\s*(\S+\s+){3}\.\.\.(\s+\S+){3}\]")


def quoted(cell: Any) -> str:
    """The start of a cell, for a message."""
    text = str(cell)
    return f'"{text[:MAX_QUOTED_CHARACTERS]}{"..." * (len(text) > MAX_QUOTED_CHARACTERS)}"'


def as_text(cell: Any) -> str:
    """A cell as its user wrote it. A column with gaps turns 1 into 1.0 on its way through pandas."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def as_list(cell: Any) -> list[Any] | None:
    """The items of a list, also of one written as text. None for any other cell."""
    if isinstance(cell, str) and SHORTENED_ARRAY.fullmatch(cell):
        raise ValueError(f"The list {quoted(cell)} was shortened when it was saved. Save the data as JSON or Parquet.")
    value = as_literal(cell)
    return value if isinstance(value, list) else None


def class_name(cell: Any) -> str:
    """A cell as the name of one class. Text that reads as a flat list can be a name, such as the range `[0, 10]`."""
    value = as_list(cell) or as_literal(cell)
    parts = value if isinstance(value, list) and isinstance(cell, str) else [value]
    if any(isinstance(part, dict | list | tuple) for part in parts):
        raise ValueError(
            f"The label {quoted(cell)} is a list or an object, where the name of one class is expected. "
            "Give each row a name or a flat list of names, or choose another column with --label."
        )
    return as_text(cell)


def class_key(cell: Any) -> str:
    """Equal for all spellings of one class: `Spam`, `spam` and `spam `, or `1` and `1.0`."""
    text = unicodedata.normalize("NFC", as_text(cell).casefold())
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", " ".join(text.split()))


def find_classes(cells: Iterable[Any], names: Sequence[str] = ()) -> list[str]:
    """The declared names in their order, then every other class, sorted, in its commonest spelling."""
    found: dict[str, str] = {}
    for name, _ in Counter(map(class_name, cells)).most_common():
        found.setdefault(class_key(name), name)
    others = found.keys() - set(map(class_key, names))
    return [*names, *(found[key] for key in sorted(others, key=lambda key: (as_number(key) or 0, key)))]


def list_names(names: Sequence[str], limit: int) -> str:
    """The first `limit` names, for a message."""
    return ", ".join(names[:limit]) + ", ..." * (len(names) > limit)
