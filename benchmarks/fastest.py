"""Time `nano` and four other small encoders, each in its fastest form. Writes benchmarks/fastest.json.

The BERTs run as ONNX Runtime's fused attention in int8, and the Transposers as `export --int8` writes them. In PyTorch,
the peer is all-MiniLM-L6-v2 with the Transposer's linear kernels. Models take turns, and tokenizing is not timed.

Usage: python -m benchmarks.fastest [--keep DIR] [--rounds N]
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import onnxruntime
import torch
from torch import nn
from transformers import AutoModel, PreTrainedTokenizerBase

from training.evaluation.control import control
from training.evaluation.nano import MODELS
from training.jobs import parser, provenance
from training.sources import load
from transposer_hf.runtime.exported import GRAPH, Exported
from transposer_hf.runtime.timing import Batch, median_ratio, sample_batches
from transposer_hf.storage.files import write_json
from transposer_hf.storage.loading import load_model, load_tokenizer
from transposer_hf.storage.packaged import CHECKPOINTS

from .meters import seconds
from .peers import teacher
from .stock import FUSED, FUSED_INT8, INT8, write_forms

TIMED = {name: model for name, model in MODELS.items() if not name.endswith("int8")}
AS_INSTALLED = "teacher, default session"  # with the optimiser that `Exported` turns off
SENTENCES, STS, ONE = "film review sentences, sorted", "STS-B sentences, sorted", "one short text"
TOKENS_128, SHUFFLED, TOKENS_8192 = "16 x 128 tokens", "film review sentences, shuffled", "8,192 tokens"
BATCHES = 8


def workloads(tokenizer: PreTrainedTokenizerBase, root: Path | None) -> dict[str, list[Batch]]:
    reviews = load("rotten_tomatoes", root)["train"].shuffle(0, keep_in_memory=True)[:2048]["text"]
    sts = load("stsb", root)["validation"]["sentence1"][:]
    articles = load("wikipedia", root)["train"][:40]["text"]
    return {
        SENTENCES: sample_batches(tokenizer, reviews, BATCHES, sort=True),
        STS: sample_batches(tokenizer, sts, BATCHES, sort=True),
        ONE: sample_batches(tokenizer, [sorted(sts, key=len)[len(sts) // 2]], 1) * 100,
        TOKENS_128: sample_batches(tokenizer, [text for text in articles if len(text) > 1000][:16], 1, limit=128),
        SHUFFLED: sample_batches(tokenizer, reviews, BATCHES),
        TOKENS_8192: sample_batches(tokenizer, [" ".join(articles)], 1, limit=8192),
    }


@torch.no_grad()
def run(model: nn.Module, batches: Sequence[Batch]) -> None:
    for batch in batches:
        model(**batch)


def compare(models: Mapping[str, nn.Module], batches: Mapping[str, Sequence[Batch]], rounds: int) -> dict[str, Any]:
    """Each model's median time on its own batches, and its speed over the teacher's, after a round to warm up."""
    turns = [[seconds(partial(run, models[name], batches[name])) for name in models] for _ in range(rounds + 1)]
    times = dict(zip(models, zip(*turns[1:], strict=True), strict=True))
    return {
        name: {"seconds": median(own), "speedup": median_ratio(times["teacher"], own)} for name, own in times.items()
    }


def graphs(folder: Path) -> dict[str, nn.Module]:
    write_forms([(model, INT8 if model in CHECKPOINTS else FUSED, folder / name) for name, model in TIMED.items()])
    paths = {name: folder / name / (INT8 if model in CHECKPOINTS else FUSED_INT8) for name, model in TIMED.items()}
    found = {name: Exported(path, ["sentence_embedding"]) for name, path in paths.items()}
    found[AS_INSTALLED] = default = Exported(paths["teacher"], ["sentence_embedding"])
    default.session = onnxruntime.InferenceSession(paths["teacher"] / GRAPH, default.session.get_session_options())
    return dict(found)


def main() -> None:
    command = parser(__doc__, jobs=False)
    command.add_argument("--keep", type=Path, metavar="DIR", help="keep the graphs there, and reuse them")
    command.add_argument("--rounds", type=int, default=9, metavar="N")
    options = command.parse_args()
    work = {name: workloads(load_tokenizer(model), options.data_root) for name, model in TIMED.items()}
    work[AS_INSTALLED] = work["teacher"]
    plain = {"teacher": control(teacher(8192))} | {name: load_model(AutoModel, name) for name in CHECKPOINTS}
    results: dict[str, Any] = {}
    with TemporaryDirectory() as temporary:
        runtimes = {
            "int8": (graphs(options.keep or Path(temporary)), (SENTENCES, STS, ONE, TOKENS_128)),
            "PyTorch": (plain, (SENTENCES, SHUFFLED, ONE, TOKENS_8192)),
        }
        for runtime, (models, titles) in runtimes.items():
            for title in titles:
                rounds = options.rounds if runtime == "int8" else options.rounds // 3 + 1
                found = compare(models, {name: work[name][title] for name in models}, rounds)
                print(runtime, title, {name: round(figures["speedup"], 2) for name, figures in found.items()})
                results.setdefault(runtime, {})[title] = found
    write_json(Path(__file__).with_suffix(".json"), results | provenance())


if __name__ == "__main__":
    main()
