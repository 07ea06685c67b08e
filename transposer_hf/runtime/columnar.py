"""A block of texts in, Arrow columns of results out. Tokenizing and running are apart, so that they can overlap."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from tokenizers import Encoding
from torch import Tensor
from transformers import AutoModelForSequenceClassification, PreTrainedTokenizerBase

from ..tasks.examples import encode, joined
from ..tasks.rows import Inputs
from .batches import infer, inference_budget, run_batches, split_by_tokens
from .predictor import Predictor


class TokenizedBlock:
    """Creating it tokenizes the rows that have a text, and `run` gives what calling the `predictor` on them would.

    A result for a whole text needs no `Example`, whose offsets cost as much as a small model does on a short text.
    """

    def __init__(self, predictor: Predictor, inputs: Sequence[Inputs]) -> None:
        self.predictor, tokenizer, prompt = predictor, predictor.tokenizer, predictor.prompt
        self.has_text = np.array([bool(text) and pair != "" for text, pair in inputs], bool)
        rows = [inputs[row] for row in np.flatnonzero(self.has_text).tolist()]
        texts, pairs = [prompt + joined(text) if prompt else text for text, _ in rows], [pair for _, pair in rows]
        if predictor.task and predictor.task.auto_class is not AutoModelForSequenceClassification:
            self.examples, self.batches = list(encode(tokenizer, texts, pairs, predictor.limit)), []
            self.cut = sum(example.cut for example in self.examples)
        else:
            strings = [text if pair is None else (text, pair) for text, pair in zip(texts, pairs, strict=True)]
            encodings, self.cut = encode_without_offsets(tokenizer, strings, predictor.limit)
            budget = inference_budget(predictor.network)
            self.examples, self.batches = [], list(padded_batches(tokenizer, encodings, budget))

    def run(self) -> list[pa.Array]:
        """A column for each of the postprocessor's outputs, with null in the rows without a text."""
        network, postprocessor = self.predictor.network, self.predictor.postprocessor
        if self.batches:
            values = np.concatenate(list(run_batches(network, postprocessor, (batch for _, batch in self.batches))))
            values = values[np.argsort(np.concatenate([rows for rows, _ in self.batches]))]
            if self.predictor.task is None:
                vectors = np.zeros((len(self.has_text), values.shape[1]), np.float32)
                vectors[self.has_text] = values
                blank = pa.array(~self.has_text)
                return [pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), values.shape[1], mask=blank)]
            no_example: Any = None
            outputs = [postprocessor.decode(no_example, row) for row in values]
        else:
            outputs = infer(network, postprocessor, self.examples, self.predictor.tokenizer.pad_token_id)
        positions = pa.array(self.has_text.cumsum() - 1, mask=~self.has_text)
        return [
            pa.array([row[index] for row in outputs]).take(positions) for index in range(len(postprocessor.outputs))
        ]


def encode_without_offsets(
    tokenizer: PreTrainedTokenizerBase, strings: list[Any], limit: int | None
) -> tuple[list[Encoding], int]:
    """The tokens of each text or pair, up to `limit`, and how many were cut to that."""
    tokenizer.backend_tokenizer.no_truncation()  # the last call of the tokenizer leaves its settings behind
    encodings = tokenizer.backend_tokenizer.encode_batch_fast(strings)
    too_long = [] if limit is None else [row for row, encoding in enumerate(encodings) if len(encoding) > limit]
    for row in too_long:
        (encodings[row],) = tokenizer([strings[row]], truncation=True, max_length=limit).encodings
    return encodings, len(too_long)


def padded_batches(
    tokenizer: PreTrainedTokenizerBase, encodings: list[Encoding], budget: int
) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
    """Each batch's indices in `encodings`, and the model's inputs for them, padded on the right."""
    fields = {"input_ids": ("ids", tokenizer.pad_token_id or 0)}
    if "token_type_ids" in tokenizer.model_input_names:
        fields["token_type_ids"] = ("type_ids", 0)
    for rows in split_by_tokens(encodings, budget):
        lengths = np.array([len(encodings[row]) for row in rows])
        mask = np.arange(lengths[0]) < lengths[:, None]  # [B, L]
        batch = {"attention_mask": mask.astype(np.int64)}
        for name, (field, padding) in fields.items():
            batch[name] = np.full(mask.shape, padding, np.int64)
            batch[name][mask] = np.fromiter(chain.from_iterable(getattr(encodings[row], field) for row in rows), int)
        yield rows, {name: torch.from_numpy(values) for name, values in batch.items()}
