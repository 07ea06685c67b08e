"""Fine-tuning: steps of similar lengths within a token budget, and keeping the best epoch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Sampler
from transformers import TrainerCallback, TrainerState, TrainingArguments

from ..runtime.batches import collate, split_by_tokens, token_budget
from ..storage.heads import head_parameters
from ..tasks import Example
from ..tasks.examples import IGNORED
from .trainer import ResumableTrainer

CHECKPOINTING_MIN_BUDGETS = 2  # a text longer than this many token budgets trains with activation checkpointing
POOL_STEPS = 50  # the most steps whose rows are sorted by length together
Batch = dict[str, Tensor]


class LengthGroups(Sampler[int]):
    """Steps of rows of similar length, ordered by the seed and the epoch alone, so that resuming is exact."""

    def __init__(self, lengths: Sequence[int], rows: int, seed: int, epoch: Callable[[], int]) -> None:
        self.lengths, self.rows, self.seed, self.epoch = np.array(lengths), rows, seed, epoch

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[int]:
        random = np.random.default_rng([self.seed, self.epoch()])
        steps = len(self) // self.rows
        order, rest = np.split(random.permutation(len(self)), [steps * self.rows])
        pool = self.rows * min(max(steps // 4, 1), POOL_STEPS)  # one pool would repeat the same steps every epoch
        order = order[np.lexsort((self.lengths[order], np.arange(len(order)) // pool))]
        yield from random.permutation(order.reshape(steps, self.rows)).ravel().tolist() + rest.tolist()


def loss_terms(batch: Batch) -> Tensor:
    """How many terms the model's loss is the mean of: labelled tokens, or else rows."""
    labels = batch.get("labels", batch.get("start_positions"))
    assert labels is not None
    return labels.new_tensor(len(labels)).long() if labels.is_floating_point() else (labels != IGNORED).sum()


@contextmanager
def activation_checkpointing(model: Any, wanted: bool) -> Iterator[None]:
    """Turn it on inside the block, if the model supports it and the user has not turned it on already."""
    able = getattr(model, "supports_gradient_checkpointing", False)
    wanted = wanted and able and not model.is_activation_checkpointing
    if wanted:
        model.activation_checkpointing_enable()
    yield
    if wanted:
        model.activation_checkpointing_disable()
        model.disable_input_require_grads()


def micro_batches(rows: list[Example], budget: int, pad_token_id: int | None) -> dict[str, list[Batch]]:
    """The collator. It is a top-level function so that it can be pickled for the data loader's workers."""
    groups = split_by_tokens(rows, budget)
    return {"parts": [collate([rows[index] for index in group], pad_token_id) for group in groups]}


class TaskTrainer(ResumableTrainer):
    """Runs each step in micro-batches that fit the token budget, weighted to give the gradient of the whole step."""

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: nn.Module,
        args: TrainingArguments,
        examples: list[Example],
        pad_token_id: int | None,
        head_boost: float,
        title: str,
    ) -> None:
        budget = token_budget(args.device)
        collator = partial(micro_batches, budget=budget, pad_token_id=pad_token_id)
        super().__init__(model, args, collator, examples, title=title)
        self.examples, self.head_boost, self.long_text = examples, head_boost, CHECKPOINTING_MIN_BUDGETS * budget

    def create_sampler(self) -> Sampler[int]:
        rows = self.get_total_train_batch_size(self.args)
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return LengthGroups(list(map(len, self.examples)), rows, seed, lambda: int(self.state.epoch or 0))

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        """Split each of `Trainer`'s parameter groups into the encoder's part and the head's."""
        optimizer = super().create_optimizer(model)
        assert self.model is not None
        head = head_parameters(self.model)
        for group in list(optimizer.param_groups):
            boosted = [weight for weight in group["params"] if weight in head]
            group["params"] = [weight for weight in group["params"] if weight not in head]
            optimizer.add_param_group(group | {"params": boosted, "lr": group["lr"] * self.head_boost})
        return optimizer

    def get_batch_samples(
        self, epoch_iterator: Iterator, num_batches: int, device: torch.device
    ) -> tuple[list, Tensor]:
        """A step's batches, and their loss terms averaged over the processes, as the gradients are."""
        batches = list(islice(epoch_iterator, num_batches))
        terms = torch.stack([loss_terms(part) for batch in batches for part in batch["parts"]]).sum()
        return batches, self.accelerator.reduce(terms.float().to(device), "mean")

    def compute_loss(
        self, model: nn.Module, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        return model(**inputs)["loss"] * loss_terms(inputs) / num_items_in_batch

    def training_step(self, model: nn.Module, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        losses = []
        for part in inputs["parts"]:
            syncing = nullcontext() if part is inputs["parts"][-1] else self.accelerator.no_sync(model)
            with syncing, activation_checkpointing(self.model, part["input_ids"].numel() > self.long_text):
                losses.append(super().training_step(model, part, num_items_in_batch))
        return torch.stack(losses).sum()


class BestEpoch(TrainerCallback):
    """Validates after each epoch, and keeps the best weights in a file so that they outlive an interruption."""

    def __init__(self, model: nn.Module, validate: Callable[[], dict[str, Any]], metric: str, path: Path) -> None:
        self.model, self.validate, self.metric, self.path = model, validate, metric, path
        self.best = self.load()["validation"][metric] if path.exists() else -np.inf

    def load(self) -> dict[str, Any]:
        return torch.load(self.path, map_location="cpu", weights_only=True)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        epoch = float(state.epoch or 0)
        if args.should_save and (epoch.is_integer() or state.global_step >= state.max_steps):
            self.consider(epoch)

    def consider(self, epoch: float) -> None:
        """Validate the present weights, and keep them if they are the best so far."""
        found = self.validate()
        if found["validation"][self.metric] >= self.best:  # on a tie, the weights that trained longer
            self.best, temporary = found["validation"][self.metric], self.path.with_suffix(".partial")
            with temporary.open("wb") as file:
                torch.save({"best_epoch": epoch, **found, "weights": self.model.state_dict()}, file)
            temporary.replace(self.path)
