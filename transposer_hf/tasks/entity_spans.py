"""Entities in running text, labelled by their character offsets. They are learned as IOB tags of the words."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar, Self

from datasets import List, Value

from .base import ClassFigures, Metric, class_figures
from .cells import as_literal, as_number, class_key, find_classes, is_blank
from .examples import Example
from .token_classification import TokenClassification, word_spans

Span = dict[str, Any]  # start, end and label
KIND_KEYS = ("label", "type", "entity", "entity_group", "tag")


def as_span(item: Any) -> Span | None:
    """`{"start": 0, "end": 3, "label": "PER"}` or `[0, 3, "PER"]`."""
    item = as_literal(item)
    if isinstance(item, dict):
        item = {str(key).casefold(): value for key, value in item.items()}
        kinds = [item[key] for key in KIND_KEYS if not is_blank(item.get(key))]
        item = [item.get("start"), item.get("end"), *kinds[:1]]
    if not isinstance(item, list | tuple) or len(item) != 3 or item[2] is None:
        return None
    start, end = map(as_number, item[:2])
    return None if start is None or end is None else {"start": int(start), "end": int(end), "label": item[2]}


def spans_of(cell: Any) -> list[Span]:
    items = as_literal(cell)
    spans = list(map(as_span, items)) if isinstance(items, list) else [None]
    if None in spans:
        raise ValueError(f'{str(cell)[:80]} is not a list of spans such as {{"start": 0, "end": 3, "label": "PER"}}')
    return list(filter(None, spans))


def in_place(spans: list[Span], text: str) -> list[Span]:
    """The reader turns CRLF into one character. Offsets that counted two are moved, if they then fit the words."""
    breaks = [match.start() + number for number, match in enumerate(re.finditer("\n", text))]  # as they were
    moved = [span | {end: span[end] - bisect_left(breaks, span[end]) for end in ("start", "end")} for span in spans]
    starts, ends = ({word[side] for word in word_spans(text)} for side in (0, 1))
    return max(spans, moved, key=lambda found: sum((s["start"] in starts) + (s["end"] in ends) for s in found))


def as_set(rows: Sequence[Sequence[Span]]) -> set[tuple[str, int, int, int]]:
    return {(span["label"], row, span["start"], span["end"]) for row, spans in enumerate(rows) for span in spans}


class SpanScores(Metric):
    """F1, precision and recall of entities whose kind and both offsets are right."""

    spans: ClassVar = List({"start": Value("int64"), "end": Value("int64"), "label": Value("string")})
    columns: ClassVar = {"predictions": spans, "references": spans}

    def _compute(self, predictions: list[list[Span]], references: list[list[Span]]) -> dict[str, float]:
        found, true = as_set(predictions), as_set(references)
        right = len(found & true)
        return {
            "f1": 2 * right / max(len(found) + len(true), 1),
            "precision": right / max(len(found), 1),
            "recall": right / max(len(true), 1),
        }


class EntitySpans(TokenClassification):
    name = "entity-spans"
    metric = SpanScores
    reads_words = False

    @classmethod
    def from_cells(cls, cells: Sequence[Any], names: Sequence[str] = ()) -> Self:
        kinds = find_classes(span["label"] for cell in cells for span in spans_of(cell))
        return cls(["O", *(f"{place}-{kind}" for kind in kinds for place in "BI")])

    def read_label(self, cell: Any, text: Any, pair: str | None) -> Any:
        kinds, spans = {class_key(label[2:]): label[2:] for label in self.labels if label != "O"}, []
        for span in sorted(in_place(spans_of(cell), text), key=lambda span: span["start"]):
            start, end = span["start"], span["end"]
            if not (0 <= start < end <= len(text) and (words := text[start:end].strip())):
                raise ValueError(f"its span from {start} to {end} holds none of its {len(text)} characters")
            start = text.index(words, start)  # a span drawn by hand often takes a space along
            spans.append({"start": start, "end": start + len(words), "label": kinds[class_key(span["label"])]})
        for first, second in pairwise(spans):
            if second["start"] < first["end"]:
                raise ValueError(f"its spans overlap at character {second['start']}, and a word can be in one only")
        return spans

    def targets(self, example: Example, label: Any) -> dict[str, Any]:
        words = word_spans(example.text)
        starts, ends, tags = [word[0] for word in words], [word[1] for word in words], ["O"] * len(words)
        for span in label:
            inside = range(bisect_right(ends, span["start"]), bisect_left(starts, span["end"]))
            for word in inside:
                tags[word] = f"{'B' if word == inside[0] else 'I'}-{span['label']}"
        return super().targets(example, tags)

    def score(self, predictions: Sequence[Any], references: Sequence[Any]) -> dict[str, float]:
        return super().score([list(map(as_span, spans)) for spans in predictions], references)

    def by_class(self, predictions: Sequence[Any], references: Sequence[Any]) -> ClassFigures:
        return class_figures(as_set(predictions), as_set(references))
