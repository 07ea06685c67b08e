"""Running a saved model on texts, from its graph or its weights. Nothing here needs the `train` extra."""

import copy
import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import nn
from transformers import AutoModel

from ..storage.exports import EXPORT_RECORD, GRAPH_FILES, changed_since_export, weight_files
from ..storage.files import find_file, read_json
from ..storage.loading import as_encoder, load_config, load_model, load_tokenizer, resolve_model
from ..storage.sentence_files import SentenceFiles
from ..tasks.embedding import Embedding
from ..tasks.examples import Postprocessor, Text, encode, joined
from .batches import collate, infer
from .limits import saved_length_limit, table_size
from .passages import split_passages
from .samples import SAMPLE_ROWS

if TYPE_CHECKING:
    from ..tasks import Task

logger = logging.getLogger(__name__)

ROWS, CHARACTERS = 2048, 2_000_000  # the most that are read, sorted by length, and written at a time
# How far a graph without checksums may be from its weights: a share of how much the outputs vary between texts, and a
# share of their size, since they hardly vary for a model that does not know the texts' words.
FLOAT32_TOLERANCES, INT8_TOLERANCES = (1e-3, 1e-5), (0.2, 1e-3)
STALE_GRAPH = "%s runs from its weights and not from model.onnx, because %s. Export it again."


def block_slices(sizes: Iterable[int]) -> Iterator[slice]:
    """Split rows with these numbers of characters into runs that are bounded by `ROWS` and `CHARACTERS`."""
    for _, group in groupby(enumerate(accumulate(sizes)), lambda row: (row[0] // ROWS, row[1] // CHARACTERS)):
        rows = [row for row, _ in group]
        yield slice(rows[0], rows[-1] + 1)


class SavedModel:
    """What `Predictor` and `Embedder` share. A model from `export` runs as its graph."""

    task: Task | None = None
    postprocessor: Postprocessor

    def __init__(self, model: str | Path, command: str, prompt: str | None = None) -> None:
        self.model, self.source = model, resolve_model(model)
        self.config, self.tokenizer = as_encoder(load_config(model), command), load_tokenizer(model)
        self.sentence_files = SentenceFiles.read(self.source, self.config)
        self.sentence_files.check_supported(model)
        self.prompt = self.sentence_files.resolve_prompt(prompt)
        self.limit = saved_length_limit(self.config, self.tokenizer, self.sentence_files)
        self.cut = 0  # texts so far that were longer than the limit

    def use_embeddings(self) -> None:
        """Give a vector for each text, pooled as the model's files and the prompt require."""
        embedding = Embedding.from_saved(self.config, self.sentence_files)
        self.postprocessor = embedding.with_prompt(self.prompt, self.tokenizer, self.sentence_files)

    def with_prompt(self, prompt: str | None) -> Self:
        """An encoder with another prompt and its own count of cut texts, which shares this one's network."""
        other = copy.copy(self)
        other.network, other.prompt, other.cut = self.network, self.sentence_files.resolve_prompt(prompt), 0
        other.use_embeddings()
        return other

    def split(self, texts: Sequence[str], tokens: int) -> list[list[tuple[int, int]]]:
        """The spans of each text's passages. They are shorter than `tokens` if the model could not read so many."""
        if limit := self.limit or table_size(self.config):
            tokens = min(tokens, max(limit - len(self.tokenizer(self.prompt).input_ids), 1))
        return split_passages(self.tokenizer, texts, tokens)

    @property
    def device(self) -> torch.device:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")

    @cached_property
    def network(self) -> nn.Module:
        return self.load_graph() or self.load_weights().to(self.device)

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
        output = "sentence_embedding" if self.sentence_files.pools_prompt else "last_hidden_state"
        if not self.task and output not in record["outputs"]:  # the graph of a head that is not run here
            return None

        from .exported import Exported  # it needs onnxruntime

        path, _ = (find_file(self.source, name) for name in GRAPH_FILES)
        graph = Exported(Path(str(path)).parent, None if self.task else [output])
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
        except KeyError, InvalidArgument:  # the graph has other inputs, another head or a smaller vocabulary
            return False
        expected = self.postprocessor.select(output, mask)
        if found.shape != expected.shape:
            return False
        if expected.ndim == 3:  # a row for each real token
            found, expected = found[mask.bool()], expected[mask.bool()]
        of_spread, of_size = INT8_TOLERANCES if record["int8"] else FLOAT32_TOLERANCES
        allowed = of_spread * (expected - expected.mean(0)).norm() + of_size * expected.norm()
        return bool((found - expected).norm() <= allowed)

    def __call__(self, rows: Sequence[tuple[Text, str | None]]) -> list[tuple[Any, ...]]:
        """The postprocessor's outputs for each text and its pair."""
        texts = [self.prompt + joined(text) if self.prompt else text for text, _ in rows]
        examples = list(encode(self.tokenizer, texts, [pair for _, pair in rows], self.limit))
        self.cut += sum(example.cut for example in examples)
        return infer(self.network, self.postprocessor, examples, self.tokenizer.pad_token_id)
