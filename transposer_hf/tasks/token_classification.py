"""One tag for each word. A word's first token carries its tag."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, ClassVar, Self

import numpy as np
import regex
from datasets import List, Value
from scipy.special import softmax
from seqeval.metrics import accuracy_score
from seqeval.metrics.sequence_labeling import get_entities, precision_recall_fscore_support
from transformers import AutoModelForTokenClassification

from .base import ClassFigures, Metric, Task, class_figures
from .calibration import Decisions
from .cells import as_list, as_text, class_name
from .examples import IGNORED, Example, Text

UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese: each character is a word
# A run of letters and digits, or any other single character. Combining marks, such as accents and the vowel signs of
# Hindi, stay with the character before them.
WORD = regex.compile(rf"(?:(?![{UNSPACED}])[\w\p{{N}}]\p{{M}}*)+|\S\p{{M}}*")
PREFIXED_TAG = re.compile(r"([BIESLU])(?:$|[-_](.+))|([Mbieslu])-(.+)")
IOBES_PREFIXES = {"L": "E", "U": "S", "M": "I"}  # BILOU and BMES name the same positions with other letters


def is_iob(tags: Sequence[str]) -> bool:
    """Whether these tags mark entities, in IOB or a scheme like it, as opposed to parts of speech or the like."""
    return "O" in tags or all(tag == "o" or PREFIXED_TAG.fullmatch(tag) for tag in tags)


def as_iobes(tag: str) -> str:
    """An entity tag in the scheme that seqeval reads: `U-LOC` is `S-LOC`, and a bare `LOC` is `I-LOC`."""
    if tag in ("O", "o"):
        return "O"
    if not (match := PREFIXED_TAG.fullmatch(tag)):
        return f"I-{tag}"
    prefix, entity_type = (match[1] or match[3]).upper(), match[2] or match[4] or "_"
    return f"{IOBES_PREFIXES.get(prefix, prefix)}-{entity_type}"


def entity_types(tags: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(tag[2:] for tag in map(as_iobes, tags) if tag != "O"))


class TagScores(Metric):
    """The share of words tagged right and, for IOB tags, seqeval's scores of whole entities."""

    columns: ClassVar = {"predictions": List(Value("string")), "references": List(Value("string"))}

    def _compute(
        self, predictions: list[list[str]], references: list[list[str]], entities: bool = True
    ) -> dict[str, float]:
        accuracy = {"accuracy": accuracy_score(references, predictions)}
        if not entities:
            return accuracy
        true, found = ([list(map(as_iobes, tags)) for tags in rows] for rows in (references, predictions))
        precision, recall, f1, _ = precision_recall_fscore_support(true, found, average="micro", zero_division=0)
        return {"f1": f1, "precision": precision, "recall": recall} | accuracy


def as_words(cell: Any) -> list[str]:
    """The items of a list, or of text with spaces between them."""
    items = as_list(cell)
    return str(cell).split() if items is None else list(map(as_text, items))


def as_tags(cell: Any) -> list[str]:
    """As `as_words`, but an object or a nested list is refused."""
    items = as_list(cell)
    return class_name(cell).split() if items is None else list(map(class_name, items))


def word_spans(text: Text) -> list[tuple[int, int]]:
    if isinstance(text, str):
        return [match.span() for match in WORD.finditer(text)]
    ends = accumulate(len(word) + 1 for word in text)  # `encode` joins the words with spaces
    return [(end - 1 - len(word), end - 1) for word, end in zip(text, ends, strict=True)]


def first_tokens(example: Example) -> list[int | None]:
    """Each word's first position, or None if the word was cut off or the tokenizer drops it."""
    return [next(iter(example.tokens_in(*span)), None) for span in word_spans(example.text)]


class TokenClassification(Task):
    name = "token-classification"
    metric = TagScores
    auto_class = AutoModelForTokenClassification
    pipeline_tag = "token-classification"
    reads_words = True

    @property
    def main_metric(self) -> str:
        return "f1" if is_iob(self.labels) else "accuracy"

    def metric_options(self) -> dict[str, Any]:
        return {"entities": is_iob(self.labels)}

    @classmethod
    def from_cells(cls, cells: Sequence[Any], names: Sequence[str] = ()) -> Self:
        return cls([*names, *sorted({tag for cell in cells for tag in as_tags(cell)} - set(names))])

    def read_label(self, cell: Any, text: Any, pair: str | None) -> Any:
        if len(tags := as_tags(cell)) != len(text):
            raise ValueError(f"it has {len(text)} words and {len(tags)} tags, and needs one tag for each word")
        return tags

    def targets(self, example: Example, label: Any) -> dict[str, Any]:
        labels = np.full(len(example), IGNORED)
        for position, tag in zip(first_tokens(example), label, strict=True):
            if position is not None:
                labels[position] = self.label2id[tag]
        return {"labels": labels}

    def decode(self, example: Example, values: np.ndarray) -> tuple[Any, ...]:
        """Tags for a list of words, and spans for running text. The score is that of the least certain word."""
        positions = first_tokens(example)
        default_tag = "O" if "O" in self.labels else self.labels[0]
        tags = [default_tag if position is None else self.labels[values[position].argmax()] for position in positions]
        read = [position for position in positions if position is not None]
        score = float(softmax(values, axis=-1).max(-1)[read].min()) if read else 0.0
        if not isinstance(example.text, str):
            return tags, score

        words = word_spans(example.text)
        spans = [(label, words[first][0], words[last][1]) for label, first, last in self.entities(tags)]
        return [{"label": label, "text": example.text[a:b], "start": a, "end": b} for label, a, b in spans], score

    def entities(self, tags: list[str]) -> list[tuple[str, int, int]]:
        """Each entity with its first and last word. Tags that are not IOB mark single words."""
        if is_iob(self.labels):
            return get_entities(list(map(as_iobes, tags)))
        return [(tag, index, index) for index, tag in enumerate(tags)]

    def decisions(self, example: Example, values: np.ndarray) -> Decisions:
        tagged = np.flatnonzero(example.targets["labels"] != IGNORED)
        return values[tagged], example.targets["labels"][tagged]

    def by_class(self, predictions: Sequence[Any], references: Sequence[Any]) -> ClassFigures:
        sides = (predictions, references)
        return class_figures(
            *({(*group, row) for row, tags in enumerate(rows) for group in self.entities(tags)} for rows in sides)
        )
