"""Fine-tune `mini` and its teacher for retrieval on NFCorpus. Writes model_cards/search/nfcorpus.json and its table.

Jobs are named `MODEL.EPOCHS`. Each records how long all of `finetune` took, so run them alone and without a stop.

Usage: python -m training.evaluation.nfcorpus [--only PATTERN] [--documents N] [--epochs N]
"""

import argparse
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transposer_hf import finetune
from transposer_hf.reports.tables import Rows, duration

from ..jobs import TEACHER, Job, run_jobs
from ..sources import load
from .search import publish, search_parser

MODELS = {"mini": "mini", "MiniLM": TEACHER}


def write_beir(folder: Path, root: Path | None, documents: int | None) -> Path:
    corpus = load("nfcorpus_corpus", root)["train"]
    corpus.take(min(documents or len(corpus), len(corpus))).to_parquet(folder / "corpus.parquet")
    load("nfcorpus_queries", root)["train"].to_parquet(folder / "queries.parquet")
    for split, judgements in load("nfcorpus_qrels", root).items():
        judgements.to_parquet(folder / "qrels" / f"{split}.parquet")
    return folder


def run(model: str, options: argparse.Namespace) -> dict[str, Any]:
    with TemporaryDirectory() as temporary:
        data = write_beir(Path(temporary, "nfcorpus"), options.data_root, options.documents)
        out, start = options.runs / "nfcorpus" / model, time.monotonic()
        results = finetune(data, out, model=MODELS[model], epochs=options.epochs, overwrite=True)
    return results | {"seconds": time.monotonic() - start}


def table(results: dict[str, Any]) -> Rows:
    rows = [["nDCG@10 on NFCorpus", "epochs", "before", "after", "BM25", "time"]]
    for job, result in sorted(results.items()):
        model, bm25 = result["models"]["model"], result["models"]["bm25"]
        scores = (f"{100 * part['scores']['ndcg_at_10']:.1f}" for part in (model["before"], model, bm25))
        rows.append([job.split(".")[0], f"{result['recipe']['epochs']:g}", *scores, duration(result["seconds"])])
    return rows


def main() -> None:
    command = search_parser(__doc__)
    command.add_argument("--epochs", type=int, default=1, metavar="N", help="default: 1")
    options = command.parse_args()
    jobs: dict[str, Job] = {f"{model}.{options.epochs}": partial(run, model, options) for model in MODELS}
    publish("nfcorpus", run_jobs(jobs, "nfcorpus", options), table)


if __name__ == "__main__":
    main()
