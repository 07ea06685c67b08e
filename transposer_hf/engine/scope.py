"""What a command changes in its caller's process while it runs, and puts back."""

import gc
import logging
import os
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import datasets
import numpy as np
import torch
from accelerate import PartialState
from transformers.utils.logging import set_tqdm_hook

from ..terminal import one_line
from .trainer import own_accelerate_state

# Under MPI, accelerate sets these for the process group, which outlives a command.
PROCESS_GROUP_VARIABLES = {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_PORT"}
# On a CPU, PyTorch keeps the kernels of the last 1,024 shapes. Texts of many lengths fill these caches and fragment the
# heap, which can double a run's memory. One step needs about 30. The sizes are read once, when a kernel first runs.
KERNEL_CACHE_SIZES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "64"}


def quieten_libraries() -> ExitStack:
    """Hide the libraries' warnings and bars until the result is closed, unless TRANSFORMERS_VERBOSITY is set."""
    undo = ExitStack()
    if "TRANSFORMERS_VERBOSITY" in os.environ:
        return undo
    undo.enter_context(warnings.catch_warnings(action="ignore"))
    for logger in map(logging.getLogger, ("transformers", "datasets", "huggingface_hub")):
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
    # Unlike `disable_progress_bar`, this still shows the progress of a download.
    undo.callback(set_tqdm_hook, set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True})))
    if datasets.is_progress_bar_enabled():
        undo.callback(datasets.enable_progress_bars)
        datasets.disable_progress_bars()
    return undo


def restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys() - PROCESS_GROUP_VARIABLES:
        del os.environ[name]
    os.environ.update(before)


def restore_attribute(owner: object, name: str, before: object) -> None:
    if getattr(owner, name) != before:  # setting one of PyTorch's flags can change others too
        setattr(owner, name, before)


@contextmanager
def command_scope() -> Iterator[None]:
    """Keep the libraries quiet and their caches small, then restore what `Trainer`, accelerate and seeding changed."""
    logger, cudnn = logging.getLogger("transformers"), torch.backends.cudnn
    device_type = getattr(torch.accelerator.current_accelerator(), "type", "cuda")
    with quieten_libraries() as undo:
        undo.enter_context(own_accelerate_state())
        undo.callback(restore_environment, dict(os.environ))
        for name, size in KERNEL_CACHE_SIZES.items():
            os.environ.setdefault(name, size)
        undo.callback(logger.setLevel, logger.level)
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.enter_context(torch.random.fork_rng(range(torch.accelerator.device_count()), device_type=device_type))
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        for owner, name in ((cudnn, "deterministic"), (cudnn, "benchmark"), (torch.backends, "fp32_precision")):
            undo.callback(restore_attribute, owner, name, getattr(owner, name))
        yield


@contextmanager
def frozen_heap() -> Iterator[None]:
    """Keep the garbage collector from visiting the libraries' objects, which doubles the time to read many rows."""
    with ExitStack() as undo:
        if not gc.get_freeze_count():  # or the caller has frozen it, and it must stay so
            gc.freeze()
            undo.callback(gc.unfreeze)
        yield


def announce(text: str) -> None:
    """Print a line of progress to stderr, from the main process only."""
    if PartialState().is_main_process:
        print(one_line(text), file=sys.stderr)
