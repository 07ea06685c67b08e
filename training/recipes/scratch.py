"""Pretrain seven small encoders from random weights on the same tokens, then fine-tune each.

Each model has its own search for the rate of pretraining, and all have one recipe for fine-tuning. The worse of a
model's two full runs is fine-tuned on AG News alone. The `variant` jobs change the recipe's pooling or rate, and are
scored on rows of AG News's train split. Jobs may share a machine, so their clocks are not used:
`benchmarks.pretraining` times the steps.

Usage: python -m training.recipes.scratch [--only PATTERN] [--workers N]. Writes model_cards/scratch/results.json.
"""

from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from datasets import DatasetDict

from transposer_hf.storage.loading import load_config
from transposer_hf.workflows.finetune import RANDOM_START_LEARNING_RATE as RATE
from transposer_hf.workflows.tables import Prepared, prepare

from ..evaluation.contenders import Contender
from ..evaluation.downstream import prepared
from ..jobs import CARDS, parser, record, run_jobs
from ..rates import losses_of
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
VARIANTS = (("max", RATE), ("mean", RATE), ("first", RATE), ("max", 2e-4), ("max", 1e-3))  # the first is the recipe
VARIANT_MODEL, VARIANT_TASK, VARIANT_ROWS = "transposition", "ag_news", 1000


@cache
def variant_rows(root: Path | None) -> Prepared:
    """Its test rows are from the train split too."""
    rows = load(VARIANT_TASK, root)["train"].train_test_split(VARIANT_ROWS, seed=0, keep_in_memory=True)
    return prepare(DatasetDict(rows), max_rows=ROWS[VARIANT_TASK])


def finetune(folder: Path, rows: Prepared, seed: int, pooling: str | None = None, rate: float = RATE) -> dict[str, Any]:
    contender = Contender(
        folder, pooling=pooling, fixed_length=SIZE.length if load_config(folder).model_type == "fnet" else None
    )
    return contender.finetune(rows, seed, epochs=1, batch_size=BATCH_SIZE, learning_rate=rate)[2]


def score(root: Path | None, folder: Path, task: str, seed: int) -> dict[str, Any]:
    return finetune(folder, prepared(task, root, ROWS[task], TEST_ROWS), seed)


def score_variant(root: Path | None, folder: Path, pooling: str, rate: float, seed: int) -> dict[str, Any]:
    return finetune(folder, variant_rows(root), seed, pooling, rate)


def main() -> None:
    options = parser(__doc__).parse_args()
    jobs, root = SCRATCH.run(options), options.data_root
    results = run_jobs(jobs, SCRATCH.name, options)
    for model, best in SCRATCH.best_rates(results).items():
        for rate, seed in product(losses_of(model, results, "train"), range(SEEDS)):
            run, folder = f"{model}.{rate}", SCRATCH.folder(options, model, rate)
            for task in ROWS if rate == best else [VARIANT_TASK]:
                jobs[f"{task}.{run}.{seed}"] = partial(score, root, folder, task, seed)
            for pooling, tuning_rate in VARIANTS if (model, rate) == (VARIANT_MODEL, best) else ():
                title = f"variant.{pooling}.{tuning_rate}.{run}.{seed}"
                jobs[title] = partial(score_variant, root, folder, pooling, tuning_rate, seed)
    record(CARDS / SCRATCH.name / "results.json", run_jobs(jobs, SCRATCH.name, options))


if __name__ == "__main__":
    main()
