"""What the scripts share: their options, running their jobs, and the record of how a figure came about."""

import argparse
import json
import platform
import re
import shlex
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import PartialState

from transposer_hf.cli import quieten_libraries
from transposer_hf.workflows.runs import write_json

ROOT = Path(__file__).parent.parent
CARDS = ROOT / "model_cards"
TEACHER = "sentence-transformers/all-MiniLM-L6-v2"

Job = Callable[[], dict[str, Any]]


def parser(description: str | None, jobs: bool = True) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--data-root", type=Path, help="a folder of local copies, in place of the Hub's data sets")
    if jobs:
        options.add_argument("--runs", type=Path, default=Path("runs"), help="where models and finished jobs are kept")
        options.add_argument("--only", default="", metavar="PATTERN", help="run only the jobs whose names match")
    quieten_libraries()
    return options


def provenance() -> dict[str, str]:
    """The command, with local folders as placeholders, and what it ran on."""
    spec = sys.modules["__main__"].__spec__
    words = re.sub(r"(--data-root|--runs)[ =]('[^']*'|\S+)", r"\1 DIR", shlex.join(sys.argv[1:]))
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = f"{found[1] if found else platform.processor()}, {torch.get_num_threads()} threads"
    return {
        "command": f"python -m {spec and spec.name} {words}".strip(),
        "hardware": torch.cuda.get_device_name() if torch.cuda.is_available() else processor,
        "software": f"torch {torch.__version__}, transformers {transformers.__version__}",
    }


def run_jobs(jobs: Mapping[str, Job], folder: Path, only: str) -> dict[str, Any]:
    """Run the jobs that match `only` and have no result in `folder` yet, and return every result that is there."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}.json" for name in jobs}
    for name, path in paths.items():
        if re.search(only, name) and not path.exists():
            result = jobs[name]()
            if PartialState().is_main_process:
                write_json(path, result | provenance())
    return {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
