"""A table's cells as the texts and labels that a task takes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from datasets import ClassLabel, Dataset

from ..data import Columns
from .cells import as_number, is_blank
from .token_classification import as_words

Inputs: TypeAlias = tuple[Any, str | None]  # a row's text, and its pair if there is such a column


def read_texts(batch: Mapping[str, list[Any]], names: Sequence[str], *, words: bool = False) -> list[Any]:
    """Each row's filled cells of these columns, joined: a string, or with `words` a list. Empty if there are none."""
    rows = [
        [cell for cell in cells if not is_blank(cell)] for cells in zip(*map(batch.__getitem__, names), strict=True)
    ]
    if words:
        return [[word for cell in cells for word in as_words(cell)] for cells in rows]
    return ["\n".join(" ".join(as_words(c)) if isinstance(c, list) else str(c) for c in cells) for cells in rows]


def read_inputs(table: Dataset | Mapping[str, list[Any]], columns: Columns, *, words: bool = False) -> list[Inputs]:
    batch = {name: table[name][:] for name in columns.inputs}
    texts = read_texts(batch, columns.text, words=words)
    pairs = read_texts(batch, [columns.pair]) if columns.pair else [None] * len(texts)
    return list(zip(texts, pairs, strict=True))


def class_names(table: Dataset, column: str) -> list[str]:
    feature = table.features[column]
    feature = getattr(feature, "feature", feature)  # a list's items
    return feature.names if isinstance(feature, ClassLabel) else []


def read_labels(table: Dataset, column: str, split: str) -> list[Any]:
    """The label cells with class numbers as names, and None for a row without a label."""
    if column not in table.column_names:
        return [None] * len(table)
    cells = table[column][:]
    if split != "train" and all(as_number(cell) == -1 for cell in cells):  # how the Hub hides a test split's labels
        return [None] * len(table)
    if names := class_names(table, column):
        name = dict(enumerate(names)).get
        cells = [list(map(name, cell)) if isinstance(cell, list) else name(cell) for cell in cells]
    return [None if is_blank(cell) else cell for cell in cells]
