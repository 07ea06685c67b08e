"""Bring a table's labels and the classes of trained models to the same names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from . import guess_task
from .base import Task
from .cells import check_numbers, class_key, find_classes, first_classes
from .entity_spans import EntitySpans, spans_of
from .multi_label import MultiLabel, are_indicators, members
from .question_answering import QuestionAnswering
from .regression import Regression
from .token_classification import TokenClassification, as_words, mark_entities

MOST_LISTED = 12
TRUTHS = {"false": "0", "true": "1"}


class Matched(NamedTuple):
    tasks: list[Task]  # each model's, with one spelling for a class
    cells: list[Any]
    by_order: dict[str, str]  # each label or class that was matched by its number alone, and what it was read as


def keys(names: Iterable[Any]) -> set[str]:
    return set(map(class_key, names))


def check_known(found: Sequence[str], classes: Sequence[str]) -> None:
    known = keys(classes)
    if unknown := [name for name in found if class_key(name) not in known]:
        raise ValueError(
            f'A model has no class "{unknown[0]}". Its classes are: {first_classes(classes, MOST_LISTED)}. '
            "Give the labels these names, or choose another column with --label."
        )


def numbering(found: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
    """The class for each label, if the labels are class numbers and not names."""
    numbers = dict(zip(map(str, range(len(classes))), classes, strict=True))
    if any(map(str.isdecimal, keys(classes))):  # such as 1 to 5 stars
        numbers = {class_key(name): name for name in classes}
    if len(classes) == 2:
        numbers |= {truth: numbers[number] for truth, number in TRUTHS.items() if number in numbers}
    if keys(found) <= keys(classes) or not keys(found) <= numbers.keys():
        return {}
    return {key: numbers[key] for key in map(class_key, found)}


def match_classes(tasks: list[Task], rows: list[list[Any]], declared: Sequence[str]) -> Matched:
    """By name, or else by order: that which the data declares, or the first model's. A row lists its labels."""
    found = find_classes(label for row in rows for label in row)
    numbers = {} if declared else numbering(found, tasks[0].labels)
    found, order = list(numbers.values()) or found, list(declared or tasks[0].labels)
    by_order, spelled, matched = dict(numbers), dict[str, str](), []
    for task in tasks:
        classes = task.labels
        if len(order) == len(classes) and keys(order).isdisjoint(keys(classes)):
            by_order |= dict(zip(classes, order, strict=True))
            classes = order
        check_known(found, classes)
        matched.append(replace(task, labels=[spelled.setdefault(class_key(name), name) for name in classes]))
    spelled |= numbers
    return Matched(matched, [[spelled[class_key(label)] for label in row] for row in rows], by_order)


def match_spans(tasks: list[Task], cells: list[Any]) -> Matched:
    found = find_classes(span["label"] for cell in cells for span in spans_of(cell))
    for task in tasks:
        if not mark_entities(task.labels):
            raise ValueError(
                "Spans can be scored only with IOB tags, and a model has others. Give a tag for each word."
            )
        check_known(found, list(dict.fromkeys(tag[2:] for tag in task.labels if tag != "O")))
    return Matched([EntitySpans(task.labels) for task in match_classes(tasks, [], ()).tasks], cells, {})


def match_filled(tasks: list[Task], cells: list[Any], declared: Sequence[str]) -> Matched:
    first = tasks[0]
    if isinstance(first, QuestionAnswering):
        return Matched(tasks, cells, {})
    if isinstance(first, Regression):  # also a reranker, whose labels may be true and false
        cells = [TRUTHS.get(class_key(cell), cell) for cell in cells]
        check_numbers(cells)
        first.from_cells(cells)  # refuses a word
        return Matched(tasks, cells, {})
    if isinstance(first, TokenClassification):
        if guess_task([], cells) is EntitySpans:
            return match_spans(tasks, cells)
        return match_classes(tasks, list(map(as_words, cells)), declared)
    if isinstance(first, MultiLabel):
        if are_indicators(rows := list(map(members, cells))):
            if len(rows[0]) != len(first.labels):
                raise ValueError(f"A row has {len(rows[0])} zeros and ones, and the model {len(first.labels)} classes.")
            rows = [replace(first, indicators=True).read_label(row, None, None) for row in rows]
        return match_classes(tasks, rows, declared)
    matched = match_classes(tasks, [[cell] for cell in cells], declared)
    return matched._replace(cells=[row[0] for row in matched.cells])


def match_labels(tasks: list[Task], cells: list[Any], declared: Sequence[str] = ()) -> Matched:
    """`tasks` are of one kind. A cell is None in a row without a label, and `declared` are the data's class names."""
    matched = match_filled(tasks, [cell for cell in cells if cell is not None], declared)
    filled = iter(matched.cells)
    return matched._replace(cells=[None if cell is None else next(filled) for cell in cells])
