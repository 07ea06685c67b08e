"""A saved model with all that turns a table's rows into its results."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from datasets import Dataset
from torch import nn
from transformers import AutoModel, PreTrainedConfig

from ..data import Columns, find_columns
from ..data.columns import column_names
from ..storage.exports import EXPORT_RECORD, GRAPH_FILES, changed_since_export, weight_files
from ..storage.files import find_file, read_json
from ..storage.loading import as_encoder, load_config, load_model, load_tokenizer, resolve_model
from ..storage.sentence_files import SentenceFiles
from ..tasks import Embedding, Postprocessor, encode, task_of
from ..tasks.examples import joined
from ..tasks.rows import Inputs, read_inputs
from .batches import collate, infer
from .limits import check_lengths, saved_length_limit, table_size
from .samples import SAMPLE_ROWS

logger = logging.getLogger(__name__)

ROWS, CHARACTERS = 2048, 2_000_000  # the most that are read, sorted by length, and written at a time
# How far a graph without checksums may be from its weights, as a share of how much the outputs vary between texts.
FLOAT32_TOLERANCE, INT8_TOLERANCE = 1e-3, 0.2
STALE_GRAPH = "%s runs from its weights and not from model.onnx, because %s. Export it again."


def blocks(table: Dataset, columns: Columns, words: bool) -> Iterator[tuple[dict[str, list[Any]], list[Inputs]]]:
    """Split the table into blocks of bounded size. Yields each block's columns, and its rows' inputs to the model."""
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


class Predictor:
    """Runs a model's head, or embeds with a bare encoder. A model from `export` runs as its graph."""

    def __init__(self, model: str | Path, command: str = "predict") -> None:
        self.model, self.source = model, resolve_model(model)
        self.config, self.tokenizer = as_encoder(load_config(model), command), load_tokenizer(model)
        self.sentence_files = SentenceFiles.read(self.source, self.config)
        self.sentence_files.check_supported(model)
        self.task = task_of(self.config)
        self.postprocessor: Postprocessor = self.task or Embedding.from_saved(self.config, self.sentence_files)
        self.limit = saved_length_limit(self.config, self.tokenizer, self.sentence_files)
        self.cut = 0  # texts so far that were longer than the limit

    @cached_property
    def network(self) -> nn.Module:
        return self.load_graph() or self.load_weights().to(PartialState().device)

    def load_weights(self) -> nn.Module:
        return load_model(self.task.auto_class if self.task else AutoModel, self.model)

    def load_graph(self) -> nn.Module | None:
        """The model's exported graph, if it has one that was made from its present weights and settings."""
        try:
            record = read_json(self.source, EXPORT_RECORD)
        except ConnectionError:  # offline, a cached model runs from its weights
            return None
        if record is None:
            return None
        if changed := changed_since_export(self.source, self.sentence_files, record):
            logger.warning(STALE_GRAPH, self.model, f"its {' and '.join(changed)} changed after the export")
            return None
        if not self.task and "sentence_embedding" not in record["outputs"]:  # the graph of a head that is not run here
            return None

        from .graphs import Exported  # it needs the `export` extra

        path, _ = (find_file(self.source, name) for name in GRAPH_FILES)
        graph = Exported(Path(str(path)).parent, None if self.task else ["sentence_embedding"])
        if "checksums" not in record and weight_files(self.source) and not self.matches_weights(graph, record):
            logger.warning(STALE_GRAPH, self.model, "the two give different results")
            return None
        return graph

    @torch.no_grad()
    def matches_weights(self, graph: nn.Module, record: dict[str, Any]) -> bool:
        """Check a graph from release 0.1.0, which saved no checksums, by running it beside the weights."""
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

        texts = [text for text, _ in SAMPLE_ROWS[::7]]
        examples = encode(self.tokenizer, texts, None, min(self.limit or table_size(self.config) or 32, 32))
        batch = collate(list(examples), self.tokenizer.pad_token_id)
        mask, output = batch["attention_mask"], self.load_weights()(**batch)
        try:
            found = self.postprocessor.select(graph(**batch), mask)
        except (KeyError, InvalidArgument):  # the graph has other inputs, another head or a smaller vocabulary
            return False
        expected = self.postprocessor.select(output, mask)
        if found.shape != expected.shape:
            return False
        if expected.ndim == 3:  # a row for each real token
            found, expected = found[mask.bool()], expected[mask.bool()]
        tolerance = INT8_TOLERANCE if record["int8"] else FLOAT32_TOLERANCE
        spread, rounding = (expected - expected.mean(0)).norm(), 1e-5 * expected.norm()
        return bool((found - expected).norm() <= tolerance * spread + rounding)

    def check_lengths(self, table: Dataset, columns: Columns, source: str) -> None:
        rows = (row for batch in table.iter(ROWS) for row in read_inputs(batch, columns))
        will_cut = self.limit is not None
        check_lengths(self.config, self.tokenizer, rows, False, lambda index: f"Row {index + 1} of {source}", will_cut)

    def __call__(self, rows: Sequence[Inputs]) -> list[tuple[Any, ...]]:
        """The postprocessor's outputs for each row."""
        examples = list(encode(self.tokenizer, [text for text, _ in rows], [pair for _, pair in rows], self.limit))
        self.cut += sum(example.cut for example in examples)
        return infer(self.network, self.postprocessor, examples, self.tokenizer.pad_token_id)
