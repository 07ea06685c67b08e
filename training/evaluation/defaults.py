"""The defaults of `finetune` on few rows, uneven classes and many rows. Writes model_cards/mini/defaults.json.

Usage: python -m training.evaluation.defaults [--only NAME]
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from datasets import DatasetDict, concatenate_datasets

from transposer_hf import finetune

from ..jobs import CARDS, parser, record, run_jobs
from ..sources import load


def few(root: Path | None) -> DatasetDict:
    news = load("ag_news", root).shuffle(0, keep_in_memory=True)
    return DatasetDict(train=news["train"].select(range(200)), test=news["test"].select(range(1000)))


def uneven(root: Path | None) -> DatasetDict:
    """Twenty rows of world news to one of business."""
    sizes, news = {"train": 50, "test": 50}, load("ag_news", root).shuffle(0, keep_in_memory=True)
    splits = DatasetDict()
    for split, size in sizes.items():
        labels = news[split]["label"][:]
        rows = {label: [row for row, found in enumerate(labels) if found == label] for label in (0, 2)}
        splits[split] = concatenate_datasets(
            [news[split].select(rows[0][: 20 * size]), news[split].select(rows[2][:size])]
        )
    return splits


CASES: dict[str, tuple[str, Callable[[Path | None], DatasetDict]]] = {
    "few": ("AG News, 200 rows", few),
    "uneven": ("AG News, two classes at 20 to 1", uneven),
    "many": ("all of SST-2", partial(load, "sst2")),
}


def run(name: str, root: Path | None) -> dict[str, Any]:
    title, data = CASES[name]
    with TemporaryDirectory() as folder:
        results = finetune(data(root), folder)
    models = results["models"]
    scores = {"mini": models["model"]["scores"], "tfidf": models["tfidf"]["scores"]}
    return {"title": title, "rows": results["rows"], "epochs": results["recipe"]["epochs"], "scores": scores}


def main() -> None:
    options = parser(__doc__).parse_args()
    jobs = {f"{name}.mini": partial(run, name, options.data_root) for name in CASES}
    record(CARDS / "mini" / "defaults.json", run_jobs(jobs, "defaults", options))


if __name__ == "__main__":
    main()
