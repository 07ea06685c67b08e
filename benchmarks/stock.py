"""The texts, model folders and graphs of one run. Each is made when a job first asks for it."""

import logging
import shutil
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx import TensorProto
from onnxruntime.quantization import quantize_dynamic
from transformers import AutoModel, PreTrainedTokenizerBase

from training.jobs import start_worker
from training.sources import load
from transposer_hf.runtime.exported import GRAPH, Exported
from transposer_hf.runtime.graphs import Served, write_graph
from transposer_hf.runtime.int8 import quantise
from transposer_hf.storage.loading import load_model, load_tokenizer, resolve_model
from transposer_hf.tasks import Embedding
from transposer_hf.workflows.export import example_batch

from .peers import FusedBert, teacher

MINI, NANO, MINILM, WINDOWS, BERT = "mini", "nano", "MiniLM", "MiniLM on windows", "BERT"
POSITIONS = {MINILM: 512, BERT: 8192}
ONNX, INT8, FUSED, FUSED_INT8 = "ONNX", "ONNX int8", "fused ONNX", "fused ONNX int8"
ONE, SHORT, MIXED, LONG = "one short text", "1,000 short texts", "mixed lengths", "long documents"
WINDOW = 500  # tokens; this leaves room for the special ones, and for a word that a cut splits anew


@dataclass(frozen=True)
class Sizes:
    short: int = 1000  # texts
    mixed: int = 48
    document: int = 2000  # tokens
    lengths: tuple[int, ...] = (128, 512, 2048, 8192, 32_768)


SMOKE = Sizes(short=8, mixed=3, document=510, lengths=(32, 600))


@dataclass(frozen=True)
class Workload:
    texts: list[str]  # shortest first
    batch_size: int
    calls: int = 1  # in a turn, where one is too brief to time


def write_form(source: str, form: str, folder: Path) -> None:
    """The graph that `export` writes, without its checks. Fused graphs are ONNX Runtime's own way with a BERT."""
    network, tokenizer = load_model(AutoModel, source), load_tokenizer(source)
    example = example_batch(tokenizer, 256)
    if form == INT8:
        quantise(network, example)
    graph: Any = FusedBert(network) if form == FUSED else network
    (folder / form).mkdir(parents=True, exist_ok=True)
    outputs = ["sentence_embedding", "last_hidden_state"]
    write_graph(Served(graph, Embedding(normalize=True)), example, outputs, folder / form / GRAPH)
    if form == FUSED:
        logging.getLogger().setLevel(logging.ERROR)
        (folder / FUSED_INT8).mkdir(exist_ok=True)
        options = {"DefaultTensorType": TensorProto.FLOAT}  # ONNX cannot infer what the fused operator returns
        quantize_dynamic(folder / FUSED / GRAPH, folder / FUSED_INT8 / GRAPH, extra_options=options)


def write_forms(forms: Sequence[tuple[str, str, Path]]) -> None:
    """Those that are missing, side by side, since tracing uses one core. Each is the arguments of `write_form`."""
    due = [(source, form, folder) for source, form, folder in forms if not (folder / form / GRAPH).exists()]
    with ProcessPoolExecutor(min(torch.get_num_threads(), 4), get_context("spawn"), start_worker) as pool:
        for future in [pool.submit(write_form, *arguments) for arguments in due]:
            future.result()


@dataclass
class Stock:
    folder: Path
    data_root: Path | None
    sizes: Sizes
    rounds: int

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        """The teacher's, without its limit. Every model here uses it."""
        return load_tokenizer(MINI)

    def count(self, texts: Sequence[str]) -> list[int]:
        return list(map(len, self.tokenizer(list(texts)).input_ids))

    def cut(self, text: str, tokens: Sequence[int]) -> list[str]:
        """The start of a text, in parts of about these lengths."""
        starts = [start for start, _ in self.tokenizer.backend_tokenizer.encode(text).offsets[1:-1]] + [len(text)]
        ends = (starts[min(end, len(starts) - 1)] for end in accumulate(tokens, initial=0))
        return [text[start:end] for start, end in pairwise(ends)]

    def as_read_by(self, name: str, texts: list[str]) -> list[str]:
        if name != WINDOWS:
            return texts
        windows = [WINDOW] * -(-self.sizes.document // WINDOW)
        return [window for text in texts for window in self.cut(text, windows)]

    @cached_property
    def prose(self) -> str:
        """Real text, since the cost of `same` follows how often words repeat."""
        return " ".join(load("wikipedia", self.data_root)["train"][:100]["text"])[: 6 * max(Sizes.lengths)]

    @cached_property
    def ids(self) -> torch.Tensor:
        return torch.tensor(self.tokenizer(self.prose).input_ids)

    @cached_property
    def workloads(self) -> dict[str, Workload]:
        """The batch sizes leave little padding, which only the peers would pay for."""
        rows = load("stsb", self.data_root)["validation"].shuffle(0, keep_in_memory=True)
        sentences = rows[: self.sizes.short]["sentence1"]
        short = [text for _, text in sorted(zip(self.count(sentences), sentences, strict=True))]
        mixed = np.geomspace(8, min(10 * self.sizes.mixed + 20, WINDOW), self.sizes.mixed).astype(int).tolist()
        return {
            ONE: Workload([short[len(short) // 2]], 1, calls=min(20, self.sizes.mixed)),
            SHORT: Workload(short, 32),
            MIXED: Workload(self.cut(self.prose, mixed), 4),
            LONG: Workload(self.cut(self.prose, [self.sizes.document] * 2), 1),
        }

    def source(self, name: str) -> str:
        """A model's folder. The teacher's copy leaves out its settings that would cut texts at 256 tokens."""
        if name in (MINI, NANO):
            return resolve_model(name)
        name = MINILM if name == WINDOWS else name
        if not (folder := self.folder / name).exists():
            teacher(POSITIONS[name]).save_pretrained(folder)
            load_tokenizer(MINI).save_pretrained(folder)
        return str(folder)

    @cached_property
    def graphs(self) -> Path:
        folder = self.folder / "graphs"
        forms = [(name, form) for name in (MINI, BERT) for form in (ONNX, INT8)]
        write_forms([(self.source(name), form, folder / name) for name, form in forms])
        return folder

    def exported(self, name: str, form: str) -> Exported:
        """A new session, which holds no memory from earlier texts. BERT's graph is also the teacher's."""
        return Exported(self.graphs / (name if name == MINI else BERT) / form, ["sentence_embedding"])

    def scratch(self) -> Path:
        """An empty folder, until the next call."""
        shutil.rmtree(folder := self.folder / "scratch", ignore_errors=True)
        folder.mkdir()
        return folder
