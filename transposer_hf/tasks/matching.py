"""A table's labels in the terms of a model that is already trained."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from . import guess_task
from .base import Task
from .cells import check_numbers, class_key
from .entity_spans import EntitySpans, spans_of
from .multi_label import MultiLabel, members
from .question_answering import QuestionAnswering
from .regression import Regression
from .token_classification import TokenClassification, as_words

MOST_LISTED = 12


def names_for(items: Iterable[Any], classes: Sequence[str], numbered: bool = True) -> dict[str, str]:
    """The class for each item's key: that of the same name, or if all are class numbers that of the number."""
    found = {class_key(item): item for item in items}
    by_name = {class_key(name): name for name in classes}
    if found.keys() <= by_name.keys():
        return by_name
    by_number = {str(number): name for number, name in enumerate(classes)}
    if numbered and found.keys() <= by_number.keys() and not any(map(str.isdecimal, by_name)):
        return by_number
    listed = ", ".join(classes[:MOST_LISTED]) + ", ..." * (len(classes) > MOST_LISTED)
    raise ValueError(
        f'The model has no class "{found[min(found.keys() - by_name.keys())]}". Its classes are: {listed}. '
        "Give the labels these names, or choose another column with --label."
    )


def match_labels(task: Task, cells: list[Any], names: Sequence[str] = ()) -> tuple[Task, list[Any]]:
    """The model's task in the form that reads these cells, and the cells with its classes' names.

    `names` are the classes that the data declares. A model whose own have no names takes them, in order.
    """
    filled = [cell for cell in cells if cell is not None]
    if isinstance(task, Regression):
        check_numbers(filled)
        task.from_cells(filled)  # refuses a word
    if isinstance(task, Regression | QuestionAnswering):
        return task, cells
    if task.labels == [f"LABEL_{number}" for number in range(len(names))]:
        task = replace(task, labels=list(names))

    def renamed(split: Callable[[Any], list[Any]]) -> list[Any]:
        known = names_for((item for cell in filled for item in split(cell)), task.labels)
        return [None if cell is None else [known[class_key(item)] for item in split(cell)] for cell in cells]

    if isinstance(task, TokenClassification):
        if guess_task([], filled) is not EntitySpans:
            return task, renamed(as_words)
        kinds = list(dict.fromkeys(label[2:] for label in task.labels if label != "O"))
        names_for((span["label"] for cell in filled for span in spans_of(cell)), kinds, numbered=False)
        return EntitySpans(task.labels), cells
    if isinstance(task, MultiLabel):
        if task.from_cells(filled).indicators:
            return replace(task, indicators=True), cells
        return task, renamed(members)
    return task, [row and row[0] for row in renamed(lambda cell: [cell])]
