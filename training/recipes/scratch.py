"""Pretrain seven small encoders from random weights on the same tokens, then fine-tune each.

Each model has its own search for the rate of pretraining, and then for the pooling and the rate of fine-tuning. That
one is scored on rows of AG News's train split. Jobs may share a machine, so their clocks are not used:
`benchmarks.pretraining` times the steps.

Usage: python -m training.recipes.scratch [--only PATTERN] [--workers N]. Writes model_cards/scratch/results.json.
"""

import argparse
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from datasets import DatasetDict

from transposer_hf.workflows.tables import Prepared, prepare

from ..evaluation.contenders import Contender
from ..evaluation.downstream import prepared
from ..jobs import CARDS, Job, parser, record, run_jobs
from ..rates import search_rates
from ..sources import load
from .studies import SIZE, Study

TRANSPOSERS: dict[str, dict[str, Any]] = {
    "transposition": {},
    # ModernBERT's layer and dropout, so that it differs from that baseline in the mixer.
    "modern-form": {
        "norm_first": True,
        "final_norm": True,
        "gated_feed_forward": True,
        "type_vocab_size": 0,
        "layer_norm_eps": 1e-5,
        "hidden_dropout_prob": 0.0,
        "classifier_dropout": 0.1,
    },
    "paper": {"mixers": "paper"},
    "hybrid": {"mixers": ["transposition", "transposition", "attention", "transposition"]},
}
SCRATCH = Study("scratch", "masked", TRANSPOSERS, tokens=6_000_000, search_tokens=1_200_000)
ROWS = {"sst2": 6500, "mrpc": 1500, "ag_news": 1500, "conll2003": 3500}  # about 100,000 tokens of each
TEST_ROWS, SEEDS, BATCH_SIZE = 2000, 3, 16
VALIDATION_ROWS = 16  # a run of one epoch has no epoch to choose
POOLINGS, FIRST_RATE, TUNING_TASK, TUNING_ROWS = ("max", "mean", "first"), 4e-4, "ag_news", 1000


@cache
def tuning_rows(root: Path | None) -> Prepared:
    """Its test rows are from the train split too."""
    rows = load(TUNING_TASK, root)["train"].train_test_split(TUNING_ROWS, seed=0, keep_in_memory=True)
    return prepare(DatasetDict(rows), max_rows=ROWS[TUNING_TASK])


def finetune(options: argparse.Namespace, rows: Prepared, setting: str, rate: float, seed: int) -> dict[str, Any]:
    """`setting` is `MODEL.POOLING`."""
    model, pooling = setting.split(".")
    folder = options.runs / SCRATCH.name / model
    contender = Contender(folder, pooling=pooling, fixed_length=SIZE.length if model == "fnet" else None)
    validation = rows.splits["validation"].take(VALIDATION_ROWS)
    rows = replace(rows, splits=DatasetDict(rows.splits, validation=validation))
    found = contender.finetune(rows, seed, epochs=1, batch_size=BATCH_SIZE, learning_rate=rate)[2]
    return found | {"pooling": pooling, "learning_rate": rate}


def trial(options: argparse.Namespace, setting: str, rate: float) -> dict[str, Any]:
    return {"loss": 1 - finetune(options, tuning_rows(options.data_root), setting, rate, 0)["scores"]["accuracy"]}


def score(options: argparse.Namespace, task: str, setting: str, rate: float, seed: int) -> dict[str, Any]:
    return finetune(options, prepared(task, options.data_root, ROWS[task], TEST_ROWS), setting, rate, seed)


def tune(options: argparse.Namespace) -> tuple[dict[str, Job], dict[str, float]]:
    """Choose each pretrained model's pooling at `FIRST_RATE`, then its rate. Returns the jobs, and rates by setting."""
    models = [model for model in SCRATCH.models if (options.runs / SCRATCH.name / model / "results.json").exists()]
    choices = [{f"{model}.{way}": f"search.{model}.{way}.{FIRST_RATE}" for way in POOLINGS} for model in models]
    jobs: dict[str, Job] = {
        title: partial(trial, options, setting, FIRST_RATE) for titles in choices for setting, title in titles.items()
    }
    found = run_jobs(jobs, SCRATCH.name, options)
    settings = [
        min((found[title]["loss"], setting) for setting, title in titles.items())[1]
        for titles in choices
        if found.keys() >= set(titles.values())
    ]
    searches, rates = search_rates(settings, partial(trial, options), SCRATCH.name, options, FIRST_RATE)
    return jobs | searches, rates


def main() -> None:
    options = parser(__doc__).parse_args()
    jobs = SCRATCH.run(options)
    searches, rates = tune(options)
    jobs |= searches | {
        f"{task}.{setting.partition('.')[0]}.{seed}": partial(score, options, task, setting, rate, seed)
        for seed in range(SEEDS)
        for task in ROWS
        for setting, rate in rates.items()
    }
    record(CARDS / SCRATCH.name / "results.json", run_jobs(jobs, SCRATCH.name, options))


if __name__ == "__main__":
    main()
