"""Training for a given time, with the learning rate following the clock."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from torch.optim.lr_scheduler import LambdaLR
from tqdm.auto import tqdm
from transformers import TrainerControl, TrainerState, TrainingArguments

from .runs import Progress, ResumableTrainer

WARMUP = 0.04


class Budget(Progress):
    """Shows how much of the budget is spent, and stops when all of it is."""

    def __init__(self, trainer: "BudgetTrainer", title: str) -> None:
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
    """Trains for `seconds`, or if that is None for `args.max_steps`, with a peak learning rate for each weight."""

    def __init__(
        self, *args: Any, rates: Mapping[torch.nn.Parameter, float], seconds: float | None, title: str, **kwargs: Any
    ) -> None:
        super().__init__(*args, title=title, **kwargs)
        self.rates, self.budget = rates, seconds

    def create_progress(self, title: str) -> Progress:
        return Budget(self, title)

    def spent(self) -> float:
        """From 0 to 1, and the same in every process."""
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
            return min(spent / WARMUP, (1 - spent) / (1 - WARMUP))

        optimizer = optimizer or self.optimizer
        self.lr_scheduler = LambdaLR(optimizer, factor)
        return self.lr_scheduler
