"""Timing models against each other."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

Batch = Mapping[str, Tensor]
ROWS = 32


def sample_batches(
    tokenizer: PreTrainedTokenizerBase, texts: list[str], count: int, *, sort: bool = False, limit: int = 512
) -> list[Batch]:
    """Up to `count` evenly spaced batches of those that the texts make, each padded to its longest text."""
    columns = tokenizer(texts, truncation=True, max_length=limit)
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if sort:
        rows.sort(key=lambda row: len(row["input_ids"]))
    starts = range(0, len(rows), ROWS)
    chosen = sorted({starts[int((part + 0.5) / count * len(starts))] for part in range(count)})
    return [tokenizer.pad(rows[start : start + ROWS], return_tensors="pt") for start in chosen]


def in_turns(jobs: Sequence[Callable[[], object]], rounds: int, warm_up: int = 1) -> list[list[float]]:
    """Each job's seconds in each round after the warm-up. Taking turns makes drift hit all alike."""

    def seconds(job: Callable[[], object]) -> float:
        start = time.perf_counter()
        job()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - start

    timed = [[seconds(job) for job in jobs] for _ in range(warm_up + rounds)][warm_up:]
    return [list(times) for times in zip(*timed, strict=True)]


def median_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


def passes(model: nn.Module, batches: Sequence[Batch], backward: bool = False) -> Callable[[], None]:
    """A job that runs the batches forward, or as training does, with dropout and a backward pass."""
    device = next(model.parameters()).device
    batches = [{name: tensor.to(device) for name, tensor in batch.items()} for batch in batches]

    def job() -> None:
        if model.training != backward:  # setting it visits every module, which a short text would notice
            model.train(backward)
        with torch.set_grad_enabled(backward):
            for batch in batches:
                output = model(**batch)[0]
                if backward:
                    output.square().mean().backward()
                    model.zero_grad()

    return job


def speedup(model: nn.Module, baseline: nn.Module, batches: Sequence[Batch]) -> float:
    """How many times as fast as `baseline` the model runs the batches."""
    return median_ratio(*in_turns([passes(baseline, batches), passes(model, batches)], rounds=3))
