"""Fine-tune `mini`, its teacher and the 3-layer models on public tasks, with the same rows, head and recipe.

The recipe is the default of `finetune`, with the rows, epochs and batches below. Its pooling for single texts, max,
was chosen on a student's validation rows, so the teacher also runs with its own, the mean. Where a data set has no
labelled test split, its validation split is scored, and rows held out of train choose the epoch.

Usage: python -m training.evaluation.downstream [--only PATTERN] [--workers N]. Writes model_cards/mini/downstream.json.
"""

from functools import cache, partial
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

from datasets import DatasetDict

from transposer_hf.engine import tfidf
from transposer_hf.workflows.finetune import BATCH_SIZE
from transposer_hf.workflows.tables import Prepared, prepare

from ..jobs import CARDS, TEACHER, Job, parser, record, run_jobs
from ..recipes.mini import model_of
from ..sources import GENERAL_TEXT, load
from .contenders import CUT_TEACHER, Contender
from .windows import WINDOW

SEEDS = 3
MOST_TEST_ROWS = 11_000


class Benchmark(NamedTuple):
    title: str
    epochs: int
    rows: int | None = None  # to train on, if not all
    metric: str = "accuracy"
    columns: dict[str, Any] = {}  # noqa: RUF012
    batch_size: int = BATCH_SIZE  # smaller where few rows would make too few steps


BENCHMARKS = {
    "sst2": Benchmark("SST-2", 1, 20_000),
    "ag_news": Benchmark("AG News", 1, 12_000),
    "banking77": Benchmark("Banking77", 3),
    "conll2003": Benchmark("CoNLL-2003", 1, metric="f1", columns={"label": "ner_tags"}),
    "snli": Benchmark("SNLI", 1, 12_000),
    "mrpc": Benchmark("MRPC", 2),
    "squad": Benchmark("SQuAD", 2, 10_000, "f1"),
    "mnli": Benchmark("MNLI matched", 1, 12_000),
    "rte": Benchmark("RTE", 3),
    "cola": Benchmark("CoLA", 2, metric="macro_f1"),
    "stsb": Benchmark("STS-B", 2, metric="spearman"),
    "wnli": Benchmark("WNLI", 3),
    "imdb": Benchmark("IMDB", 1, 8_000),
    "hyperpartisan": Benchmark(
        "Hyperpartisan", 3, columns={"text": ["title", "text"], "label": "hyperpartisan"}, batch_size=8
    ),
    "article_bias": Benchmark(
        "Article bias", 1, 1_200, columns={"text": ["content_original"], "label": "bias"}, batch_size=8
    ),
}
LONG = ("imdb", "hyperpartisan", "article_bias")
SINGLE_TEXTS = ("sst2", "ag_news", "banking77", "cola", *LONG)  # classified, so that TF-IDF and max pooling apply
CLASSIFIED = (*SINGLE_TEXTS, "snli", "mrpc", "mnli", "rte", "wnli")
SHALLOW = ("sst2", "banking77", "conll2003", "snli")


@cache
def prepared(name: str, root: Path | None, rows: int | None = None, test_rows: int = MOST_TEST_ROWS) -> Prepared:
    splits = DatasetDict(load(name, root))
    if "test" in splits and len(splits["test"]) > test_rows:
        splits["test"] = splits["test"].shuffle(0, keep_in_memory=True).select(range(test_rows), keep_in_memory=True)
    if len(splits) == 1 and name in GENERAL_TEXT:
        raise ValueError(f"This copy of {name} has only a train split, whose text mini has seen. Pass --data-root.")
    return prepare(splits, max_rows=rows or BENCHMARKS[name].rows, **BENCHMARKS[name].columns)


def run(name: str, contender: Contender, seed: int, root: Path | None) -> dict[str, Any]:
    task = BENCHMARKS[name]
    return contender.finetune(prepared(name, root), seed, epochs=task.epochs, batch_size=task.batch_size)[2]


def commonest_label(name: str, root: Path | None) -> dict[str, Any]:
    """The scores of always giving the test split's commonest label. A model that stays below them has not learned."""
    rows = prepared(name, root)
    labels = rows.splits["test"]["label"][:]
    return {"scores": rows.task.score([mode(labels)] * len(labels), labels)}


def floor(name: str, root: Path | None) -> dict[str, Any]:
    rows = prepared(name, root)
    return {"scores": tfidf.fit_tfidf(rows.task, rows.splits)["scores"]}


def contenders(name: str, runs: Path) -> dict[str, Contender]:
    found = {"mini": Contender("mini"), "teacher": CUT_TEACHER}
    if name in SINGLE_TEXTS:
        found["teacher-mean"] = Contender(TEACHER, limit=WINDOW, pooling="mean")
    if name in LONG:
        found["teacher-windows"] = Contender(TEACHER)
    if name in SHALLOW:
        found["mini-first-3"] = Contender("mini", layers=3)
        found["3-layers"] = Contender(model_of("3-layers", runs))
        found["3-attention-layers"] = Contender(model_of("3-attention-layers", runs), limit=WINDOW)
    return found


def main() -> None:
    options = parser(__doc__).parse_args()
    jobs: dict[str, Job] = {
        f"{name}.{title}.{seed}": partial(run, name, contender, seed, options.data_root)
        for seed in range(SEEDS)
        for name in BENCHMARKS
        for title, contender in contenders(name, options.runs).items()
    }
    jobs |= {f"{name}.tfidf.0": partial(floor, name, options.data_root) for name in SINGLE_TEXTS}
    jobs |= {f"{name}.commonest.0": partial(commonest_label, name, options.data_root) for name in CLASSIFIED}
    record(CARDS / "mini" / "downstream.json", run_jobs(jobs, "downstream", options))


if __name__ == "__main__":
    main()
