"""What a command changes in its caller's process while it runs, and puts back."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import datasets
from accelerate.state import AcceleratorState, PartialState
from transformers.utils.logging import set_tqdm_hook

from ..terminal import one_line


def quieten_libraries() -> ExitStack:
    """Until the result is closed. Their notes are for programmers, so TRANSFORMERS_VERBOSITY brings them back."""
    undo = ExitStack()
    if "TRANSFORMERS_VERBOSITY" in os.environ:
        return undo
    undo.enter_context(warnings.catch_warnings(action="ignore"))
    for logger in map(logging.getLogger, ("transformers", "datasets", "huggingface_hub")):
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
    # Unlike `disable_progress_bar`, this leaves the bar of a download.
    undo.callback(set_tqdm_hook, set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True})))
    if datasets.is_progress_bar_enabled():
        undo.callback(datasets.enable_progress_bars)
        datasets.disable_progress_bars()
    return undo


@contextmanager
def command_scope() -> Iterator[None]:
    """Accelerate has one precision for the whole process and refuses a second, so the caller's is put back too."""
    state = AcceleratorState._shared_state
    with quieten_libraries() as undo:
        undo.callback(state.update, dict(state))
        undo.callback(state.clear)
        yield


def announce(text: str) -> None:
    """A line of progress, beside the bars."""
    if PartialState().is_main_process:
        print(one_line(text), file=sys.stderr)
