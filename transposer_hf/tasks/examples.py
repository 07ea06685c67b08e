"""Texts as a model reads them, and the interface that turns its output into results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from torch import Tensor
from transformers import PreTrainedTokenizerBase

Text = str | list[str]  # a list holds the words of a text that is tagged word by word
IGNORED = -100
TEXTS_PER_CHUNK = 256  # bounds memory, since the tokenizer's own records are far larger than an `Example`


@dataclass
class Example:
    text: Text
    pair: str | None
    inputs: dict[str, np.ndarray]  # [L] each: the arguments of `forward`
    tokens: np.ndarray  # [T] the positions of the tokens of the last text: `pair`, or else `text`
    spans: np.ndarray  # [T, 2] the characters of each of those tokens
    cut: bool  # whether the text was truncated
    targets: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.inputs["input_ids"])

    def tokens_in(self, start: int, end: int) -> np.ndarray:
        """The positions of the tokens that overlap these characters of the last text."""
        return self.tokens[np.searchsorted(self.spans[:, 1], start, "right") : np.searchsorted(self.spans[:, 0], end)]


class Postprocessor(Protocol):
    """Turns a model's output into the columns that `predict` adds."""

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of those columns."""

    def select(self, output: Any, mask: Tensor) -> Tensor:
        """The part of a batch's output that `decode` needs, with a row for each text."""

    def decode(self, example: Example, values: np.ndarray) -> tuple[Any, ...]:
        """One value for each of `outputs`, from one row of `select`."""


def joined(text: Text) -> str:
    return text if isinstance(text, str) else " ".join(text)


def encode(
    tokenizer: PreTrainedTokenizerBase,
    texts: Sequence[Text],
    pairs: Sequence[str | None] | None = None,
    limit: int | None = None,
) -> Iterator[Example]:
    """Tokenize the texts whole, or up to `limit` tokens."""
    rows = list(zip(texts, pairs or [None] * len(texts), strict=True))
    for start in range(0, len(rows), TEXTS_PER_CHUNK):
        chunk = rows[start : start + TEXTS_PER_CHUNK]
        strings: list[Any] = [joined(text) if pair is None else (joined(text), pair) for text, pair in chunk]
        whole = tokenizer(strings, truncation=False, verbose=False)
        for index, (text, pair) in enumerate(chunk):
            batch, row = whole, index
            if cut := limit is not None and len(whole["input_ids"][index]) > limit:
                batch, row = tokenizer([strings[index]], truncation=True, max_length=limit), 0
            last = 0 if pair is None else 1
            tokens = np.flatnonzero([sequence == last for sequence in batch.sequence_ids(row)]).astype(np.int32)
            spans = np.array(batch.encodings[row].offsets, np.int32).reshape(-1, 2)[tokens]
            inputs = {name: np.array(column[row], np.int32) for name, column in batch.items()}
            yield Example(text, pair, inputs, tokens, spans, cut)
