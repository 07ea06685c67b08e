"""The time and memory of jobs and of commands, on Linux, and the machine's rate of multiplying."""

import ctypes
import gc
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import pyarrow
import torch
from accelerate import PartialState

from transposer_hf.model.mixers_transposer import Linear
from transposer_hf.runtime.timing import in_turns

from .speed import MIB

Job = Callable[[], object]
Figures = dict[str, float]  # `seconds` and `peak_mib`

PAUSE = 0.03  # ONNX Runtime's threads spin on after a run, which would slow the next model's turn
# A process inherits the peak memory of the one that starts it, so a small one stands between.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def seconds(job: Job) -> float:
    time.sleep(PAUSE)
    return in_turns([job], rounds=1, warm_up=0)[0][0]


def resident_peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def once(job: Job) -> Figures:
    """Memory is the most that the job adds to the process's, which counts ONNX Runtime's too, and to the GPU's."""
    gc.collect()
    pyarrow.default_memory_pool().release_unused()  # or it would shrink during the job, and hide its growth
    ctypes.CDLL(None).malloc_trim(0)  # or the job would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    if on_gpu := torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()

    def peak() -> int:
        return resident_peak() + (torch.cuda.max_memory_allocated() if on_gpu else 0)

    before = peak()
    return {"seconds": seconds(job), "peak_mib": (peak() - before) / MIB}


def compare(parts: Mapping[str, Sequence[Job]], rounds: int) -> dict[str, Figures]:
    """Models take turns at each part of the work. The last and largest first runs untimed, to measure memory."""
    peaks = [once(jobs[-1])["peak_mib"] for jobs in parts.values()]
    times = [[list(map(seconds, turn)) for turn in zip(*parts.values(), strict=True)] for _ in range(rounds)]
    totals = torch.tensor(times).quantile(0.5, 0).sum(0).tolist()  # [rounds, parts, models] -> [models]
    return {name: {"seconds": total, "peak_mib": peak} for name, total, peak in zip(parts, totals, peaks, strict=True)}


def command(*words: str | Path) -> Figures:
    """From start to exit, and the memory of the whole process."""
    done = subprocess.run([sys.executable, "-c", LAUNCHER, *words], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"`{' '.join(map(str, words))}` failed:\n{done.stderr}")
    return dict(zip(("seconds", "peak_mib"), map(float, done.stdout.split()), strict=True))


def transposer(*words: str | Path) -> Figures:
    return command(Path(sys.executable).with_name("transposer"), *words)


@cache
@torch.no_grad()
def matmul_rate() -> float:
    """Operations a second in a large float32 product, through the faster of PyTorch's kernel and the Transposer's."""
    device = PartialState().device
    size = 1536 if device.type == "cpu" else 8192
    x = torch.randn(size, size, device=device)
    jobs = [partial(kind(size, size, bias=False, device=device), x) for kind in (torch.nn.Linear, Linear)]
    return 2 * size**3 / min(map(statistics.median, in_turns(jobs, rounds=7)))
