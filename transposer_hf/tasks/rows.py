"""A table's cells as the texts and labels that a task takes."""

from collections.abc import Mapping, Sequence
from typing import Any

from datasets import ClassLabel, Dataset

from ..data import Columns
from ..data.formats.annotations import column_cells, label_cells
from ..data.parsing import Choices, as_number, as_yes_or_no, is_blank
from .cells import class_key, quoted
from .token_classification import as_words

# How spreadsheets, R, pandas and people write "no value".
MISSING_MARKERS = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?"}

type Inputs = tuple[Any, str | None]  # a row's text, and its pair if there is such a column


def select_texts(table: Dataset, names: Sequence[str]) -> Dataset:
    """A table of only these columns, which may be fields that an annotation tool nests."""
    if set(names) <= set(table.column_names):
        return table.select_columns(list(names))
    return Dataset.from_dict({name: column_cells(table, name) for name in names})


def read_texts(batch: Mapping[str, list[Any]], names: Sequence[str], *, words: bool = False) -> list[Any]:
    """Each row's filled cells of these columns, joined: a string, or with `words` a list. Empty if there are none."""
    columns = [column_cells(batch, name) for name in names]
    if len(columns) == 1 and not words and set(map(type, columns[0])) == {str}:  # the usual case, several times as fast
        return ["" if is_blank(cell) else cell for cell in columns[0]]
    rows = [[cell for cell in cells if not is_blank(cell)] for cells in zip(*columns, strict=True)]
    if words:
        return [[word for cell in cells for word in as_words(cell)] for cells in rows]
    return ["\n".join(" ".join(as_words(c)) if isinstance(c, list) else str(c) for c in cells) for cells in rows]


def read_inputs(table: Dataset | Mapping[str, list[Any]], columns: Columns, *, words: bool = False) -> list[Inputs]:
    batch = {name: column_cells(table, name) for name in columns.inputs}
    texts = read_texts(batch, columns.text, words=words)
    pairs = read_texts(batch, [columns.pair]) if columns.pair else [None] * len(texts)
    return list(zip(texts, pairs, strict=True))


def class_names(table: Dataset, column: str | tuple[str, ...]) -> list[str]:
    """The classes that the data declares: those of a `ClassLabel`, or the names of one-hot columns."""
    if isinstance(column, tuple):
        return list(column)
    feature = table.features.get(column)
    feature = getattr(feature, "feature", feature)  # a list's items
    return feature.names if isinstance(feature, ClassLabel) else []


def read_labels(table: Dataset, column: str | tuple[str, ...], split: str) -> list[Any]:
    """The label cells with class numbers as names, and None for a row without a label."""
    if isinstance(column, tuple):
        return read_one_hot(table, column, split)
    cells = label_cells(table, column)
    if split != "train" and all(as_number(cell) == -1 for cell in cells):  # how the Hub hides a test split's labels
        return [None] * len(table)
    if names := class_names(table, column):
        name = dict(enumerate(names)).get
        cells = [list(map(name, cell)) if isinstance(cell, list) else name(cell) for cell in cells]
    return [None if is_blank(cell) else cell for cell in cells]


def read_one_hot(table: Dataset, columns: tuple[str, ...], split: str) -> list[Choices | None]:
    """The names of each row's marked columns. A row has no label if all are empty or -1."""
    labels: list[Choices | None] = []
    for number, cells in enumerate(zip(*(label_cells(table, name) for name in columns), strict=True), start=1):
        filled = {name: cell for name, cell in zip(columns, cells, strict=True) if not is_blank(cell)}
        if all(as_number(cell) == -1 for cell in filled.values()):
            labels.append(None)
            continue
        if odd := [name for name, cell in filled.items() if as_yes_or_no(cell) is None]:
            raise ValueError(
                f'Row {number} of the {split} data has {quoted(filled[odd[0]])} in "{odd[0]}". '
                "Give --label one column, or several that each hold 0 or 1."
            )
        labels.append(Choices(name for name, cell in filled.items() if as_yes_or_no(cell)))
    return labels


def drop_missing_numbers(cells: list[Any], classes: Sequence[str] = ()) -> list[Any]:
    """Among numbers, a label such as `N/A` is no label, unless it is one of `classes`. Among words it is a class."""
    markers = MISSING_MARKERS - set(map(class_key, classes))
    kept = [None if isinstance(cell, str) and cell.strip().casefold() in markers else cell for cell in cells]
    numbers = {as_number(cell) for cell in kept if cell is not None}
    return kept if len(numbers) > 1 and None not in numbers else cells
