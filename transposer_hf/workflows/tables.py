"""A user's table as the rows that a task trains on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from datasets import Dataset, DatasetDict

from ..data import Columns, find_columns, hold_out, without_copies
from ..data.tables import Data, data_name, open_data, rows_to_score, training_rows
from ..engine.arguments import SEED
from ..tasks import TASKS, Classification, QuestionAnswering, Task, TokenClassification, guess_task
from ..tasks.cells import check_numbers, is_blank
from ..tasks.rows import class_names, read_inputs, read_labels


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
