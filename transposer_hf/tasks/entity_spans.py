"""Entities in running text, labelled by their character offsets. They are learned as IOB tags of the words."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self

from datasets import List, Value

from ..data.parsing import as_literal, as_number, is_blank
from .base import ClassFigures, Metric, class_figures
from .cells import class_key, find_classes, quoted
from .examples import Example
from .token_classification import TokenClassification, entity_types, word_spans

Span = dict[str, Any]  # start, end and label, and the span's own text if the data gives it
TYPE_KEYS = ("label", "labels", "type", "entity", "entity_group", "tag")
# What other programs count as two characters: a line break that was CRLF, and in JavaScript an emoji or the like.
COUNTED_TWICE = tuple(map(re.compile, ("\n", "[\U00010000-\U0010ffff]", "[\n\U00010000-\U0010ffff]")))


def as_span(item: Any) -> Span | None:
    """`{"start": 0, "end": 3, "label": "PER"}` or `[0, 3, "PER"]`. None for anything else."""
    item, own_text = as_literal(item), {}
    if isinstance(item, dict):
        fields = {str(key).casefold().removesuffix("_offset"): value for key, value in item.items()}
        types = [fields[key] for key in TYPE_KEYS if not is_blank(fields.get(key))][:1]
        if types and isinstance(types[0], list):  # Label Studio's `labels`
            types = types[0]
        item = [fields.get("start"), fields.get("end"), *types]
        own_text = {} if is_blank(fields.get("text")) else {"text": str(fields["text"])}
    if not isinstance(item, list | tuple) or len(item) != 3 or item[2] is None:
        return None
    start, end = map(as_number, item[:2])
    if start is None or end is None or start % 1 or end % 1:
        return None
    return {"start": int(start), "end": int(end), "label": item[2]} | own_text


def spans_of(cell: Any) -> list[Span]:
    items = as_literal(cell)
    spans = list(map(as_span, items)) if isinstance(items, list) else [None]
    if None in spans:
        raise ValueError(
            f"The label {quoted(cell)} is not a list of spans. Give each span its offsets and one class, as in "
            '{"start": 0, "end": 3, "label": "PER"}.'
        )
    return list(filter(None, spans))


def align(spans: list[Span], text: str) -> list[Span]:
    """Correct offsets that were counted in another way, if they then fit the spans' own texts or else whole words."""
    readings = [spans, *(recounted(spans, text, pattern) for pattern in COUNTED_TWICE)]
    if any("text" in span for span in spans):
        best = max(readings, key=lambda reading: sum(covers_own_text(span, text) for span in reading))
        return [span if covers_own_text(span, text) else find_own_text(span, text) for span in best]
    words = word_spans(text)
    starts, ends = {start for start, _ in words}, {end for _, end in words}
    return max(readings, key=lambda reading: sum(span["start"] in starts and span["end"] in ends for span in reading))


def recounted(spans: list[Span], text: str, counted_twice: re.Pattern[str]) -> list[Span]:
    """The spans with offsets in Python's characters, if theirs counted each match of the pattern as two."""
    doubles = [match.start() + earlier for earlier, match in enumerate(counted_twice.finditer(text))]
    return [span | {end: span[end] - bisect_left(doubles, span[end]) for end in ("start", "end")} for span in spans]


def covers_own_text(span: Span, text: str) -> bool:
    """Letter case and spacing may differ. Label Studio writes a line break in a span's text as a backslash and n."""
    if "text" not in span:
        return True
    sides = (text[span["start"] : span["end"]], span["text"])
    covered, own = ("".join(side.replace("\\n", "").casefold().split()) for side in sides)
    return covered == own


def find_own_text(span: Span, text: str) -> Span:
    if text.count(span["text"]) != 1:
        raise ValueError(
            f"its span {quoted(span['text'])} has offsets that cover {quoted(text[span['start'] : span['end']])}. "
            "Count characters from 0, and end a span after its last character"
        )
    start = text.index(span["text"])
    return span | {"start": start, "end": start + len(span["text"])}


def as_set(rows: Sequence[Sequence[Span]]) -> set[tuple[str, int, int, int]]:
    return {(span["label"], row, span["start"], span["end"]) for row, spans in enumerate(rows) for span in spans}


class SpanScores(Metric):
    """F1, precision and recall of entities whose type and both offsets are right."""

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
        if not (types := find_classes(span["label"] for cell in cells for span in spans_of(cell))):
            raise ValueError("No row has a span. Choose another column with --label.")
        return cls(["O", *(f"{prefix}-{name}" for name in types for prefix in "BI")])

    @cached_property
    def type_by_key(self) -> dict[str, str]:
        return {class_key(name): name for name in entity_types(self.labels)}

    def metric_options(self) -> dict[str, Any]:
        return {}

    def read_label(self, cell: Any, text: Any, pair: str | None) -> Any:
        spans = []
        for span in sorted(align(spans_of(cell), text), key=lambda span: span["start"]):
            start, end = span["start"], span["end"]
            if not (0 <= start < end <= len(text) and (words := text[start:end].strip())):
                raise ValueError(f"its span from {start} to {end} holds none of its {len(text)} characters")
            start = text.index(words, start)  # a span selected with the mouse often includes a space
            label = self.type_by_key[class_key(span["label"])]
            spans.append({"start": start, "end": start + len(words), "label": label})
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
        bare = [[{key: span[key] for key in ("start", "end", "label")} for span in spans] for spans in predictions]
        return super().score(bare, references)

    def by_class(self, predictions: Sequence[Any], references: Sequence[Any]) -> ClassFigures:
        return class_figures(as_set(predictions), as_set(references))
