"""The `Trainer` under every command: it shows progress, saves by the clock and resumes.

This is the only file that uses private names of transformers or accelerate, and a test checks that they still exist.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate.state import AcceleratorState, GradientState, PartialState
from accelerate.utils import broadcast_object_list
from safetensors.torch import save_file
from torch.utils.data import Sampler
from tqdm.auto import tqdm
from transformers import (
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)
from transformers.utils import SAFE_WEIGHTS_NAME

from .checkpoints import last_checkpoint, mark_complete, read_record, remove_checkpoints

# Checkpoints come every 10% of the run, at least and at most this far apart. One of `mini` takes half a second.
MIN_SAVE_SECONDS, SAVE_SECONDS = 15.0, 60.0


def use_one_gpu(args: TrainingArguments) -> None:
    """Turn off `DataParallel`, which would drop the autocast and give micro-batches of unequal size equal weight."""
    args._n_gpu = min(args.n_gpu, 1)


@contextmanager
def own_accelerate_state() -> Iterator[None]:
    """Accelerate keeps one precision, device and gradient accumulation for the whole process. Restore the caller's."""
    states = [kind._shared_state for kind in (PartialState, AcceleratorState, GradientState)]
    saved = list(map(dict, states))
    for state in states[1:]:  # the first holds the device and the process group, which the caller's `args` rely on
        state.clear()
    try:
        yield
    finally:
        for state, before in zip(states, saved, strict=True):
            state.clear()
            state.update(before)


@contextmanager
def fast_attention(device: torch.device) -> Iterator[None]:
    """Set PyTorch's attention to what trains fastest, so that a baseline is timed at its best."""
    backend = torch.backends.cuda
    cudnn, half = backend.cudnn_sdp_enabled(), backend.fp16_bf16_reduction_math_sdp_allowed()
    # cuDNN's attention builds a plan for each new shape of batch, which takes longer than the step itself.
    backend.enable_cudnn_sdp(False)
    # A CPU has no fused attention with dropout. What runs in its place would convert bfloat16 to float32.
    backend.allow_fp16_bf16_reduction_math_sdp(half or device.type == "cpu")
    try:
        yield
    finally:
        backend.enable_cudnn_sdp(cudnn)
        backend.allow_fp16_bf16_reduction_math_sdp(half)


class Progress(TrainerCallback):
    """One bar with the loss and the time left."""

    def __init__(self, title: str) -> None:
        self.title, self.bar = title, tqdm(disable=True)

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        hidden = args.disable_tqdm or not state.is_world_process_zero
        self.bar = tqdm(
            desc=self.title,
            initial=state.global_step,
            total=state.max_steps,
            unit="step",
            smoothing=0,  # batches differ in length, so the mean of all steps predicts best
            mininterval=1,
            disable=hidden,
        )

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.bar.update()

    def on_log(self, *_: Any, logs: dict[str, float] | None = None, **__: Any) -> None:
        if logs and "loss" in logs:
            self.bar.set_postfix(loss=logs["loss"], refresh=False)


class Clock(TrainerCallback):
    """Times the training, and asks for checkpoints. `spent` gives the share of the run that is done."""

    def __init__(self, spent: Callable[[], float]) -> None:
        self.spent, self.running = spent, False
        self.started = self.saved = time.monotonic()

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.running = True

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        now, spent = time.monotonic(), self.spent()
        interval = min(max((now - self.started) / spent / 10, MIN_SAVE_SECONDS), SAVE_SECONDS)
        (due,) = broadcast_object_list([now - self.saved >= interval])  # the main process decides
        control.should_save = due and spent < 1

    def on_save(self, *_: Any, **__: Any) -> None:
        self.saved = time.monotonic()


class CompleteCheckpoint(TrainerCallback):
    """Marks a checkpoint as complete once every process has written its part, and only then removes the one before."""

    def __init__(self, trainer: ResumableTrainer) -> None:
        self.trainer = trainer

    def on_save(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        self.trainer.accelerator.wait_for_everyone()
        if args.should_save:
            newest = self.trainer.folder / f"checkpoint-{state.global_step}"
            mark_complete(newest, {"seconds": self.trainer.seconds})
            remove_checkpoints(self.trainer.folder, keep=newest)


class ResumableTrainer(Trainer):
    """A `Trainer` that saves by the clock, and whose `train()` goes on from the last complete checkpoint."""

    def __init__(self, *args: Any, title: str = "Training", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.folder = Path(str(self.args.output_dir))
        self.clock, self.progress = Clock(self.spent), self.create_progress(title)
        self.remove_callback(ProgressCallback)
        self.remove_callback(PrinterCallback)
        self.add_callback(self.progress)
        self.add_callback(CompleteCheckpoint(self))
        self.add_callback(self.clock)

    def create_sampler(self) -> Sampler[int] | None:
        """The order of the training rows, or None for the order that `args` asks for."""
        return None

    def _get_train_sampler(self, train_dataset: Any = None) -> Sampler[int] | None:
        return self.create_sampler() or super()._get_train_sampler(train_dataset)

    def create_progress(self, title: str) -> Progress:
        return Progress(title)

    def spent(self) -> float:
        """The share of the run that is done, which is the same in every process."""
        return self.state.global_step / self.state.max_steps

    @property
    def seconds(self) -> float:
        """The training time so far, including that of the runs which this one resumes."""
        return time.monotonic() - self.clock.started

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        self.clock.started = self.clock.saved = time.monotonic()
        if resume_from_checkpoint is None and (last := last_checkpoint(self.folder)):
            self.clock.started -= read_record(last)["seconds"]
            resume_from_checkpoint = str(last)
        try:
            with fast_attention(self.args.device):
                return super().train(resume_from_checkpoint, *args, **kwargs)
        except Exception as error:
            if resume_from_checkpoint and not self.clock.running:
                raise OSError(
                    f"The checkpoint {resume_from_checkpoint} cannot be read ({error}). Delete it to start again."
                ) from error
            raise
        finally:
            self.progress.bar.close()  # also after an error, so that its message gets a line of its own

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save the state dict's own keys: `save_pretrained` would restore legacy names, which resuming skips."""
        if self.args.should_save and self.model is not None:
            folder = Path(output_dir or self.folder)
            folder.mkdir(parents=True, exist_ok=True)
            untied = {name: x.to("cpu", copy=True).contiguous() for name, x in self.model.state_dict().items()}
            save_file(untied, folder / SAFE_WEIGHTS_NAME)
