"""Label Studio's exports: full JSON, which nests texts and results, and the flat JSON-MIN and CSV."""

from typing import Any

from datasets import Dataset

from ...parsing import Choices, as_literal, is_blank

ANNOTATION_COLUMNS = ("annotations", "completions")  # the second is from before version 1.0


def text_fields(table: Dataset) -> list[str]:
    """The keys of `data`, where a full export keeps each task's texts. Empty for any other table."""
    names = set(table.column_names)
    is_export = names <= {"id", "data", "meta", "predictions"} or not names.isdisjoint(ANNOTATION_COLUMNS)
    if "data" not in names or not is_export:
        return []
    tasks = map(as_literal, table["data"][:1000])
    return list(dict.fromkeys(key for task in tasks if isinstance(task, dict) for key in task))


def field_cells(data: list[Any], name: str) -> list[Any]:
    return [task.get(name) if isinstance(task, dict) else None for task in map(as_literal, data)]


def label_columns(table: Dataset) -> dict[str, list[Any]]:
    """A column for each control of a full export, under the control's name. Empty for any other table."""
    column = next((name for name in ANNOTATION_COLUMNS if name in table.column_names), None)
    if column is None or not text_fields(table):
        return {}
    tasks = [_results(cell) for cell in table[column][:]]
    controls = dict.fromkeys(name for task in tasks for name in task or ())
    return {name: _to_labels([task if task is None else task.get(name, []) for task in tasks]) for name in controls}


def flat_labels(table: Dataset, cells: list[Any]) -> list[Any]:
    """Unwrap a label column of a flat export. The cells of any other table come back as they are."""
    values = [as_literal(cell) for cell in cells]
    if any(isinstance(value, dict) and value.keys() == {"choices"} for value in values):
        # One choice is written as its name, and several as {"choices": [...]}.
        chosen: list[Any] = [value.get("choices") if isinstance(value, dict) else value for value in values]
        return [None if is_blank(x) else Choices(x if isinstance(x, list) else [x]) for x in chosen]
    if "annotation_id" in table.column_names and any(_is_results(value) and value for value in values):
        # An annotation without spans has an empty cell, as has a task that nobody annotated.
        empty: list[Any] = [None if is_blank(number) else [] for number in table["annotation_id"][:]]
        rows = [blank if is_blank(value) else value for value, blank in zip(values, empty, strict=True)]
        if all(row is None or _is_results(row) for row in rows):
            return _to_labels(rows)
    return cells


def _is_results(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _results(cell: Any) -> dict[str, list[dict[str, Any]]] | None:
    """Each control's values in a task's ground truth, or else in its last annotation. None if it has neither."""
    annotations = as_literal(cell)
    done = [item for item in annotations if not item.get("was_cancelled")] if _is_results(annotations) else []
    if not done:
        return None
    annotation = next((item for item in done if item.get("ground_truth")), done[-1])
    controls: dict[str, list[dict[str, Any]]] = {}
    for result in annotation["result"] if _is_results(annotation.get("result")) else ():
        value = result.get("value")  # a relation between spans has none
        keys = {key for key in value if value[key] is not None} if isinstance(value, dict) else set()
        # A choice or a number with offsets describes one span, and not the text.
        if kinds := keys & ({"labels"} if "start" in keys else {"labels", "choices", "taxonomy", "rating", "number"}):
            controls.setdefault(result.get("from_name") or min(kinds), []).append(value)
    return controls


def _to_labels(rows: list[list[dict[str, Any]] | None]) -> list[Any]:
    """One control's values, row by row, as lists of spans, as numbers or as choices."""
    keys = {key for row in rows for value in row or () for key in value if value[key] is not None}
    if numeric := keys & {"rating", "number"}:
        return [row[0].get(min(numeric)) if row else None for row in rows]
    if keys.isdisjoint({"choices", "taxonomy"}):
        return list(rows)
    choices = [None if row is None else Choices(name for value in row for name in _chosen(value)) for row in rows]
    is_multiple = any(len(row or ()) > 1 for row in choices)
    return choices if is_multiple else [row or None for row in choices]


def _chosen(value: dict[str, Any]) -> list[str]:
    return value.get("choices") or [" > ".join(path) for path in value.get("taxonomy") or ()]
