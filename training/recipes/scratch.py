"""Pretrain six small encoders from random weights on the same tokens, then fine-tune each with one recipe.

Jobs may share a machine, so their clocks are not used: `benchmarks.pretraining` times the steps.

Usage: python -m training.recipes.scratch [--only PATTERN] [--workers N]. Writes model_cards/scratch/results.json.
"""

import argparse
from functools import partial
from typing import Any

from transposer_hf.workflows.finetune import RANDOM_START_LEARNING_RATE

from ..evaluation.contenders import Contender
from ..evaluation.downstream import prepared
from ..jobs import CARDS, parser, record, run_jobs
from .studies import Study

HYBRID = ["transposition", "transposition", "attention", "transposition"]
SCRATCH = Study("scratch", "masked", {"transposition": "transposition", "paper": "paper", "hybrid": HYBRID}, 6_000_000)
ROWS = {"sst2": 6500, "mrpc": 1500, "ag_news": 1500, "conll2003": 3500}  # about 100,000 tokens of each
TEST_ROWS, SEEDS = 2000, 3
RECIPE: dict[str, Any] = {"epochs": 1, "batch_size": 16, "learning_rate": RANDOM_START_LEARNING_RATE}


def finetune(model: str, task: str, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    rows = prepared(task, options.data_root, ROWS[task], TEST_ROWS)
    return Contender(options.runs / SCRATCH.name / model).finetune(rows, seed, **RECIPE)[2]


def main() -> None:
    options = parser(__doc__).parse_args()
    jobs = SCRATCH.run(options) | {
        f"{task}.{model}.{seed}": partial(finetune, model, task, seed, options)
        for seed in range(SEEDS)
        for task in ROWS
        for model in SCRATCH.models
        if (options.runs / SCRATCH.name / model / "results.json").exists()
    }
    record(CARDS / SCRATCH.name / "results.json", run_jobs(jobs, SCRATCH.name, options))


if __name__ == "__main__":
    main()
