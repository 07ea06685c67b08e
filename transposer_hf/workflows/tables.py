"""A user's table as the rows that a task trains on."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from datasets import ClassLabel, Dataset, DatasetDict

from ..data import Columns, find_columns, hold_out, read, without_copies
from ..tasks import TASKS, Classification, QuestionAnswering, Task, TokenClassification, guess_task
from ..tasks.cells import as_number, check_numbers, is_blank
from ..tasks.token_classification import as_words
from .arguments import SEED
from .models import public_name

Data: TypeAlias = str | Path | DatasetDict | Dataset
Inputs: TypeAlias = tuple[Any, str | None]  # a row's text, and its pair if there is such a column


@dataclass
class Prepared:
    task: Task
    splits: DatasetDict  # train, validation and test, with the columns text, label, origin and perhaps pair
    columns: Columns  # what the user calls those columns
    skipped: dict[str, int]  # how many rows were left out, by reason

    def digest(self) -> str:
        digest = hashlib.sha256()
        for table in self.splits.values():
            for batch in table.iter(1000):
                digest.update(ascii(batch).encode())
        return digest.hexdigest()


def data_name(data: Data) -> str:
    return public_name(data) if isinstance(data, str | Path) else "dataset"


def open_data(data: Data, encoding: str | None = None) -> DatasetDict:
    if isinstance(data, str | Path):
        return read(data, encoding=encoding)
    tables = {"train": data} if isinstance(data, Dataset) else data
    return DatasetDict({str(name): table.with_format(None) for name, table in tables.items()})


def training_rows(tables: DatasetDict, source: str) -> Dataset:
    if "train" not in tables:
        raise ValueError(f"{source} has no train split. Its splits are: {', '.join(tables)}.")
    return tables["train"]


def splits_to_score(tables: DatasetDict) -> list[str]:
    """The test split first, then the nearest things to it. A single file is read as `train`."""
    usual = [name for name in ("test", "validation", "train") if name in tables]
    return [*usual, *(name for name in tables if name not in usual)]


def rows_to_score(tables: DatasetDict) -> Dataset:
    return tables[splits_to_score(tables)[0]]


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


def prepare(
    data: Data,
    *,
    task: str | None = None,
    text: Sequence[str] = (),
    pair: str | None = None,
    label: str | None = None,
    test: Data | None = None,
    encoding: str | None = None,
    max_rows: int | None = None,
    seed: int = SEED,
) -> Prepared:
    """Read the data, find its columns and task, leave out rows without a text or a label, and complete the splits."""
    if task is not None and task not in TASKS:
        raise ValueError(f'There is no task "{task}". Choose one of: {", ".join(TASKS)}.')
    source, tables = data_name(data), open_data(data, encoding)
    found = find_columns(training_rows(tables, source), source, text=text, pair=pair, label=label)
    if test is not None:
        tables["test"] = rows_to_score(open_data(test, encoding))
    columns = dict.fromkeys(tables, found)
    if test is not None:
        columns["test"] = find_columns(
            tables["test"], data_name(test), text=found.text, pair=found.pair, label=found.label
        )

    cells = {split: read_labels(table, str(columns[split].label), split) for split, table in tables.items()}
    filled = {split: [cell for cell in cells[split] if cell is not None] for split in tables}
    if empty := [split for split in ("train", *(() if test is None else ("test",))) if not filled[split]]:
        raise ValueError(f'The {empty[0]} rows have no labels in "{found.label}". Choose a column with --label.')
    names = class_names(tables["train"], str(found.label))
    sample = [cell for cell in tables["train"][:1000][found.text[0]] if not is_blank(cell)]
    if task in (None, "regression") and not names:
        check_numbers([cell for split in tables for cell in filled[split]])
    kind = TASKS[task] if task else guess_task(sample, filled["train"], names)
    check_pair(kind, found)
    chosen = kind.from_cells([cell for split in tables for cell in filled[split]], names)

    splits, skipped = DatasetDict(), {"without a text": 0, "without a label": 0}
    for split, table in tables.items():
        # A split that is all unlabelled is no fault to report.
        if filled[split] and len(rows := labelled_rows(table, columns[split], cells[split], chosen, skipped, split)):
            splits[split] = rows
    classes = kind is Classification
    standard = labelled_columns(found)
    distinct = without_copies(splits, standard)
    skipped["whose text is in the test or validation rows"] = sum(map(len, splits.values())) - sum(
        map(len, distinct.values())
    )
    splits = hold_out(distinct, standard, stratify=classes, seed=seed, max_rows=max_rows)
    if classes and set(splits["train"]["label"][:]).isdisjoint(splits["test"]["label"][:]):
        raise ValueError("The training and test rows have no class in common. Give both the same labels.")
    return Prepared(chosen, splits, found, {reason: count for reason, count in skipped.items() if count})


def check_pair(task: type[Task], columns: Columns) -> None:
    if task is QuestionAnswering and columns.pair is None:
        raise ValueError(
            "Question answering needs two columns. Name the question with --text and the context with --pair."
        )
    if issubclass(task, TokenClassification) and columns.pair is not None:
        raise ValueError("Token classification reads one text. Name it with --text, and leave out --pair.")


def labelled_columns(columns: Columns) -> Columns:
    """What `labelled_rows` calls them."""
    return Columns(("text",), "pair" if columns.pair else None, "label")


def labelled_rows(
    table: Dataset, columns: Columns, cells: list[Any], task: Task, skipped: dict[str, int], split: str
) -> Dataset:
    """The rows that have their texts and a label. The others are counted in `skipped`."""
    inputs = read_inputs(table, columns, words=task.reads_words)
    rows = []
    for number, ((text, pair), cell) in enumerate(zip(inputs, cells, strict=True), start=1):
        if not text or pair == "":
            skipped["without a text"] += 1
            continue
        origin = f"Row {number} of the {split} data"
        try:
            label = None if cell is None else task.read_label(cell, text, pair)
        except ValueError as error:
            raise ValueError(f"{origin} cannot be read: {error}.") from error
        if label is None:
            skipped["without a label"] += 1
        else:
            rows.append({"text": text, "label": label, "origin": origin} | ({"pair": pair} if columns.pair else {}))
    return Dataset.from_list(rows)
