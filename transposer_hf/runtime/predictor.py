"""A saved model with all that turns a table's rows into its results."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

from accelerate import PartialState
from datasets import Dataset
from torch import nn
from transformers import AutoModel, PreTrainedConfig

from ..data import Columns, find_columns
from ..storage.loading import EXPORTED, as_encoder, load_config, load_model, load_tokenizer, resolve_model
from ..tasks import Decoder, Embedding, encode, task_of
from ..tasks.examples import joined
from ..tasks.rows import Inputs, read_inputs
from .batches import infer, length_limit
from .limits import check_lengths

ROWS, CHARACTERS = 2048, 2_000_000  # the most that are read, sorted by length, and written at a time


def blocks(table: Dataset, columns: Columns, words: bool) -> Iterator[tuple[dict[str, list[Any]], list[Inputs]]]:
    """The table in runs of rows whose tokens take little memory, each with what the model reads of them."""
    for batch in table.iter(ROWS):
        inputs = read_inputs(batch, columns, words=words)
        ends = accumulate(len(joined(text)) + len(pair or "") for text, pair in inputs)
        for _, group in groupby(enumerate(ends), lambda row: row[1] // CHARACTERS):
            rows = [row for row, _ in group]
            part = slice(rows[0], rows[-1] + 1)
            yield {name: cells[part] for name, cells in batch.items()}, inputs[part]


def columns_for(
    config: PreTrainedConfig,
    table: Dataset,
    source: str,
    text: Sequence[str],
    pair: str | None,
    label: str | None = None,
    labelled: bool = False,
) -> Columns:
    """The given columns, or those that the model was trained on, or else the likeliest."""
    trained = getattr(config, "columns", None)
    if trained is not None:
        present = {name.casefold() for name in table.column_names}
        if not text and (len(trained["text"]) > 1 or trained["text"][0].casefold() in present):
            text = trained["text"]
        if labelled and not label and trained["label"].casefold() in present:
            label = trained["label"]
        pair = pair or trained["pair"]
    columns = find_columns(table, source, text=text, pair=pair, label=label, labelled=labelled)
    if columns.pair and trained and not trained["pair"]:
        raise ValueError("The model was trained on single texts, not pairs. Name one column with --text.")
    return columns


class Predictor:
    """Runs a model's head, or embeds with a bare encoder. A folder from `export` runs as its graph."""

    def __init__(self, model: str | Path, command: str = "predict") -> None:
        self.model, self.source = model, resolve_model(model)
        self.config, self.tokenizer = as_encoder(load_config(model), command), load_tokenizer(model)
        self.task, self.limit = task_of(self.config), length_limit(self.config, self.tokenizer)
        self.decoder: Decoder = self.task or Embedding.from_pretrained(self.source, self.config)
        if isinstance(self.decoder, Embedding) and self.limit:
            self.limit = min(self.limit, self.decoder.limit or self.limit)
        self.cut = 0  # texts so far that were longer than the limit

    @cached_property
    def network(self) -> nn.Module:
        record = Path(self.source) / EXPORTED
        if record.exists() and (self.task or "sentence_embedding" in json.loads(record.read_text())["outputs"]):
            from .graphs import Exported  # it needs the `export` extra

            return Exported(self.source, None if self.task else ["sentence_embedding"])
        return load_model(self.task.auto_class if self.task else AutoModel, self.model).to(PartialState().device)

    def check_lengths(self, table: Dataset, columns: Columns, source: str) -> None:
        rows = (row for batch in table.iter(ROWS) for row in read_inputs(batch, columns))
        check_lengths(self.config, self.tokenizer, rows, False, lambda index: f"Row {index + 1} of {source}")

    def __call__(self, rows: Sequence[Inputs]) -> list[tuple[Any, ...]]:
        """The decoder's outputs for each row."""
        examples = list(encode(self.tokenizer, [text for text, _ in rows], [pair for _, pair in rows], self.limit))
        self.cut += sum(example.cut for example in examples)
        return infer(self.network, self.decoder, examples, self.tokenizer.pad_token_id)
