"""Training for a given time, with the learning rate following the clock."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from safetensors.torch import load_model, save_model
from torch import nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import Dataset
from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from .arguments import command_arguments
from .checkpoints import is_complete, mark_complete, read_record
from .runs import Run
from .trainer import Progress, ResumableTrainer

WARMUP, LONGEST_WARMUP = 0.04, 0.3  # of the budget


def rate_factor(spent: float, step: int, warmup_steps: int) -> float:
    """Rises for `warmup_steps`, but for at least `WARMUP` and at most `LONGEST_WARMUP`, and falls to 0 at the end."""
    by_steps = max(step / warmup_steps, spent / LONGEST_WARMUP)
    return min(spent / WARMUP, by_steps, (1 - spent) / (1 - WARMUP))


class Budget(Progress):
    """Shows how much of the budget is spent, and stops when all of it is."""

    def __init__(self, trainer: BudgetTrainer, title: str) -> None:
        super().__init__(title)
        self.trainer = trainer

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        self.bar = tqdm(
            desc=self.title,
            initial=self.trainer.spent(),
            total=1,
            bar_format="{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]",
            mininterval=1,
            disable=args.disable_tqdm or not state.is_world_process_zero,
        )

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        spent = self.trainer.spent()
        self.bar.update(spent - self.bar.n)
        control.should_training_stop |= spent >= 1


class BudgetTrainer(ResumableTrainer):
    """Trains on ready-made batches for `seconds`, or else `args.max_steps`, with a learning rate for each weight."""

    def __init__(
        self,
        model: nn.Module,
        args: TrainingArguments,
        batches: Dataset,
        *,
        rates: Mapping[nn.Parameter, float],
        seconds: float | None,
        title: str,
        warmup_steps: int = 1,
    ) -> None:
        super().__init__(model, args, itemgetter(0), batches, title=title)
        self.rates, self.budget, self.warmup_steps = rates, seconds, warmup_steps

    def create_progress(self, title: str) -> Progress:
        return Budget(self, title)

    def spent(self) -> float:
        if self.budget is None:
            return self.state.global_step / self.args.max_steps
        return broadcast_object_list([min(self.seconds / self.budget, 1.0)])[0]

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        groups = defaultdict(list)
        for weight, rate in self.rates.items():
            groups[rate].append(weight)
        kind, options = self.get_optimizer_cls_and_kwargs(self.args)
        options["weight_decay"] = self.args.weight_decay
        self.optimizer = kind([{"params": weights, "lr": rate} for rate, weights in groups.items()], **options)
        return self.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> LambdaLR:
        def factor(step: int) -> float:
            spent = step / num_training_steps if self.budget is None else self.spent()
            return rate_factor(spent, step, self.warmup_steps)

        optimizer = optimizer or self.optimizer
        self.lr_scheduler = LambdaLR(optimizer, factor)
        return self.lr_scheduler


def batch_arguments(
    out: str | Path, args: TrainingArguments | None, seed: int | None, **defaults: Any
) -> TrainingArguments:
    """A copy of `args`, or the defaults, for a data set whose items are whole batches, taken in order."""
    args = command_arguments(out, args, adam_beta2=0.98, **defaults)
    if args.activation_checkpointing:
        raise ValueError("`activation_checkpointing` in `args` is not supported here. Use smaller batches instead.")
    args.seed = args.seed if seed is None else seed
    args.per_device_train_batch_size, args.train_sampling_strategy = 1, "sequential"
    return args


def train_stage(
    run: Run,
    name: str,
    objective: nn.Module,
    student: nn.Module,
    batches: Dataset,
    args: TrainingArguments,
    *,
    rates: Mapping[nn.Parameter, float],
    seconds: float | None,
    warmup_steps: int = 1,
    callback: Callable[[BudgetTrainer], TrainerCallback] | None = None,
) -> dict[str, Any]:
    """Train `student`, a part of `objective`, or load it if the run has completed this stage.

    `objective` gives the loss of a batch, and counts the tokens that it has seen in its buffer `tokens`.
    Returns the stage's seconds, steps, tokens and last loss.
    """
    folder = run.stage(name)
    weights = str(folder / "student.safetensors")
    if not is_complete(folder):
        for weight in objective.parameters():
            weight.requires_grad_(weight in rates)
        args.output_dir = str(folder)
        trainer = BudgetTrainer(
            objective, args, batches, rates=rates, seconds=seconds, title=name, warmup_steps=warmup_steps
        )
        if callback:
            trainer.add_callback(callback(trainer))
        trainer.train()
        trainer.accelerator.unwrap_model(objective, keep_fp32_wrapper=False)
        tokens, log = int(trainer.accelerator.reduce(objective.tokens, "sum")), trainer.state.log_history
        if not all(weight.isfinite().all() for weight in rates):
            raise ValueError("Training diverged. Choose a lower --learning-rate, and pass --overwrite.")
        if run.is_main:
            folder.mkdir(exist_ok=True)
            save_model(student, weights)
            losses = [entry["loss"] for entry in log if "loss" in entry][-5:]
            record = {"seconds": trainer.seconds, "steps": trainer.state.global_step, "tokens": tokens}
            curve = {"curve": [entry for entry in log if "validation_loss" in entry]} if callback else {}
            mark_complete(folder, record | {"loss": fmean(losses) if losses else None} | curve)
    run.processes.wait_for_everyone()
    load_model(student, weights)
    return read_record(folder)
