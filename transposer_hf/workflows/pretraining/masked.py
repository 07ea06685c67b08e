"""The masked objective, for a Transposer and its baselines alike."""

from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel, TrainerCallback, TrainerState, TrainingArguments

from ...tasks.token_classification import IGNORED
from ..budget import BudgetTrainer

HEADS = {"transposer": ("transform", "decoder"), "bert": ("cls",), "fnet": ("cls",), "modernbert": ("head", "decoder")}
POINTS = 10  # of the validation curve


class MaskedObjective(nn.Module):
    """Computes logits for the masked tokens only: those of a small model cost more than its layers."""

    tokens: Tensor  # seen so far

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("tokens", torch.tensor(0))

    def train(self, mode: bool = True) -> Self:
        """Dropout stays off, since it only slows learning while text does not repeat."""
        return super().train(False)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """`Trainer` cannot save a plain module's tied weights."""
        return {name: weight.clone() for name, weight in super().state_dict(*args, **kwargs).items()}

    def forward(self, input_ids: Tensor, labels: Tensor) -> dict[str, Tensor]:
        self.tokens += input_ids.numel() * torch.is_grad_enabled()
        masked = labels != IGNORED
        x = self.model.base_model(input_ids=input_ids)[0][masked]
        for name in HEADS[self.model.config.model_type]:
            x = getattr(self.model, name)(x)
        return {"loss": F.cross_entropy(x.float(), labels[masked], reduction="sum") / masked.sum().clamp(min=1)}


class Curve(TrainerCallback):
    """Logs the loss on held-back batches after each tenth of the budget. The log is part of every checkpoint."""

    def __init__(self, trainer: BudgetTrainer, batches: Sequence[dict[str, Tensor]]) -> None:
        self.trainer, self.batches = trainer, batches

    def on_step_end(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        spent, model = self.trainer.spent(), self.trainer.model
        logged = [entry["spent"] for entry in state.log_history if "spent" in entry]
        if int(POINTS * spent) > int(POINTS * max(logged, default=0)):
            assert isinstance(model, MaskedObjective)
            with torch.no_grad():
                losses = [model(**{n: x.to(args.device) for n, x in batch.items()})["loss"] for batch in self.batches]
            point = {"tokens": int(model.tokens) * args.world_size, "seconds": self.trainer.seconds}
            state.log_history.append(point | {"spent": spent, "validation_loss": float(torch.stack(losses).mean())})
