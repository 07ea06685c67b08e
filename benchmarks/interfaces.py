"""Time every interface beside the fastest peers, and a sweep of lengths. Writes benchmarks/interfaces.json.

Jobs are named `INTERFACE: WORKLOAD`, `length: TOKENS` and `start-up`. All models in a job run on the
same batches, threads and precision, and only ratios within a job are reported. It needs Linux and the `dev` extra.

Usage: python -m benchmarks.interfaces [--only PATTERN] [--rounds N]
"""

import re
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from accelerate import PartialState
from torch import nn
from transformers import AutoModel

from training.jobs import parser, provenance, record
from transposer_hf.runtime.timing import passes
from transposer_hf.storage.loading import load_model

from . import runners
from .meters import Figures, compare, matmul_rate, once, transposer
from .peers import of_minis_shape, teacher
from .runners import CONTROL, RANDOM, Runner
from .stock import BERT, INT8, LONG, MINI, MINILM, MIXED, NANO, ONE, ONNX, SHORT, SMOKE, WINDOWS, Sizes, Stock, Workload

Result = dict[str, Any]

IN_TURNS: dict[str, Callable[[Stock, str], Runner]] = {
    "model": runners.plain,
    "pipeline": runners.piped,
    "encode": runners.sentence_encoder,
    ONNX: partial(runners.exported, form=ONNX),
    INT8: partial(runners.exported, form=INT8),
}
WHOLE: dict[str, Callable[[Stock, str, Workload], Figures]] = {
    "Trainer": runners.trainer,
    "finetune": runners.finetune,
    "predict": runners.predict,
}
TRAINING = ("Trainer", "finetune")
START_UP = "start-up"
MOST_TO_REPEAT = 2048  # tokens; a longer text runs once, since attention takes minutes over the longest


@cache
def operations_a_token() -> int:
    """Of `mini`'s linear layers, forward. Padding and the small products within a mixer are not counted."""
    return 2 * sum(x.weight.numel() for x in load_model(AutoModel, MINI).modules() if isinstance(x, nn.Linear))


def summary(models: dict[str, Figures], tokens: int, training: bool = False) -> Result:
    """`share` is of the float32 rate, so lower precision can pass 1."""
    ours = models[MINI]["seconds"]
    return {
        "models": models,
        "speedups": {name: figures["seconds"] / ours for name, figures in models.items() if name != MINI},
        "tokens": tokens,
        "share": (3 if training else 1) * tokens * operations_a_token() / ours / matmul_rate(),
        "matmul_gflops": matmul_rate() / 1e9,
    }


def interface(stock: Stock, way: str, title: str) -> Result:
    work = stock.workloads[title]
    names = [MINI, WINDOWS if title == LONG else MINILM]
    if title == LONG and way not in TRAINING:  # with dropout, its attention holds gigabytes, and windows are faster
        names.append(BERT)
    if way == "model":
        names += [CONTROL, *RANDOM]
    if way in WHOLE:
        models = {name: WHOLE[way](stock, name, work) for name in names}
    else:
        models = runners.take_turns(stock, {name: IN_TURNS[way](stock, name) for name in names}, work)
    return summary(models, sum(stock.count(work.texts)), way in TRAINING)


def length(stock: Stock, tokens: int) -> Result:
    """One text through each plain model."""
    networks = {name: load_model(AutoModel, name) for name in (NANO, MINI)}
    networks |= {BERT: teacher(tokens), WINDOWS: teacher(512)}
    networks |= {name: of_minis_shape(name, tokens) for name in RANDOM}
    jobs, ids = {}, stock.ids[:tokens]
    for name, network in networks.items():
        network.to(PartialState().device)
        texts = ids.split(512) if name == WINDOWS else [ids]
        passes(network, [{"input_ids": ids[None, :16]}])()
        jobs[name] = passes(network, [{"input_ids": text[None]} for text in texts])
    if tokens > MOST_TO_REPEAT:
        return summary({name: once(job) for name, job in jobs.items()}, tokens)
    return summary(compare({name: [job] for name, job in jobs.items()}, 3 * stock.rounds), tokens)


def start_up() -> Result:
    return {"models": {"--help": min((transposer("--help") for _ in range(5)), key=lambda found: found["seconds"])}}


def all_jobs(stock: Stock) -> dict[str, Callable[[], Result]]:
    jobs: dict[str, Callable[[], Result]] = {START_UP: start_up}
    for way in (*IN_TURNS, *WHOLE):
        jobs |= {f"{way}: {title}": partial(interface, stock, way, title) for title in (ONE, SHORT, MIXED, LONG)}
    del jobs[f"finetune: {ONE}"]  # one row has nothing to tell apart
    return jobs | {f"length: {tokens:,}": partial(length, stock, tokens) for tokens in stock.sizes.lengths}


def main() -> None:
    command = parser(__doc__, jobs=False)
    add = command.add_argument
    add("--only", default="", metavar="PATTERN", help="run only the jobs whose names match")
    add("--rounds", type=int, default=1, metavar="N", help="repeat the jobs that take turns, for steadier figures")
    add("--keep", type=Path, metavar="DIR", help="keep the graphs there, and reuse them; empty it if a model changes")
    add("--smoke", action="store_true", help="tiny sizes, whose figures mean nothing and need --out to be recorded")
    add("--out", type=Path, metavar="FILE")
    options = command.parse_args()
    out = options.out or (None if options.smoke else Path(__file__).with_suffix(".json"))

    with TemporaryDirectory() as temporary:
        folder, sizes = options.keep or Path(temporary), SMOKE if options.smoke else Sizes()
        folder.mkdir(parents=True, exist_ok=True)
        jobs = all_jobs(Stock(folder, options.data_root, sizes, options.rounds))
        if not (chosen := [title for title in jobs if re.search(options.only, title)]):
            command.error(f"No job matches {options.only}. The jobs are: {'; '.join(jobs)}.")
        for title in chosen:
            start, found = time.perf_counter(), jobs[title]()
            ratios = found.get("speedups", {})
            print(f"{title} ({time.perf_counter() - start:.0f} s)", {name: round(x, 2) for name, x in ratios.items()})
            if out:
                record(out, {title: found | provenance()})


if __name__ == "__main__":
    main()
