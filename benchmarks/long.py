"""The time and memory that very long texts take, each in a process of its own. Writes benchmarks/long.json.

Usage: python -m benchmarks.long [--only PATTERN]
"""

import re
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from datasets import Dataset

from training.jobs import parser, provenance, record
from training.sources import load
from transposer_hf import predict
from transposer_hf.engine.arguments import training_arguments
from transposer_hf.engine.scope import quieten_libraries
from transposer_hf.engine.task_model import load_for_task
from transposer_hf.engine.task_trainer import TaskTrainer
from transposer_hf.runtime.limits import MOST_TO_TRAIN
from transposer_hf.storage.loading import load_tokenizer
from transposer_hf.tasks import Classification, encode

WORK = {  # texts, and the tokens of each
    "predict, 2,048 tokens": (100, 2048),
    "predict, 1,000,000 tokens": (1, 1_000_000),
    "training step, 32,768 tokens": (1, 32_768),
    f"training step, {MOST_TO_TRAIN:,} tokens": (1, MOST_TO_TRAIN),
}


def wikipedia(count: int, tokens: int, root: Path | None) -> list[str]:
    text = " ".join(load("wikipedia", root)["train"][:600]["text"])[: 6 * count * tokens]
    starts = [start for start, _ in load_tokenizer("mini").backend_tokenizer.encode(text).offsets[1::tokens]]
    return [text[starts[row] : starts[row + 1]] for row in range(count)]


def measure(title: str, texts: list[str]) -> dict[str, Any]:
    """Loading the model and tokenizing count in `predict`'s time. Memory is the peak of the whole process, on Linux."""
    quieten_libraries()
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        if title.startswith("predict"):
            predict("mini", Dataset.from_dict({"text": texts}), Path(folder) / "embeddings.parquet")
        else:
            task = Classification(["a", "b"])
            model, tokenizer = load_for_task(task, "mini")
            (example,) = encode(tokenizer, texts)
            example.targets, args = task.targets(example, "a"), training_arguments(folder, max_steps=1, bf16=False)
            TaskTrainer(model, args, [example], tokenizer.pad_token_id, 1, title).train()
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    rate = {"tokens_per_second": WORK[title][0] * WORK[title][1] / seconds} if title.startswith("predict") else {}
    return rate | {"peak_gb": peak}


def main() -> None:
    command = parser(__doc__, jobs=False)
    command.add_argument("--only", default="", metavar="PATTERN")
    options = command.parse_args()
    for title, (count, tokens) in WORK.items():
        if re.search(options.only, title):
            with ProcessPoolExecutor(1, get_context("forkserver")) as process:
                result = process.submit(measure, title, wikipedia(count, tokens, options.data_root)).result()
            print(title, result)
            record(Path(__file__).with_suffix(".json"), {title: result | provenance()})


if __name__ == "__main__":
    main()
