"""Pretrain an encoder on English Wikipedia: `small` for two CPU cores, or `base` for GPUs.

    python -m training.recipes.full_size small
    accelerate launch --mixed_precision bf16 -m training.recipes.full_size base

With --smoke, it trains for a few steps, and writes their speed to model_cards/scratch/recipes.json.
Otherwise the model is written to runs/recipes.
"""

from itertools import pairwise
from statistics import median
from tempfile import TemporaryDirectory

import torch

from transposer_hf import pretrain
from transposer_hf.pretraining.sizes import SIZES

from ..jobs import CARDS, parser, provenance, record
from ..sources import location

TOKENS = {"small": 100_000_000, "base": 30_000_000_000}
SMOKE_STEPS, CPU_STEP = 10, 2048  # on a CPU, a step of the smoke test has no more tokens than this


def main() -> None:
    command = parser(__doc__, jobs=False)
    command.add_argument("size", choices=TOKENS)
    command.add_argument("--smoke", action="store_true")
    options = command.parse_args()
    data, size = location("wikipedia", options.data_root), options.size
    if not options.smoke:
        pretrain(data, f"runs/recipes/{size}", size=size, tokens=TOKENS[size])
        return
    length = SIZES[size].length
    rows = SIZES[size].rows if torch.accelerator.is_available() else CPU_STEP // length
    with TemporaryDirectory() as folder:
        results = pretrain(data, folder, size=size, tokens=SMOKE_STEPS * rows * length, batch_size=rows)
    model = results["models"]["model"]
    curve = model["curve"]
    rate = median((b["tokens"] - a["tokens"]) / (b["seconds"] - a["seconds"]) for a, b in pairwise(curve))
    found = {"tokens": TOKENS[size], "parameters": model["parameters"], "device": results["device"]}
    found |= {"losses": [curve[0]["validation_loss"], curve[-1]["validation_loss"]], "tokens_per_second": rate}
    record(CARDS / "scratch" / "recipes.json", {size: found | provenance()})


if __name__ == "__main__":
    main()
