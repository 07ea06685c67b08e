"""Prodigy's JSON Lines: each row has an `answer` that accepts, rejects or ignores its annotation."""

from typing import Any

from datasets import Dataset

from ...parsing import Choices, as_literal, is_blank

ANSWERS = {"accept", "reject", "ignore"}
LABEL_COLUMNS = ("spans", "accept", "label")


def label_columns(table: Dataset) -> dict[str, list[Any]]:
    """The annotations of the accepted rows, with None in the others. Empty for any other table."""
    if not (answers := _answers(table)):
        return {}
    columns = {}
    for name in (name for name in LABEL_COLUMNS if name in table.column_names):
        cells = table[name][:]
        if name == "label" and (question := _yes_or_no_class(table)):
            columns[name] = [{"accept": question, "reject": f"not {question}"}.get(answer) for answer in answers]
            continue
        if name != "label":
            cells = [[] if is_blank(cell) else as_literal(cell) for cell in cells]  # no key if nothing was marked
        if name == "accept":  # the chosen options
            cells = [Choices(cell if isinstance(cell, list) else [cell]) for cell in cells]
            cells = cells if max(map(len, cells)) > 1 else [cell or None for cell in cells]
        cells = [cell if answer == "accept" else None for cell, answer in zip(cells, answers, strict=True)]
        if any(not is_blank(cell) and cell != [] for cell in cells):
            columns[name] = cells
    return columns


def rejected_rows(table: Dataset) -> set[int]:
    """The rows that were rejected or ignored. Empty for any other table."""
    return {row for row, answer in enumerate(_answers(table)) if answer in ("reject", "ignore")}


def _answers(table: Dataset) -> list[str]:
    if "answer" not in table.column_names or set(LABEL_COLUMNS).isdisjoint(table.column_names):
        return []
    answers = ["" if is_blank(cell) else str(cell).strip().casefold() for cell in table["answer"][:]]
    known = sum(answer in ANSWERS for answer in answers)
    return answers if 2 * known > sum(map(bool, answers)) else []  # a row with any other answer has no label


def _yes_or_no_class(table: Dataset) -> str | None:
    """The class, if every row asks about the same one. A rejection is then a label too."""
    labels = {str(cell) for cell in table["label"][:] if not is_blank(cell)}
    return labels.pop() if len(labels) == 1 else None
