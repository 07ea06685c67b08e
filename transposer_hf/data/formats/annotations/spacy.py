"""spaCy's training examples."""

from typing import Any


def read_pairs(document: Any) -> list[dict[str, Any]] | None:
    """The rows of `[[text, {"entities": ...}], ...]`, or the same with `cats`. None for another shape."""
    rows = []
    for pair in document if isinstance(document, list) else ():
        match pair:
            case [str(text), dict(annotations)]:
                rows.append(annotations | {"text": text})
            case _:
                return None
    return rows or None
