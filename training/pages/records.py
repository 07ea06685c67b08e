"""Reading the recorded results, and the forms in which they are shown."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean, stdev
from typing import Any

from huggingface_hub import EvalResult

from ..jobs import ROOT
from ..sources import SOURCES

Results = dict[str, Any]


def recorded(path: str) -> Results:
    """The JSON file at `path`, which has no extension, in the repository."""
    return json.loads((ROOT / f"{path}.json").read_text())


def by_seed(jobs: Results) -> Mapping[str, dict[str, Results]]:
    """The jobs `TITLE.SEED`, by title and seed."""
    groups: dict[str, dict[str, Results]] = defaultdict(dict)
    for job, result in jobs.items():
        title, _, seed = job.rpartition(".")
        groups[title][seed] = result
    return groups


def origin(results: Iterable[Results]) -> str:
    """The script behind the results, and what it ran on."""
    runs = defaultdict(set)
    for result in results:
        runs[" ".join(result["command"].split()[:3])].add(f"{result['hardware']}, {result['software']}")
    return " and ".join(f"`{command}` ({'; '.join(sorted(runs[command]))})" for command in sorted(runs))


def points(scores: list[float]) -> str:
    """The mean in points, and with several seeds their standard deviation."""
    return f"{100 * fmean(scores):.1f}" + (f" ± {100 * stdev(scores):.1f}" if len(scores) > 1 else "") if scores else ""


def credits(names: Iterable[str]) -> str:
    return "\n".join(f"- {SOURCES[name].hub_id or name} ({SOURCES[name].credit})" for name in dict.fromkeys(names))


def eval_result(kind: str, data: str, title: str, metric: str, score: float) -> EvalResult:
    """For a card's `model-index`, which would merge the scores of GLUE's tasks if they had no config."""
    repo, _, config = (SOURCES[data].hub_id or data).partition(":")
    return EvalResult(kind, repo, title, metric, score, dataset_config=config or None)
