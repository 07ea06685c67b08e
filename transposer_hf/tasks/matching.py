"""Bring a table's labels and the classes of trained models to the same names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .base import Task
from .cells import class_key, find_classes, list_names
from .classification import Classification, single_class
from .entity_spans import EntitySpans, spans_of
from .guessing import holds_spans
from .multi_label import MultiLabel, are_indicators, classes_in
from .question_answering import QuestionAnswering
from .regression import Regression, check_thousands
from .token_classification import TokenClassification, as_tags, entity_types, is_iob

MAX_LISTED_CLASSES = 12
BOOLEAN_NUMBERS = {"false": "0", "true": "1"}


class Matched(NamedTuple):
    tasks: list[Task]  # each model's task, with the classes spelled alike in all of them
    cells: list[Any]
    by_order: dict[str, str]  # each label or class that was matched by its number alone, and what it was read as


def keys(names: Iterable[Any]) -> set[str]:
    return set(map(class_key, names))


def check_known(found: Sequence[str], classes: Sequence[str]) -> None:
    known = keys(classes)
    if unknown := [name for name in found if class_key(name) not in known]:
        raise ValueError(
            f'A model has no class "{unknown[0]}". Its classes are: {list_names(classes, MAX_LISTED_CLASSES)}. '
            "Give the labels these names, or choose another column with --label."
        )


def numbering(found: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
    """The class for each label, if the labels are class numbers and not names."""
    numbers = dict(zip(map(str, range(len(classes))), classes, strict=True))
    if any(map(str.isdecimal, keys(classes))):  # such as 1 to 5 stars
        numbers = {class_key(name): name for name in classes}
    if len(classes) == 2:
        numbers |= {truth: numbers[number] for truth, number in BOOLEAN_NUMBERS.items() if number in numbers}
    if keys(found) <= keys(classes) or not keys(found) <= numbers.keys():
        return {}
    return {key: numbers[key] for key in map(class_key, found)}


def match_classes(tasks: list[Task], rows: list[list[Any]], declared: Sequence[str]) -> Matched:
    """Match each row's list of labels to the classes by name, or else by order.

    The order is the one that the data declares, or else that of the first model.
    """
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
    share_rare_labels(tasks, matched)
    spelled |= numbers
    return Matched(matched, [[spelled[class_key(label)] for label in row] for row in rows], by_order)


def share_rare_labels(tasks: list[Task], matched: list[Task]) -> None:
    """Leave the same classes out of every model's macro F1, under their matched names."""
    rare = {
        new_name
        for task, renamed in zip(tasks, matched, strict=True)
        for name, new_name in zip(task.labels, renamed.labels, strict=True)
        if isinstance(task, Classification) and name in task.rare_labels
    }
    for task in matched:
        if isinstance(task, Classification):
            task.rare_labels = sorted(rare)


def match_spans(tasks: list[Task], cells: list[Any]) -> Matched:
    found = find_classes(span["label"] for cell in cells for span in spans_of(cell))
    for task in tasks:
        if not is_iob(task.labels):
            raise ValueError(
                "Spans can be scored only with IOB tags, and a model has others. Give a tag for each word."
            )
        check_known(found, entity_types(task.labels))
    return Matched([EntitySpans(task.labels) for task in match_classes(tasks, [], ()).tasks], cells, {})


def match_indicators(tasks: list[Task], first: MultiLabel, cells: list[Any], declared: Sequence[str]) -> Matched:
    """Lists with a 0 or 1 for each class name no class, so they follow the order of the first model's classes."""
    if (width := len(classes_in(cells[0]))) != len(first.labels):
        raise ValueError(
            f"A row has {width} zeros and ones, and the model {len(first.labels)} classes. "
            "Give one for each class, or list the names of each row's classes."
        )
    reader = replace(first, indicators=True)
    matched = match_classes(tasks, [reader.read_label(cell, None, None) for cell in cells], declared)
    positions = {f"position {index}": name for index, name in enumerate(first.labels) if name != str(index)}
    return matched._replace(by_order=positions | matched.by_order)


def match_filled(tasks: list[Task], cells: list[Any], declared: Sequence[str]) -> Matched:
    first = tasks[0]
    if isinstance(first, QuestionAnswering):
        return Matched(tasks, cells, {})
    if isinstance(first, Regression):  # also a reranker, whose labels may be true and false
        if outputs := [len(task.labels) for task in tasks if len(task.labels) > 1]:
            raise ValueError(
                f"A model predicts {outputs[0]} numbers for each text, and `evaluate` scores one. "
                "Use `predict` to get them all."
            )
        cells = [BOOLEAN_NUMBERS.get(class_key(cell), cell) for cell in cells]
        check_thousands(cells)
        first.from_cells(cells)  # raises if a label is not a number
        return Matched(tasks, cells, {})
    if isinstance(first, TokenClassification):
        if holds_spans(cells):
            return match_spans(tasks, cells)
        return match_classes(tasks, list(map(as_tags, cells)), declared)
    if isinstance(first, MultiLabel):
        if are_indicators(cells):
            return match_indicators(tasks, first, cells, declared)
        return match_classes(tasks, list(map(classes_in, cells)), declared)
    matched = match_classes(tasks, [[single_class(cell)] for cell in cells], declared)
    return matched._replace(cells=[row[0] for row in matched.cells])


def match_labels(tasks: list[Task], cells: list[Any], declared: Sequence[str] = ()) -> Matched:
    """`tasks` are of one kind. A cell is None in a row without a label, and `declared` are the data's class names."""
    matched = match_filled(tasks, [cell for cell in cells if cell is not None], declared)
    filled = iter(matched.cells)
    return matched._replace(cells=[None if cell is None else next(filled) for cell in cells])
