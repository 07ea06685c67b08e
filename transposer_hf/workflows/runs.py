"""What every training command shares: its models, its defaults, its output folder, and resuming."""

import hashlib
import json
import math
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list
from tqdm.auto import tqdm
from transformers import (
    AutoConfig,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedTokenizerBase,
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)

from ..model import TransposerConfig

SEED = 0
SAVE_SECONDS = 60.0
UNFINISHED = ".unfinished"  # inside the output folder: all that a run writes before its end
WRITTEN = ".written.json"  # the files of the finished run, which are the only ones that `overwrite` may delete
COMPLETE = "complete.json"  # written last into a checkpoint, or into a stage that has ended
MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "results.json", "README.md")


def resolve_model(model: str | Path) -> str:
    """What `from_pretrained` takes for a folder or a Hub id."""
    path = Path(model).expanduser()
    if path.exists():
        return str(path)
    if isinstance(model, Path) or model.startswith((".", "/", "~")) or model.count("/") > 1:
        raise FileNotFoundError(f"There is no folder {model}. A model is a folder or a Hub id.")
    return model


def public_name(source: str | Path) -> str:
    """A model's or data set's name as a card may show it: a Hub id whole, a local path by its last part."""
    path = Path(source).expanduser()
    return path.resolve().name if path.exists() else str(source)


def load_config(model: str | Path) -> PreTrainedConfig:
    return AutoConfig.from_pretrained(resolve_model(model), trust_remote_code=False)


def same_shape(config: PreTrainedConfig, **fields: Any) -> TransposerConfig:
    """A Transposer as deep and as wide as another model, with a slot for each feature of that model's keys."""
    return TransposerConfig(
        hidden_size=config.hidden_size,
        num_hidden_layers=config.num_hidden_layers,
        intermediate_size=config.hidden_dim if config.model_type == "distilbert" else config.intermediate_size,
        num_heads=config.num_attention_heads,
        num_slots=config.hidden_size // config.num_attention_heads,
        **fields,
    )


def load_tokenizer(model: str | Path) -> PreTrainedTokenizerBase:
    tokenizer = AutoTokenizer.from_pretrained(resolve_model(model), trust_remote_code=False)
    if not tokenizer.is_fast:
        raise ValueError(f"{model} has a Python-only {type(tokenizer).__name__}. Choose a model with a tokenizer.json.")
    return tokenizer


def load_model(auto_class: Any, model: str | Path, **options: Any) -> Any:
    """Load in float32, since Adam cannot train half-precision weights, and without running the model's own code."""
    return auto_class.from_pretrained(resolve_model(model), dtype=torch.float32, trust_remote_code=False, **options)


def check_positive(**numbers: float | None) -> None:
    for name, number in numbers.items():
        if number is not None and not 0 < number < math.inf:
            raise ValueError(f"--{name.replace('_', '-')} is {number}, and must be above 0.")


def has_bf16() -> bool:
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def training_arguments(output_dir: str | Path, **overrides: Any) -> TrainingArguments:
    """The defaults of every command. `ResumableTrainer` does the saving and shows the progress."""
    defaults: dict[str, Any] = {
        "seed": SEED,
        "optim": "adamw_torch_fused",
        "bf16": has_bf16(),
        "report_to": "none",
        "save_strategy": "no",
        "logging_steps": 20,
        "logging_nan_inf_filter": False,  # it waits for the GPU at every step
        "disable_tqdm": False,
        "remove_unused_columns": False,
        "dataloader_pin_memory": torch.cuda.is_available(),
    }
    return TrainingArguments(output_dir=str(output_dir), **defaults | overrides)


def describe_device(args: TrainingArguments) -> str:
    device = args.device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
    threads = f", threads: {torch.get_num_threads()}" if device.type == "cpu" else ""
    processes = f", processes: {args.world_size}" if args.world_size > 1 else ""
    return name + threads + processes + (", bfloat16" if args.bf16 else ", float16" if args.fp16 else "")


class Run:
    """An output folder while a command trains into it.

    `command` holds, as JSON, all that decides the weights: only an equal command resumes an unfinished run.
    """

    def __init__(self, out: str | Path, command: Mapping[str, Any], *, overwrite: bool = False) -> None:
        self.out = Path(out).expanduser()
        self.processes = PartialState()
        self.is_main = self.processes.is_main_process
        digest = hashlib.sha256(json.dumps(command, sort_keys=True, default=str).encode()).hexdigest()
        self.work = self.out / UNFINISHED / digest[:16]

        resumes = self.work.exists()
        if not overwrite:
            if found := [name for name in MODEL_FILES if (self.out / name).exists()]:
                raise FileExistsError(f"{out} already holds {found[0]}. Choose another --out, or pass --overwrite.")
            if not resumes and any(self.work.parent.rglob(COMPLETE)):
                raise FileExistsError(
                    f"{out} holds an unfinished run of another command. Repeat that command to resume it, "
                    "choose another --out, or pass --overwrite."
                )
        self.processes.wait_for_everyone()
        if self.is_main and not resumes:
            shutil.rmtree(self.work.parent, ignore_errors=True)
            self.work.mkdir(parents=True)
        self.processes.wait_for_everyone()
        if not self.work.exists():
            raise FileNotFoundError(f"Not every process sees {out}. Choose an --out that all machines share.")

    def stage(self, name: str) -> Path:
        """The `output_dir` for one `Trainer` of this run."""
        return self.work / name

    @contextmanager
    def finish(self) -> Iterator[Path]:
        """Yield an empty folder to fill, then move its files into `out` and drop the checkpoints. Main process only."""
        folder, written = self.work / "finished", self.out / WRITTEN
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        yield folder

        stale = set(json.loads(written.read_text())) if written.exists() else set()
        for path in list(self.out.rglob("*")):
            if path.relative_to(self.out).as_posix() in stale:
                path.unlink()
        names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
        write_json(written, names)
        for name in names:
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).replace(self.out / name)
        shutil.rmtree(self.work.parent)


def write_json(path: Path, content: Any) -> None:
    """Write the whole file or none of it."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    partial.replace(path)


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
    """Times the training, and asks for a checkpoint every `SAVE_SECONDS`."""

    def __init__(self) -> None:
        self.started = self.saved = time.monotonic()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        (due,) = broadcast_object_list([time.monotonic() - self.saved >= SAVE_SECONDS])  # the main process decides
        control.should_save = due and state.global_step < state.max_steps

    def on_save(self, *_: Any, **__: Any) -> None:
        self.saved = time.monotonic()


class ResumableTrainer(Trainer):
    """A `Trainer` that saves by the clock, and whose `train()` goes on from the last complete checkpoint."""

    def __init__(self, *args: Any, title: str = "Training", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.folder = Path(str(self.args.output_dir))
        self.clock, self.progress = Clock(), self.create_progress(title)
        self.remove_callback(ProgressCallback)
        self.remove_callback(PrinterCallback)
        self.add_callback(self.progress)
        self.add_callback(self.clock)

    def create_progress(self, title: str) -> Progress:
        return Progress(title)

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
        try:
            return super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self.progress.bar.close()  # also after an error, so that its message gets a line of its own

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
