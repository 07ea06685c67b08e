"""Texts as a model reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

Text = str | list[str]  # a list holds the words of a text that is tagged word by word
CHUNK = 256  # texts tokenized at once; the tokenizer's own records are far larger than an `Example`


@dataclass
class Example:
    text: Text
    pair: str | None
    inputs: dict[str, np.ndarray]  # [L] each: the arguments of `forward`
    tokens: np.ndarray  # [T] the positions of the tokens of the last text: `pair`, or else `text`
    spans: np.ndarray  # [T, 2] the characters of each of those tokens
    cut: bool
    targets: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.inputs["input_ids"])

    def tokens_in(self, start: int, end: int) -> np.ndarray:
        """The positions of the tokens that overlap these characters of the last text."""
        return self.tokens[np.searchsorted(self.spans[:, 1], start, "right") : np.searchsorted(self.spans[:, 0], end)]


def encode(
    tokenizer: PreTrainedTokenizerBase,
    texts: Sequence[Text],
    pairs: Sequence[str] | None = None,
    limit: int | None = None,
) -> Iterator[Example]:
    """Tokenize the texts whole, or up to `limit` tokens."""
    for start in range(0, len(texts), CHUNK):
        chunk = texts[start : start + CHUNK]
        strings = [text if isinstance(text, str) else " ".join(text) for text in chunk]
        seconds = None if pairs is None else list(pairs[start : start + CHUNK])
        whole = tokenizer(strings, seconds, truncation=False, verbose=False)
        for index, text in enumerate(chunk):
            pair = None if seconds is None else seconds[index]
            batch, row = whole, index
            if cut := limit is not None and len(whole["input_ids"][index]) > limit:
                batch, row = (
                    tokenizer([(strings[index], pair) if pair else strings[index]], truncation=True, max_length=limit),
                    0,
                )
            last = 0 if pair is None else 1
            tokens = np.flatnonzero([sequence == last for sequence in batch.sequence_ids(row)]).astype(np.int32)
            spans = np.array(batch.encodings[row].offsets, np.int32).reshape(-1, 2)[tokens]
            inputs = {name: np.array(rows[row], np.int32) for name, rows in batch.items()}
            yield Example(text, pair, inputs, tokens, spans, cut)
