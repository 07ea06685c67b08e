"""Time a Transposer in turns with a `BertModel` (SDPA) of the same shape, in float32. Writes benchmarks/speed.json.

The control is that BERT with the Transposer's linear layers, which pick their kernel by processor. The ratio to the
control is what the architecture gains alone.

Usage: python -m benchmarks.speed [--model MODEL] [--only PATTERN]
"""

import re
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path

import torch
from accelerate import PartialState
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.profiler import ProfilerActivity, profile
from transformers import AutoModel, BertConfig, BertModel, set_seed

from training.evaluation.control import control
from training.jobs import parser, provenance, record
from training.sources import load
from transposer_hf import TransposerModel
from transposer_hf.runtime.timing import ROWS, Batch, in_turns, median_ratio, passes, sample_batches
from transposer_hf.storage.loading import load_model, load_tokenizer

UNPADDED = {(1, 16): 200, (32, 32): 30, (16, 128): 15, (4, 512): 15, (1, 2048): 7, (1, 8192): 5}  # shape: rounds
SHUFFLED = {"SST-2": ("sst2", "sentence"), "AG News": ("ag_news", "text")}
SHUFFLED_BATCHES = 48
MODELS = ("bert", "control", "transposer")
MIXED = "one long text among short ones"
MIB = 2**20


def peak_mib(job: Callable[[], None]) -> float:
    """The most memory that the job's tensors hold at once. Weights and unwritten padding are not counted."""
    if torch.cuda.is_available():
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        job()
        return (torch.cuda.max_memory_allocated() - before) / MIB
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        job()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))) / MIB


def padded(rows: Sequence[Tensor]) -> Batch:
    return {
        "input_ids": pad_sequence(list(rows), True),
        "attention_mask": pad_sequence([row * 0 + 1 for row in rows], True),
    }


def result(ratios: Sequence[float], seconds: Sequence[float], jobs: Sequence[Callable[[], None]]) -> dict[str, float]:
    """Each argument has an entry for each of `MODELS`."""
    return {
        "speedup": ratios[0],
        "over_control": ratios[1],
        **{f"{name}_ms": 1000 * time for name, time in zip(MODELS, seconds, strict=True)},
        "bert_peak_mib": peak_mib(jobs[0]),
        "transposer_peak_mib": peak_mib(jobs[-1]),
    }


def one_batch(models: Sequence[nn.Module], batch: Batch, rounds: int) -> dict[str, float]:
    jobs = [passes(model, [batch]) for model in models]
    times = in_turns(jobs, rounds)
    return result([median_ratio(other, times[-1]) for other in times], list(map(statistics.median, times)), jobs)


def each_batch_once(models: Sequence[nn.Module], batches: Sequence[Batch], backward: bool) -> dict[str, float]:
    """As in real use, a batch's shape is new when it comes. The ratio is that of the total times."""
    in_turns([passes(model, batches[:1], backward) for model in models], rounds=1)
    times = [in_turns([passes(model, [batch], backward) for model in models], 1, warm_up=0) for batch in batches]
    seconds = torch.tensor(times).mean((0, 2)).tolist()
    masks = [batch["attention_mask"] for batch in batches]
    padding = 1 - sum(int(mask.sum()) for mask in masks) / sum(mask.numel() for mask in masks)
    jobs = [passes(model, batches[:4], backward) for model in models]
    return result([time / seconds[-1] for time in seconds], seconds, jobs) | {"padding": padding}


def one_long_among_short(model: TransposerModel, ids: Tensor) -> dict[str, float]:
    """31 short texts and one of 16,384 tokens in one batch, beside the same in two."""
    long, short = [ids[:16384]], ids[16384 : 16384 + sum(range(10, 41))].split(list(range(10, 41)))
    together, apart = passes(model, [padded([*short, *long])]), passes(model, [padded(short), padded(long)])
    return {
        "time_together_over_apart": median_ratio(*in_turns([together, apart], rounds=5)),
        "together_peak_mib": peak_mib(together),
        "apart_peak_mib": peak_mib(apart),
        "returned_mib": ROWS * 16384 * model.config.hidden_size * 4 / MIB,
    }


def main() -> None:
    command = parser(__doc__, jobs=False)
    command.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".json"))
    command.add_argument("--only", default="", metavar="PATTERN")
    options = command.parse_args()
    set_seed(0)
    ours, tokenizer = load_model(AutoModel, "mini"), load_tokenizer("mini")
    shape = ("vocab_size", "hidden_size", "num_hidden_layers", "intermediate_size", "num_attention_heads")
    config = BertConfig(**{name: getattr(ours.config, name) for name in shape}, max_position_embeddings=8192)
    bert = BertModel(config, add_pooling_layer=False)
    models = [model.to(PartialState().device) for model in (bert, control(bert), ours)]
    # Real text, since the cost of `same` follows how often words repeat.
    ids = torch.tensor(tokenizer(" ".join(load("wikipedia", options.data_root)["train"][:40]["text"])).input_ids)

    work: dict[str, Callable[[], dict[str, float]]] = {}
    for title, (name, column) in SHUFFLED.items():
        texts = load(name, options.data_root)["train"].shuffle(0, keep_in_memory=True)[: ROWS * SHUFFLED_BATCHES][
            column
        ]
        batches = sample_batches(tokenizer, texts, SHUFFLED_BATCHES)
        work[f"{title}, shuffled, forward"] = partial(each_batch_once, models, batches, False)
        work[f"{title}, shuffled, with backward"] = partial(each_batch_once, models, batches, True)
    for (rows, length), rounds in UNPADDED.items():
        work[f"{rows} x {length:,}, no padding"] = partial(one_batch, models, padded(ids.split(length)[:rows]), rounds)

    work[MIXED] = partial(one_long_among_short, ours, ids)
    for title, job in work.items():
        if re.search(options.only, title):
            found = job()
            print(title, {name: round(value, 2) for name, value in found.items()})
            record(options.out, {title: found | provenance()})


if __name__ == "__main__":
    main()
