"""Choose `nano`'s recipe in short runs on validation splits, then train it and pack it into the package.

Usage: python -m training.recipes.nano [--only NAME]. Writes model_cards/nano/training.json.
"""

import argparse
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import PartialState
from transformers import AutoModel, AutoTokenizer

from transposer_hf.storage.files import CARD
from transposer_hf.storage.packaged import CHECKPOINTS

from ...evaluation.suite import validation_scores
from ...jobs import CARDS, TEACHER, Job, parser, record, run_jobs
from ..mini import pack
from .student import Shape
from .targets import batches, shard_path, store_targets
from .train import Recipe, train

HELD_BACK_SHARD = 4  # no probe trains on it
BASE = Recipe()
PROBES = {
    "base": BASE,
    "muon": replace(BASE, muon=True),
    "first-and-last-layer": replace(BASE, muon=True, shape=Shape(layers=(0, 5))),
    "fixed-table": replace(BASE, table_rate=0),
    "faster-table": replace(BASE, table_rate=4e-3),
    "faster-layers": replace(BASE, learning_rate=2.5e-3, type_rate=5e-3),
    "ranking-loss": replace(BASE, ranking_weight=0.3),
    "natural-pairs": replace(BASE, pair_weight=0.1),
    "vector-first": replace(BASE, state_weight=0.3),
    "32-slots": replace(BASE, shape=Shape(slots=32)),
    "3-thin-layers": replace(BASE, shape=Shape(layers=(3, 4, 5), slots=8, inner=768)),
    "slower": (SLOWER := replace(BASE, learning_rate=6e-4, table_rate=3e-4, type_rate=1e-4)),
    "slower-states-first": replace(SLOWER, state_weight=3),
}
NANO = replace(SLOWER, shards=128, stored=64, tokens=4096, learning_rate=8e-4, table_rate=5e-4)


@torch.no_grad()
def validate(model: Any, options: argparse.Namespace) -> dict[str, float]:
    tokenizer = AutoTokenizer.from_pretrained(TEACHER)

    def embed(texts: Sequence[str]) -> np.ndarray:
        order, vectors = np.argsort([len(text) for text in texts]), []
        for rows in np.array_split(order, len(order) // 16 + 1):
            inputs = tokenizer([texts[row] for row in rows.tolist()], padding=True, truncation=True, max_length=256)
            inputs = inputs.convert_to_tensors("pt").to(model.device)
            vectors.append(F.normalize((model(**inputs)[0] * inputs.attention_mask[..., None]).sum(1)))
        return torch.cat(vectors).cpu().numpy()[np.argsort(order)]

    return validation_scores(embed, options.data_root)


@torch.no_grad()
def held_back_cosine(student: Any, options: argparse.Namespace) -> float:
    """With the teacher's vectors. It is far less noisy than the scores, but says nothing once training has seen it."""
    cosines = []
    for batch in islice(batches(shard_path(options.runs / "nano" / "targets", HELD_BACK_SHARD), 2048, 0), 20):
        vectors = student(**{name: x.to(student.device) for name, x in batch.inputs.items()}).pooler_output
        cosines.append(F.cosine_similarity(vectors.cpu(), batch.vectors))
    return torch.cat(cosines).mean().item()


def run(name: str, recipe: Recipe, options: argparse.Namespace) -> dict[str, Any]:
    folder, device = options.runs / "nano", PartialState().device
    store_targets(folder / "targets", max(recipe.stored, HELD_BACK_SHARD + 1), options.data_root, device)
    checkpoint = folder / f"{name}.pt"
    student, progress = train(recipe, folder / "targets", checkpoint, partial(validate, options=options), device)
    if recipe.stored <= HELD_BACK_SHARD:
        progress["cosine"] = held_back_cosine(student, options)
        print(name, progress["cosine"])
    if name in CHECKPOINTS:
        with_minis_files = folder / name
        shutil.copytree(CHECKPOINTS["mini"], with_minis_files, ignore=shutil.ignore_patterns(*CARD), dirs_exist_ok=True)
        student.save_pretrained(with_minis_files)
        pack(with_minis_files, CHECKPOINTS[name])
    return {"recipe": asdict(recipe)} | progress


def main() -> None:
    options = parser(__doc__).parse_args()
    jobs: dict[str, Job] = {f"probe.{name}": partial(run, name, recipe, options) for name, recipe in PROBES.items()}
    jobs["nano"] = partial(run, "nano", NANO, options)
    jobs["teacher"] = lambda: validate(AutoModel.from_pretrained(TEACHER), options)
    record(CARDS / "nano" / "training.json", run_jobs(jobs, "nano", options))


if __name__ == "__main__":
    main()
