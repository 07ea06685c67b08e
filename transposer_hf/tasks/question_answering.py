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

from .base import Metric, Task
from .calibration import Decisions
from .cells import as_literal, is_blank, spelling
from .examples import Example

LONGEST_ANSWER = 30  # tokens


def answer_words(answer: str) -> list[str]:
    """SQuAD's normal form: lower case, without punctuation or articles."""
    bare = answer.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def overlap(predicted: list[str], true: list[str]) -> float:
    shared = (Counter(predicted) & Counter(true)).total()
    return 2 * shared / (len(predicted) + len(true)) if shared else 0.0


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
            "f1": sum(max(overlap(predicted, answer) for answer in true) for predicted, true in rows) / len(rows),
            "exact_match": sum(predicted in true for predicted, true in rows) / len(rows),
        }


class QuestionAnswering(Task):
    name = "question-answering"
    metric = AnswerScores
    main_metric = "f1"
    auto_class = AutoModelForQuestionAnswering
    pipeline_tag = "question-answering"

    @classmethod
    def from_cells(cls, cells: Sequence[Any], names: Sequence[str] = ()) -> Self:
        return cls(["start", "end"])

    def suits_head(self, config: PreTrainedConfig) -> bool:
        return "".join(config.architectures or []).endswith("ForQuestionAnswering")

    def read_label(self, cell: Any, text: Any, pair: str | None) -> Any:
        """SQuAD's record, or the answer as plain text. An answer that is not in the context is no label."""
        assert pair is not None
        value = as_literal(cell)
        record = value if isinstance(value, dict) else {"text": value}
        answers, starts = (
            item if isinstance(item, list) else [item] for item in (record.get("text"), record.get("answer_start"))
        )
        found = []
        for item, start in zip_longest(answers, starts):
            if not is_blank(item) and (answer := spelling(item)) in pair:
                stated = isinstance(start, int) and start >= 0 and pair.startswith(answer, start)
                found.append((answer, start if stated else pair.index(answer)))
        return {"text": [answer for answer, _ in found], "answer_start": [at for _, at in found]} if found else None

    def targets(self, example: Example, label: Any) -> dict[str, Any]:
        """The first answer's tokens, or the first token of all if that answer was cut off."""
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
        ends = np.pad(ends, (0, LONGEST_ANSWER - 1), constant_values=-np.inf)
        spans = starts[:, None] + sliding_window_view(ends, LONGEST_ANSWER)  # [first token, further tokens]
        first, further = np.unravel_index(spans.argmax(), spans.shape)
        return example.pair[example.spans[first, 0] : example.spans[first + further, 1]], float(np.exp(spans.max()))
