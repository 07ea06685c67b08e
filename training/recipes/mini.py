"""Distil `mini` into the package, and with the same recipe a 3-layer student and its 3-layer attention control.

Usage: python -m training.recipes.mini [--only NAME] [--loaders N]. Writes model_cards/NAME/results.json.
"""

import argparse
import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any

from accelerate import PartialState
from safetensors.torch import load_file, save_file

from transposer_hf import convert
from transposer_hf.distill.losses import Recipe
from transposer_hf.engine.arguments import training_arguments
from transposer_hf.storage.files import WRITTEN, write_json
from transposer_hf.storage.packaged import CHECKPOINTS

from ..jobs import CARDS, TEACHER, parser, record, run_jobs
from ..sources import GENERAL_TEXT, unlabelled

MIX = {"sentence": 26.0, "paragraph": 18.0, "pair": 37.0, "document": 14.0, "join": 5.0}
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
RECIPES = {
    "cpu": Recipe(tokens=2048, learning_rate=7e-4, fit_share=0.04, pair_teacher=CROSS_ENCODER, mix=MIX),
    "cuda": Recipe(tokens=24576, learning_rate=1e-3, fit_share=0.02, pair_teacher=CROSS_ENCODER, mix=MIX),
}
STUDENTS: dict[str, dict[str, Any]] = {
    "mini": {},
    "3-layers": {"layers": 3},
    "3-attention-layers": {"layers": 3, "keep_attention": (0, 1, 2)},
}


def model_of(name: str, runs: Path) -> str:
    return name if name in CHECKPOINTS else str(runs / "mini" / name)


def pack(source: Path, folder: Path) -> None:
    """Copy a checkpoint without its code and with float16 weights. Its config still loads them as float32."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.py", "results.json", WRITTEN))
    weights = load_file(source / "model.safetensors")
    save_file({name: weight.half() for name, weight in weights.items()}, folder / "model.safetensors", {"format": "pt"})


def forget_scores(name: str, runs: Path) -> None:
    """Those of the weights before, or a rerun of one seed would be averaged with the others' old scores."""
    for finished in runs.glob(f"*/*.{name}*.json"):
        finished.unlink()
    for path in (CARDS / name).glob("*.json"):
        write_json(path, {job: row for job, row in json.loads(path.read_text()).items() if f".{name}" not in job})


def run(name: str, options: argparse.Namespace) -> dict[str, Any]:
    out = options.runs / "mini" / name
    if not (out / "results.json").exists():
        steps = -1 if name in CHECKPOINTS else options.steps
        args = training_arguments(out, adam_beta2=0.98, max_steps=steps, dataloader_num_workers=options.loaders)
        recipe = RECIPES[args.device.type]
        data = [unlabelled(source, options.data_root) for source in GENERAL_TEXT]
        convert(TEACHER, data, out, minutes=options.minutes, recipe=recipe, args=args, **STUDENTS[name])
    if name in CHECKPOINTS and PartialState().is_main_process:
        pack(out, CHECKPOINTS[name])
        forget_scores(name, options.runs)
    results = json.loads((out / "results.json").read_text())
    del results["speed"]  # the jobs may share a device; the benchmarks time these students
    return results | {"data": list(GENERAL_TEXT)}


def main() -> None:
    command = parser(__doc__)
    command.add_argument("--minutes", type=float, default=75, metavar="N", help="for mini")
    command.add_argument("--steps", type=int, default=700, metavar="N", help="for each 3-layer student")
    command.add_argument("--loaders", type=int, default=0, metavar="N", help="processes that make batches for a GPU")
    options = command.parse_args()
    for name, results in run_jobs({name: partial(run, name, options) for name in STUDENTS}, "mini", options).items():
        record(CARDS / name / "results.json", results)


if __name__ == "__main__":
    main()
