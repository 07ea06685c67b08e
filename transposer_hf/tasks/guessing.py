"""Tell from a table's labels which task it is for."""

import re
from collections.abc import Sequence
from typing import Any

from ..data.parsing import Choices, as_literal, as_number
from .base import Task
from .cells import class_key, quoted
from .classification import Classification
from .entity_spans import EntitySpans, as_span
from .multi_label import SEPARATOR, MultiLabel
from .question_answering import QuestionAnswering, is_answer
from .regression import GROUPED_NUMBER, Regression
from .token_classification import TokenClassification, as_words

NUMBER_WITH_UNIT = re.compile(r"[$€£¥₹]?\s?([-+]?\d[\d.,'\s]*+)([%$€£¥₹]|EUR|USD|GBP)?")
MIN_NUMBER_SHARE = 0.8  # a few words among numbers are mistakes to report, and do not make every number a class
MIN_SET_SHARE = 0.05  # fewer cells such as "a; b" than this are stray notes, and do not make the task multi-label


def guess_task(texts: Sequence[Any], cells: Sequence[Any], names: Sequence[str] = ()) -> type[Task]:
    """The task that a table's filled text and label cells suggest. `names` are the classes that the data declares."""
    labels = [as_literal(cell) for cell in cells]
    if all(isinstance(label, Choices) and len(label) == 1 for label in labels):
        return Classification
    if any(map(is_answer, labels)):
        return QuestionAnswering
    if holds_spans(labels):
        return EntitySpans
    if _holds_entity_tags(labels):
        return TokenClassification
    if any(isinstance(label, list) for label in labels):
        has_words = 2 * sum(isinstance(as_literal(text), list) for text in texts) > len(texts)
        return TokenClassification if has_words and not isinstance(labels[0], Choices) else MultiLabel
    if names:
        return Classification
    if _holds_class_sets(labels):
        return MultiLabel
    return Regression if _holds_quantities(labels) else Classification


def holds_spans(cells: Sequence[Any]) -> bool:
    return any(isinstance(label, list) and any(map(as_span, label)) for label in map(as_literal, cells))


def _holds_entity_tags(labels: Sequence[Any]) -> bool:
    """Whether the labels are sequences such as `O O B-LOC`, as lists or with spaces. No set of classes repeats one."""
    rows = [as_words(label) for label in labels]
    return any(row.count("O") > 1 for row in rows) and any(tag[:2] in ("B-", "I-") for row in rows for tag in row)


def _holds_class_sets(labels: Sequence[Any]) -> bool:
    """Whether cells such as `sport; politics` or `0,2,5` combine classes that other cells hold alone."""
    rows = [(str(label).strip(), list(map(class_key, SEPARATOR.split(str(label))))) for label in labels]
    alone = {parts[0] for _, parts in rows if len(parts) == 1}
    several = [(text, parts) for text, parts in rows if len(parts) > 1]
    if any(as_number(text) is not None and parts[0] == parts[1] for text, parts in several):  # 2,2 is no set
        return False
    known = [text for text, parts in several if alone.issuperset(parts) and not GROUPED_NUMBER.fullmatch(text)]
    if not known or 2 * len(known) < len(several):
        return False
    if any(as_number(text) is None for text in known):
        return len(known) >= MIN_SET_SHARE * len(rows)
    if all(parts[1] == "5" for _, parts in several):  # half stars
        return False
    raise ValueError(
        f"The label {quoted(known[0])} may be two classes or one number with a decimal comma. "
        "Pass --task multi-label or --task regression."
    )


def _holds_quantities(labels: Sequence[Any]) -> bool:
    """Whether nearly all labels are numbers, and those have decimals or are mostly distinct."""
    numbers = [number for number in map(_quantity, labels) if number is not None]
    if len(numbers) < MIN_NUMBER_SHARE * len(labels):
        return False
    return len(set(numbers)) > max(20, len(numbers) / 2) or not all(number.is_integer() for number in numbers)


def _quantity(label: Any) -> float | None:
    """Also `$3.10` and `45%`. Regression refuses those by name, which is better than a class for each price."""
    match = NUMBER_WITH_UNIT.fullmatch(str(label).strip())
    return as_number(re.sub(r"['\s]", "", match[1]) if match else label)
