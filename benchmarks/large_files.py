"""Rows a second and peak memory of `predict` on large files of short texts. Writes benchmarks/large_files.json.

`predict` embeds the file into Parquet with MODEL's int8 export, and is timed from its start to its exit. Its processes
share the cores, and the memory is that of the largest. Beside it, on the file's first rows and without loading, run the
bare graph on ready batches, in two ways of using the threads, and `SentenceTransformer.encode` with all-MiniLM-L6-v2.

Each measurement has its own process. The export and finished measurements are kept in --runs, and are not repeated.
With 384 dimensions, the output needs 3.5 GB of disk there for each million rows.

Usage: python -m benchmarks.large_files [--model MODEL] [--rows N ...] [--processes N ...] [--formats NAME ...]
"""

import socket
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset

from training.jobs import TEACHER, parser, record, run_jobs
from training.sources import load
from transposer_hf.engine.scope import quieten_libraries
from transposer_hf.runtime.batches import TOKENS_PER_THREAD
from transposer_hf.runtime.columnar import encode_without_offsets, padded_batches
from transposer_hf.runtime.exported import Exported
from transposer_hf.storage.exports import EXPORT_RECORD
from transposer_hf.storage.loading import load_tokenizer

from .meters import Figures, command, resident_peak, seconds, transposer
from .speed import MIB

NAME = "large_files"
WRITERS = {"csv": Dataset.to_csv, "jsonl": Dataset.to_json, "parquet": Dataset.to_parquet}


def short_texts(rows: int, root: Path | None) -> pa.Table:
    """SNLI's hypotheses, shuffled and repeated. A smaller table is the first part of a larger one."""
    texts = pa.array(load("snli", root)["train"]["hypothesis"][:])
    order = np.resize(np.random.default_rng(0).permutation(len(texts)), rows)
    return pa.table({"id": np.arange(rows), "text": texts.take(order)})


def with_rate(rows: int, figures: Figures) -> dict[str, Any]:
    return {"rows": rows, "rows_per_second": rows / figures["seconds"], **figures}


def launcher(processes: int) -> list[str]:
    if processes == 1:
        return [sys.executable]
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    threads = f"OMP_NUM_THREADS={max(torch.get_num_threads() // processes, 1)}"
    return ["env", threads, sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}", *address]


def time_predict(
    export: Path, scratch: Path, rows: int, suffix: str, processes: int, root: Path | None
) -> dict[str, Any]:
    with TemporaryDirectory(dir=scratch) as folder:
        data, out = Path(folder, f"texts.{suffix}"), Path(folder, "vectors.parquet")
        WRITERS[suffix](Dataset(short_texts(rows, root), fingerprint=NAME), data)
        figures = command(*launcher(processes), "-m", "transposer_hf", "predict", export, data, "--out", out)
    return with_rate(rows, figures) | {"format": suffix, "processes": processes}


def time_graph(export: Path, side_by_side: bool, texts: list[str]) -> Figures:
    """The texts are sorted by length all at once, which leaves less padding than `predict`'s blocks do."""
    tokenizer, graph = load_tokenizer(export), Exported(export, ["sentence_embedding"])
    encodings, _ = encode_without_offsets(tokenizer, texts, None)
    threads = torch.get_num_threads()
    budget = TOKENS_PER_THREAD * (1 if side_by_side else threads)
    batches = [batch for _, batch in padded_batches(tokenizer, encodings, budget)]
    session = graph.on_one_thread if side_by_side else graph

    def run() -> None:
        with ThreadPoolExecutor(threads if side_by_side else 1) as pool:
            deque(pool.map(lambda batch: session(**batch), batches), maxlen=0)

    session(**batches[0])
    return {"seconds": seconds(run), "tokens_per_row": sum(map(len, encodings)) / len(texts)}


def time_peer(texts: list[str]) -> Figures:
    from sentence_transformers import SentenceTransformer  # here, so that the other processes do not hold it

    model = SentenceTransformer(TEACHER, device="cpu")
    model.encode(texts[:32])
    return {"seconds": seconds(partial(model.encode, texts))}


def with_peak(measure: Callable[[list[str]], Figures], texts: list[str]) -> Figures:
    quieten_libraries()
    return measure(texts) | {"peak_mib": resident_peak() / MIB}


def on_first_rows(measure: Callable[[list[str]], Figures], rows: int, root: Path | None) -> dict[str, Any]:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        figures = process.submit(with_peak, measure, short_texts(rows, root)["text"].to_pylist()).result()
    return with_rate(rows, figures)


def main() -> None:
    arguments = parser(__doc__)
    add = arguments.add_argument
    add("--model", default="nano", help="an encoder, or a folder from `export` to use as it is (default: nano)")
    add("--rows", type=int, nargs="+", default=[500_000, 5_000_000], metavar="N", help="default: 500000 5000000")
    add("--processes", type=int, nargs="+", default=[1, 2], metavar="N", help="default: 1 2")
    add("--formats", nargs="+", choices=WRITERS, default=["csv"], help="of the input (default: csv)")
    add("--first-rows", type=int, default=100_000, metavar="N", help="for the bare graph and MiniLM (default: 100000)")
    options = arguments.parse_args()
    export, root, first = Path(options.model), options.data_root, options.first_rows
    name = export.name
    if not (export / EXPORT_RECORD).exists():
        export = options.runs / NAME / f"{name}-int8"
        if not (export / EXPORT_RECORD).exists():
            transposer("export", options.model, "--out", export, "--int8")

    jobs: dict[str, Any] = {
        f"{name}, bare graph, {way}": partial(on_first_rows, partial(time_graph, export, side_by_side), first, root)
        for way, side_by_side in {"all threads on each batch": False, "a batch on each thread": True}.items()
    }
    jobs["MiniLM, SentenceTransformer.encode"] = partial(on_first_rows, time_peer, first, root)
    for rows in options.rows:
        for suffix in options.formats:
            for processes in options.processes:
                title = f"{name}, predict, {rows:,} rows of {suffix}, {processes} process{'es' * (processes > 1)}"
                jobs[title] = partial(time_predict, export, options.runs / NAME, rows, suffix, processes, root)
    results = run_jobs(jobs, NAME, options)
    for title, result in results.items():
        print(f"{title}: {result['rows_per_second']:,.0f} rows a second, {result['peak_mib']:,.0f} MiB")
    record(Path(__file__).with_suffix(".json"), results)


if __name__ == "__main__":
    main()
