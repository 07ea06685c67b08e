"""What the scripts share: their options, running their jobs, and the record of how a figure came about."""

import argparse
import json
import multiprocessing
import platform
import re
import shlex
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import PartialState

from transposer_hf.engine.scope import quieten_libraries
from transposer_hf.storage.files import write_json

ROOT = Path(__file__).parent.parent
CARDS = ROOT / "model_cards"
TEACHER = "sentence-transformers/all-MiniLM-L6-v2"

Job = Callable[[], dict[str, Any]]


def parser(description: str | None, *, data: bool = True, jobs: bool = True) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    if data:
        options.add_argument("--data-root", type=Path, help="a folder of local copies, in place of the Hub's data sets")
    if jobs:
        options.add_argument("--runs", type=Path, default=Path("runs"), help="where models and finished jobs are kept")
        options.add_argument("--only", default="", metavar="PATTERN", help="run only the jobs whose names match")
        options.add_argument("--workers", type=int, default=1, metavar="N", help="jobs at a time, on one thread each")
    quieten_libraries()
    return options


def hardware() -> str:
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{found[1] if found else platform.processor()}, {torch.get_num_threads()} threads"


def provenance() -> dict[str, str]:
    """The command, with local folders as placeholders, and what it ran on."""
    spec = sys.modules["__main__"].__spec__
    words = re.sub(r"(--data-root|--runs|--keep)[ =]('[^']*'|\S+)", r"\1 DIR", shlex.join(sys.argv[1:]))
    return {
        "command": f"python -m {spec and spec.name.removesuffix('.__main__')} {words}".strip(),
        "hardware": hardware(),
        "software": f"torch {torch.__version__}, transformers {transformers.__version__}",
    }


def run_job(job: Job, path: Path, origin: dict[str, str]) -> None:
    result = job()
    if PartialState().is_main_process:
        write_json(path, result | origin | {"hardware": hardware()})  # a worker has fewer threads than its parent
        print(f"Finished {path.stem}.", flush=True)


def start_worker() -> None:
    quieten_libraries()
    torch.set_num_threads(1)


def run_jobs(jobs: Mapping[str, Job], name: str, options: argparse.Namespace) -> dict[str, Any]:
    """Run the chosen jobs that have no result in the folder `name` yet, and return every result that is there."""
    folder = options.runs / name
    folder.mkdir(parents=True, exist_ok=True)
    paths = {title: folder / f"{title}.json" for title in jobs}
    due = [(jobs[title], path, provenance()) for title, path in paths.items() if re.search(options.only, title)]
    due = [task for task in due if not task[1].exists()]
    if options.workers == 1:
        for task in due:
            run_job(*task)
    else:
        with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn"), start_worker) as pool:
            for future in [pool.submit(run_job, *task) for task in due]:
                future.result()
    return {title: json.loads(path.read_text()) for title, path in paths.items() if path.exists()}


def record(path: Path, results: Mapping[str, Any]) -> None:
    """Add the results to those in a JSON file under model_cards/, so that a rerun of some jobs keeps the others."""
    if results and PartialState().is_main_process:
        path.parent.mkdir(exist_ok=True)
        write_json(path, (json.loads(path.read_text()) if path.exists() else {}) | dict(results))


def fill(page: Path, parts: Mapping[str, str]) -> None:
    """Replace what stands between `<!-- NAME -->` and `<!-- end -->` in a page."""
    text = page.read_text(encoding="utf-8")
    for name, part in parts.items():
        before, mark, rest = text.partition(f"<!-- {name} -->\n")
        text = f"{before}{mark}{part}\n{rest[rest.index('<!-- end -->') :]}"
    page.write_text(text, encoding="utf-8")
