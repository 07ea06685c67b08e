"""spaCy's training examples."""

from typing import Any

from ...parsing import Choices, as_literal, as_number, is_blank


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


def cats_labels(cells: list[Any]) -> list[Any]:
    """Read objects such as `{"GOOD": 1.0, "BAD": 0.0}` as the classes that score at least a half.

    The cells of any other column come back as they are.
    """
    rows: list[dict[str, float]] = []
    for cell in cells:
        if not isinstance(cats := {} if is_blank(cell) else as_literal(cell), dict):
            return cells
        rows.append({})
        for name, value in cats.items():
            if value is not None:
                score = float(value) if isinstance(value, bool) else as_number(value)
                if score is None or not 0 <= score <= 1:
                    return cells
                rows[-1][name] = score
    chosen = [Choices(name for name, score in row.items() if score >= 0.5) if row else None for row in rows]
    if len(names := set[str]().union(*rows)) == 1:  # one class stands for a yes or no
        return [None if row is None else row or Choices(f"not {name}" for name in names) for row in chosen]
    return list(chosen)
