"""Time one cached step of generation after a short and a long prompt. Writes benchmarks/generation.json.

The decoders have the `small` shape and random weights, and take turns in float32.

Usage: python -m benchmarks.generation
"""

from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch
from accelerate import PartialState
from transformers import AutoModelForCausalLM, GPT2Config, PreTrainedConfig, StaticCache

from training.jobs import parser, provenance
from training.recipes.studies import SIZE
from transposer_hf.pretraining.sizes import BASELINE_FIELDS
from transposer_hf.runtime.timing import in_turns
from transposer_hf.storage.files import write_json

PROMPTS, ROUNDS, STEPS = (128, 16_384), 15, 16  # a turn has several steps, so that the weights stay in cache
STATIC = "GPT-2, static cache"


def configs() -> dict[str, PreTrainedConfig]:
    shape: dict[str, Any] = {"n_embd": SIZE.width, "n_layer": SIZE.layers, "n_head": SIZE.heads}
    gpt2 = GPT2Config(vocab_size=SIZE.vocabulary, n_positions=2 * max(PROMPTS), **shape | BASELINE_FIELDS["gpt2"])
    attention = SIZE.config(mixers="attention", positions="sinusoidal")
    return {"transposition": SIZE.config(), "attention": attention, "GPT-2": gpt2, STATIC: gpt2}


def stepper(name: str, config: PreTrainedConfig, prompt: int) -> Callable[[], None]:
    model = AutoModelForCausalLM.from_config(config).to(PartialState().device).eval()
    ids = torch.randint(1, SIZE.vocabulary, (1, prompt), device=model.device)
    cache = StaticCache(config, prompt + (ROUNDS + 1) * STEPS) if name == STATIC else None
    cache = model(ids, cache=cache, use_cache=True, logits_to_keep=1).cache

    def turn() -> None:
        for _ in range(STEPS):
            model(ids[:, -1:], cache=cache, use_cache=True)

    return turn


@torch.no_grad()
def main() -> None:
    parser(__doc__, data=False, jobs=False).parse_args()
    jobs = [stepper(name, config, prompt) for name, config in configs().items() for prompt in PROMPTS]
    times = iter(in_turns(jobs, ROUNDS))
    results = {name: {prompt: 1000 * median(next(times)) / STEPS for prompt in PROMPTS} for name in configs()}
    print(results)
    write_json(Path(__file__).with_suffix(".json"), {"milliseconds": results} | provenance())


if __name__ == "__main__":
    main()
