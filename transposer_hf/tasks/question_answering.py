"""The span of a context (the pair) that answers a question (the text)."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, ClassVar, Self

import numpy as np
import torch
from datasets import List, Value
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import log_softmax
from torch import Tensor
from transformers import AutoModelForQuestionAnswering, PreTrainedConfig

from ..data.parsing import as_literal, as_number, is_blank
from ..storage.heads import head_of
from .base import Metric, Task
from .calibration import Decisions
from .cells import as_text, quoted
from .examples import Example

MAX_ANSWER_TOKENS = 30


def answer_words(answer: str) -> list[str]:
    """SQuAD's normal form: lower case, without punctuation or articles."""
    bare = answer.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def word_f1(predicted: list[str], true: list[str]) -> float:
    shared = (Counter(predicted) & Counter(true)).total()
    return 2 * shared / (len(predicted) + len(true)) if shared else 0.0


def is_answer(label: Any) -> bool:
    """Whether a label is SQuAD's `{"text": [...], "answer_start": [...]}`, or a list with an object for each answer."""
    if isinstance(label, list):
        return any(isinstance(item, dict) and "answer_start" in item for item in label)
    return isinstance(label, dict) and "text" in label


def answers_in(cell: Any) -> list[tuple[Any, Any]]:
    """Each answer's text, and its offset if one is given."""
    value = as_literal(cell)
    answers: list[tuple[Any, Any]] = []
    for item in value if isinstance(value, list) else [value]:
        record = item if isinstance(item, dict) else {"text": item}
        if "text" not in record:
            raise ValueError(f'its answer {quoted(cell)} has no "text"')
        texts, starts = (x if isinstance(x, list) else [x] for x in (record["text"], record.get("answer_start")))
        answers += zip_longest(texts, starts)
    return answers


def nearest_occurrence(answer: str, context: str, offset: int) -> int:
    """Offsets are often a little off, as when a tool counted an emoji or a line break as two characters."""
    before, after = context.rfind(answer, 0, offset + len(answer)), context.find(answer, offset)
    return min((start for start in (before, after) if start >= 0), key=lambda start: abs(start - offset))


class AnswerScores(Metric):
    """SQuAD 1.1's word F1 and exact match, each against the closest of a question's answers."""

    columns: ClassVar = {
        "predictions": Value("string"),
        "references": {"text": List(Value("string")), "answer_start": List(Value("int64"))},
    }

    def _compute(self, predictions: list[str], references: list[dict[str, Any]]) -> dict[str, float]:
        rows = [
            (answer_words(predicted), [answer_words(answer) for answer in answers["text"]])
            for predicted, answers in zip(predictions, references, strict=True)
        ]
        return {
            "f1": sum(max(word_f1(predicted, answer) for answer in true) for predicted, true in rows) / len(rows),
            "exact_match": sum(predicted in true for predicted, true in rows) / len(rows),
        }


class QuestionAnswering(Task):
    name = "question-answering"
    metric = AnswerScores
    main_metric = "f1"
    auto_class = AutoModelForQuestionAnswering
    pipeline_tag = "question-answering"
    unusable_label = "without an answer that is in the context"

    @classmethod
    def from_cells(cls, cells: Sequence[Any], names: Sequence[str] = ()) -> Self:
        return cls(["start", "end"])

    def suits_head(self, config: PreTrainedConfig) -> bool:
        return head_of(config) == "QuestionAnswering"

    def read_label(self, cell: Any, text: Any, pair: str | None) -> Any:
        """SQuAD's record, or the answer as plain text. An answer that is not in the context is no label."""
        assert pair is not None
        found = [
            (answer, nearest_occurrence(answer, pair, int(min(max(as_number(start) or 0, 0), len(pair)))))
            for item, start in answers_in(cell)
            if not is_blank(item) and (answer := as_text(item)) in pair
        ]
        return {"text": [answer for answer, _ in found], "answer_start": [at for _, at in found]} if found else None

    def targets(self, example: Example, label: Any) -> dict[str, Any]:
        """The first answer's tokens, or position 0 if that answer was truncated."""
        start = label["answer_start"][0]
        tokens = example.tokens_in(start, start + len(label["text"][0]))
        first, last = tokens[[0, -1]] if len(tokens) else (0, 0)
        return {"start_positions": np.int64(first), "end_positions": np.int64(last)}

    def decisions(self, example: Example, values: np.ndarray) -> Decisions:
        ends = np.array([example.targets["start_positions"], example.targets["end_positions"]])
        if not np.isin(ends, example.tokens).all():  # the answer was cut off
            return super().decisions(example, values)
        return values[example.tokens].T, np.searchsorted(example.tokens, ends)

    def select(self, output: Any, mask: Tensor) -> Tensor:
        return torch.stack([output["start_logits"], output["end_logits"]], dim=-1)  # [B, L, 2]

    def decode(self, example: Example, values: np.ndarray) -> tuple[Any, ...]:
        """The likeliest span of the context, found in time linear in its length."""
        if example.pair is None or not len(example.tokens):
            return "", 0.0
        starts, ends = log_softmax(values[example.tokens], axis=0).T
        ends = np.pad(ends, (0, MAX_ANSWER_TOKENS - 1), constant_values=-np.inf)
        spans = starts[:, None] + sliding_window_view(ends, MAX_ANSWER_TOKENS)  # [first token, further tokens]
        first, further = np.unravel_index(spans.argmax(), spans.shape)
        return example.pair[example.spans[first, 0] : example.spans[first + further, 1]], float(np.exp(spans.max()))
