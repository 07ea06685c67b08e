"""The search for a learning rate, which is the same for every model of a comparison."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from .jobs import Job, run_jobs

RATES = (1e-5, 2.5e-5, 6e-5, 1.6e-4, 4e-4, 1e-3, 2.5e-3, 6e-3, 1.6e-2, 4e-2, 0.1)
FIRST_RATE = 1e-3


def losses_of(name: str, results: Mapping[str, Any], kind: str = "search") -> dict[float, float]:
    """By rate, the `loss` of each finished job `KIND.NAME.RATE`."""
    return {rate: results[title]["loss"] for rate in RATES if (title := f"{kind}.{name}.{rate}") in results}


def best_rate(losses: Mapping[float, float]) -> float:
    return min(losses, key=losses.__getitem__)


def rates_to_try(losses: Mapping[float, float]) -> list[float]:
    """The untried neighbours of the best rate so far. So a search ends only when a worse rate lies on each side."""
    best = best_rate(losses) if losses else FIRST_RATE
    if best in (RATES[0], RATES[-1]):
        raise ValueError(f"The best learning rate is {best:g}, at the end of those that can be tried.")
    place = RATES.index(best)
    return [rate for rate in RATES[place - 1 : place + 2] if rate not in losses]


def search_rates(
    names: Iterable[str], trial: Callable[[str, float], dict[str, Any]], folder: str, options: argparse.Namespace
) -> tuple[dict[str, Job], dict[str, float]]:
    """Run `trial(name, rate)` for the least `loss`. Returns the jobs, and the best rate of each finished search."""
    jobs: dict[str, Job] = {}
    losses: dict[str, dict[float, float]] = {name: {} for name in names}
    while True:
        due = {name: rates_to_try(found) for name, found in losses.items()}
        new = {f"search.{name}.{rate}": partial(trial, name, rate) for name in due for rate in due[name]}
        if new.keys() <= jobs.keys():  # those that are left, if any, do not match --only
            return jobs, {name: best_rate(losses[name]) for name in due if not due[name]}
        results = run_jobs(jobs := jobs | new, folder, options)
        losses = {name: losses_of(name, results) for name in losses}
