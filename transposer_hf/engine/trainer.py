"""The `Trainer` under every command: it shows progress, saves by the clock and resumes."""

import json
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from safetensors.torch import save_file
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

from ..storage.files import write_json
from .runs import COMPLETE

SAVE_SECONDS, FEWEST_SECONDS = 60.0, 3.0  # between checkpoints; within these, a tenth of the run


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
        interval = min(max((now - self.started) / spent / 10, FEWEST_SECONDS), SAVE_SECONDS)
        (due,) = broadcast_object_list([now - self.saved >= interval])  # the main process decides
        control.should_save = due and spent < 1

    def on_save(self, *_: Any, **__: Any) -> None:
        self.saved = time.monotonic()


class ResumableTrainer(Trainer):
    """A `Trainer` that saves by the clock, and whose `train()` goes on from the last complete checkpoint."""

    def __init__(self, *args: Any, title: str = "Training", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.folder = Path(str(self.args.output_dir))
        self.clock, self.progress = Clock(self.spent), self.create_progress(title)
        self.remove_callback(ProgressCallback)
        self.remove_callback(PrinterCallback)
        self.add_callback(self.progress)
        self.add_callback(self.clock)

    def create_progress(self, title: str) -> Progress:
        return Progress(title)

    def spent(self) -> float:
        """From 0 to 1, and the same in every process."""
        return self.state.global_step / self.state.max_steps

    @property
    def seconds(self) -> float:
        """The time since training began, with that of the runs which this one resumes."""
        return time.monotonic() - self.clock.started

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        self.clock.started = self.clock.saved = time.monotonic()
        complete = {int(path.parent.name.split("-")[-1]): path for path in self.folder.glob(f"checkpoint-*/{COMPLETE}")}
        if complete and resume_from_checkpoint is None:
            last = complete[max(complete)]
            self.clock.started -= json.loads(last.read_text())["seconds"]
            resume_from_checkpoint = str(last.parent)
        cudnn = torch.backends.cuda.cudnn_sdp_enabled()
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape of batch, which outlasts the step
        try:
            return super().train(resume_from_checkpoint, *args, **kwargs)
        except Exception as error:
            if resume_from_checkpoint and not self.clock.running:
                raise OSError(
                    f"The checkpoint {resume_from_checkpoint} cannot be read ({error}). Delete it to start again."
                ) from error
            raise
        finally:
            self.progress.bar.close()  # also after an error, so that its message gets a line of its own
            torch.backends.cuda.enable_cudnn_sdp(cudnn)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Under the weights' present names. `save_pretrained` restores an old file's, and resuming would skip those."""
        if self.args.should_save and self.model is not None:
            folder = Path(output_dir or self.folder)
            folder.mkdir(parents=True, exist_ok=True)
            untied = {name: x.to("cpu", copy=True).contiguous() for name, x in self.model.state_dict().items()}
            save_file(untied, folder / SAFE_WEIGHTS_NAME)

    def _save_checkpoint(self, model: torch.nn.Module, trial: Any) -> None:
        """Remove the previous checkpoint only once every process has written its part of the new one."""
        super()._save_checkpoint(model, trial)
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            newest = self.folder / f"checkpoint-{self.state.global_step}"
            write_json(newest / COMPLETE, {"seconds": self.seconds})
            for older in set(self.folder.glob("checkpoint-*")) - {newest}:
                (older / COMPLETE).unlink(missing_ok=True)
                shutil.rmtree(older)
