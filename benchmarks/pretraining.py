"""Time a training step of each model in `training.recipes.scratch` and `training.recipes.language`.

Writes benchmarks/pretraining.json.

The models take turns on the same batches, in the precision that `pretrain` uses here.

Usage: python -m benchmarks.pretraining
"""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np
import torch
from accelerate import PartialState

from training.jobs import parser, provenance
from training.recipes.language import LANGUAGE
from training.recipes.scratch import SCRATCH
from training.recipes.studies import SIZE
from training.sources import load
from transposer_hf.engine.arguments import uses_bf16
from transposer_hf.pretraining.objectives import OBJECTIVES, PretrainingLoss
from transposer_hf.pretraining.packing import Batches
from transposer_hf.runtime.timing import in_turns
from transposer_hf.storage.files import write_json
from transposer_hf.storage.loading import load_tokenizer

ROUNDS = 15


def stepper(model: PretrainingLoss, batches: Batches) -> Callable[[], None]:
    device, numbers = PartialState().device, count()
    optimizer = torch.optim.AdamW(model.to(device).train().parameters(), 1e-4, fused=True)

    def step() -> None:
        with torch.autocast(device.type, torch.bfloat16, uses_bf16()):
            loss = model(**{name: x.to(device) for name, x in batches[next(numbers)].items()})["loss"]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def main() -> None:
    command = parser(__doc__, jobs=False)
    command.add_argument("--runs", type=Path, default=Path("runs"), help="where the studies keep their tokenizers")
    options = command.parse_args()
    text, results = " ".join(load("wikipedia", options.data_root)["train"][:20]["text"]), {}
    for study in (SCRATCH, LANGUAGE):
        goal, words = OBJECTIVES[study.objective], load_tokenizer(study.tokenizer(options))
        ids, block = np.array(words(text, add_special_tokens=False).input_ids), SIZE.length + goal.batches.surplus
        batches = goal.batches(ids[: len(ids) - len(ids) % block].reshape(-1, block), words, SIZE.rows, 0)
        jobs = [
            stepper(PretrainingLoss(goal.model(study.config(model, words)), goal), batches) for model in study.models
        ]
        rates = (SIZE.rows * SIZE.length / median(times) for times in in_turns(jobs, ROUNDS, warm_up=2))
        results[study.name] = dict(zip(study.models, rates, strict=True))
    print(results)
    found = {"tokens_per_second": results, "bfloat16": uses_bf16()}
    write_json(Path(__file__).with_suffix(".json"), found | provenance())


if __name__ == "__main__":
    main()
