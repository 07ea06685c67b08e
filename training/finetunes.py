"""Run `finetune` on public data, beside a BERT of the same shape, both from random weights. Writes model_cards/NAME.

Usage: python -m training.finetunes [--only NAME]
"""

import argparse
from functools import partial
from typing import Any

from accelerate import PartialState

from transposer_hf import finetune

from .cards import publish_finetune, write_index
from .jobs import TEACHER, parser, run_jobs
from .sources import SOURCES

ROWS = {"ag_news": 6_000, "conll2003": None}  # to train on, for one epoch


def run(name: str, options: argparse.Namespace) -> dict[str, Any]:
    data = options.data_root / name if options.data_root else SOURCES[name].hub_id
    return finetune(data, options.runs / "finetunes" / name, baseline=TEACHER, epochs=1, max_rows=ROWS[name])


def main() -> None:
    options = parser(__doc__).parse_args()
    jobs = {name: partial(run, name, options) for name in ROWS}
    finished = run_jobs(jobs, options.runs / "finetunes", options.only)
    if PartialState().is_main_process:
        for name, results in finished.items():
            publish_finetune(name, results)
        write_index()


if __name__ == "__main__":
    main()
