"""A saved model with all that turns a table's rows into its results."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from datasets import Dataset
from transformers import PreTrainedConfig

from ..data import Columns, find_columns
from ..data.columns import column_names
from ..tasks import TokenClassification, task_of
from ..tasks.examples import joined
from ..tasks.rows import Inputs, read_inputs
from .limits import check_lengths
from .saved_model import ROWS, SavedModel, block_slices


def blocks(table: Dataset, columns: Columns, words: bool) -> Iterator[tuple[dict[str, list[Any]], list[Inputs]]]:
    """Split the table into blocks of bounded size. Yields each block's columns, and its rows' inputs to the model."""
    for batch in table.iter(ROWS):
        inputs = read_inputs(batch, columns, words=words)
        for part in block_slices(len(joined(text)) + len(pair or "") for text, pair in inputs):
            yield {name: cells[part] for name, cells in batch.items()}, inputs[part]


def columns_for(
    config: PreTrainedConfig,
    table: Dataset,
    source: str,
    text: Sequence[str],
    pair: str | None,
    label: str | Sequence[str] | None = None,
    labelled: bool = False,
) -> Columns:
    """The given columns, or those that the model was trained on, or else the likeliest."""
    trained = getattr(config, "columns", None)
    if trained is not None:
        present = {name.casefold() for name in column_names(table)}
        if not text and (len(trained["text"]) > 1 or trained["text"][0].casefold() in present):
            text = trained["text"]
        labels = [trained["label"]] if isinstance(trained["label"], str) else trained["label"]
        if labelled and not label and all(name.casefold() in present for name in labels):
            label = trained["label"]
        pair = pair or trained["pair"]
    columns = find_columns(table, source, text=text, pair=pair, label=label, labelled=labelled)
    if columns.pair and trained and not trained["pair"]:
        raise ValueError("The model was trained on single texts, not pairs. Name one column with --text.")
    return columns


class Predictor(SavedModel):
    """Runs a model's head, or embeds with a bare encoder.

    `prompt` goes before each text. It may name one of the model's own, such as `query` or `document`, and None stands
    for the model's default one.
    """

    def __init__(self, model: str | Path, command: str = "predict", prompt: str | None = None) -> None:
        super().__init__(model, command, prompt)
        self.task = task_of(self.config)
        if self.task is None:
            self.use_embeddings()
        elif self.prompt and isinstance(self.task, TokenClassification):
            raise ValueError(f"{model} tags each word, and would tag the prompt too. Leave out --prompt.")
        else:
            self.postprocessor = self.task

    @property
    def device(self) -> torch.device:
        return PartialState().device

    def check_lengths(self, table: Dataset, columns: Columns, source: str) -> None:
        rows = (row for batch in table.iter(ROWS) for row in read_inputs(batch, columns))
        will_cut = self.limit is not None
        check_lengths(self.config, self.tokenizer, rows, False, lambda index: f"Row {index + 1} of {source}", will_cut)
