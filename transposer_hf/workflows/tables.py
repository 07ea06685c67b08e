"""A user's table as the rows that a task trains on."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from datasets import Dataset, DatasetDict

from ..data import Columns, find_columns, hold_out, without_copies
from ..data.formats.annotations import column_cells
from ..data.formats.annotations.prodigy import rejected_rows
from ..data.parsing import is_blank
from ..data.tables import Data, data_name, open_data, rows_to_score, training_rows
from ..engine.arguments import SEED
from ..tasks import TASKS, Classification, MultiLabel, QuestionAnswering, Task, TokenClassification, guess_task
from ..tasks.cells import list_names
from ..tasks.regression import check_thousands
from ..tasks.retrieval import RETRIEVAL
from ..tasks.retrieval_data import holds_pairs
from ..tasks.rows import class_names, drop_missing_numbers, read_inputs, read_labels
from ..terminal import one_line

logger = logging.getLogger(__name__)

MAX_LISTED_CLASSES = 20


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
    label: str | Sequence[str] | None = None,
    test: Data | None = None,
    encoding: str | None = None,
    max_rows: int | None = None,
    seed: int = SEED,
) -> Prepared:
    """Read the data, find its columns and task, leave out rows without a text or a label, and complete the splits."""
    if task == RETRIEVAL:
        raise ValueError("`prepare` reads labelled rows. For retrieval, call `finetune`.")
    if task is not None and task not in TASKS:
        raise ValueError(f'There is no task "{task}". Choose one of: {", ".join(TASKS)}, {RETRIEVAL}.')
    source, tables = data_name(data), open_data(data, encoding)
    train = training_rows(tables, source)
    try:
        found = find_columns(train, source, text=text, pair=pair, label=label)
    except ValueError as error:
        if task is None and not label and holds_pairs(train, text, pair):
            raise ValueError(
                f"{error} To train a search model on two columns of text, pass --task retrieval."
            ) from None
        raise
    if test is not None:
        tables["test"] = rows_to_score(open_data(test, encoding))
    columns = dict.fromkeys(tables, found)
    if test is not None:
        columns["test"] = find_columns(
            tables["test"], data_name(test), text=found.text, pair=found.pair, label=found.label
        )

    cells = {split: read_labels(table, columns[split].label or "", split) for split, table in tables.items()}
    names = class_names(tables["train"], found.label or "")
    if task != Classification.name and not names:
        kept = iter(drop_missing_numbers([cell for split in tables for cell in cells[split]]))
        cells = {split: [next(kept) for _ in cells[split]] for split in tables}
    filled = {split: [cell for cell in cells[split] if cell is not None] for split in tables}
    if empty := [split for split in ("train", *(() if test is None else ("test",))) if not filled[split]]:
        raise ValueError(f'The {empty[0]} rows have no labels in "{found.label}". Choose a column with --label.')
    chosen = choose_task(task, tables["train"], found, [cell for split in tables for cell in filled[split]], names)

    splits, skipped = DatasetDict(), Counter[str]()
    for split, table in tables.items():
        # The rows of a split without any label, such as a hidden test split, are not counted as left out.
        if filled[split] and len(rows := labelled_rows(table, columns[split], cells[split], chosen, skipped, split)):
            splits[split] = rows
    if "train" not in splits:
        raise ValueError(
            f'No training row has both a text in "{found.text[0]}" and a usable label in "{found.label}". '
            "Choose other columns with --text and --label."
        )
    is_single_class = type(chosen) is Classification
    standard = labelled_columns(found)
    distinct = without_copies(splits, standard)
    copies = sum(map(len, splits.values())) - sum(map(len, distinct.values()))
    skipped["whose text is in the test or validation rows"] = copies
    splits = hold_out(distinct, standard, stratify=is_single_class, seed=seed, max_rows=max_rows)
    if is_single_class and set(splits["train"]["label"][:]).isdisjoint(splits["test"]["label"][:]):
        raise ValueError("The training and test rows have no class in common. Give both the same labels.")
    if isinstance(chosen, Classification) and chosen.rare_labels:
        logger.warning(
            "Classes with too few rows to score, and so left out of macro F1: %s. Check them for typing mistakes.",
            one_line(list_names([f'"{name}"' for name in chosen.rare_labels], MAX_LISTED_CLASSES)),
        )
    return Prepared(chosen, splits, found, dict(+skipped))


def choose_task(name: str | None, table: Dataset, columns: Columns, labels: list[Any], classes: list[str]) -> Task:
    """The named task, or else the one that the labels suggest, set up for these labels and declared classes."""
    if name in (None, "regression") and not classes:
        check_thousands(labels)
    texts = [cell for cell in column_cells(table[:1000], columns.text[0]) if not is_blank(cell)]
    kind = TASKS[name] if name else guess_task(texts, labels, classes)
    if name is None and kind is MultiLabel and columns.pair and columns.label in ("answer", "answers"):
        kind = QuestionAnswering  # lists of answers without offsets look like lists of classes
    check_pair(kind, columns)
    return kind.from_cells(labels, classes)


def check_pair(task: type[Task], columns: Columns) -> None:
    if task is QuestionAnswering and columns.pair is None:
        raise ValueError(
            "Question answering needs two columns. Name the question with --text and the context with --pair."
        )
    if issubclass(task, TokenClassification) and columns.pair is not None:
        raise ValueError("Token classification reads one text. Name it with --text, and leave out --pair.")


def labelled_columns(columns: Columns) -> Columns:
    """The columns of the table that `labelled_rows` returns."""
    return Columns(("text",), "pair" if columns.pair else None, "label")


def labelled_rows(
    table: Dataset, columns: Columns, cells: list[Any], task: Task, skipped: Counter[str], split: str
) -> Dataset:
    """The rows that have their texts and a label. The others are counted in `skipped`."""
    inputs = read_inputs(table, columns, words=task.reads_words)
    rows, rejected = [], rejected_rows(table)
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
            reason = Task.unusable_label if cell is None else task.unusable_label
            skipped["rejected or ignored in annotation" if number - 1 in rejected else reason] += 1
        else:
            rows.append({"text": text, "label": label, "origin": origin} | ({"pair": pair} if columns.pair else {}))
    return Dataset.from_list(rows)
