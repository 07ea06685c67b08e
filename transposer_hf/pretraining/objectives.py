"""The masked and the causal objective, for a Transposer and its baselines alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import (
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    BertTokenizer,
    GPT2Tokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    TrainerCallback,
    TrainerState,
    TrainingArguments,
)

from ..engine.budget import BudgetTrainer
from ..tasks.token_classification import IGNORED
from .packing import Batches, CausalBatches, MaskedBatches

CURVE_POINTS = 10


@dataclass(frozen=True)
class Objective:
    auto_class: Any
    heads: dict[str, tuple[str, ...]]  # by architecture, the modules that turn states into logits
    batches: type[Batches]
    blank_tokenizer: Callable[[], PreTrainedTokenizerBase]
    special_tokens: tuple[str, ...]  # those that a tokenizer must have; the first is put after each text

    @property
    def baselines(self) -> list[str]:
        return [name for name in self.heads if name != "transposer"]

    def model(self, config: PreTrainedConfig) -> PreTrainedModel:
        return self.auto_class.from_config(config, dtype=torch.float32, trust_remote_code=False)


OBJECTIVES = {
    "masked": Objective(
        AutoModelForMaskedLM,
        {"transposer": ("transform", "decoder"), "bert": ("cls",), "modernbert": ("head", "decoder"), "fnet": ("cls",)},
        MaskedBatches,
        BertTokenizer,
        ("sep", "cls", "mask", "pad"),
    ),
    "causal": Objective(
        AutoModelForCausalLM,
        {"transposer": ("lm_head",), "gpt2": ("lm_head",)},
        CausalBatches,
        lambda: GPT2Tokenizer(pad_token="<|padding|>"),
        ("eos",),
    ),
}


class PretrainingLoss(nn.Module):
    """Wraps a model. Only labelled tokens get logits, which in a small model cost more than all its layers."""

    tokens: Tensor  # seen so far

    def __init__(self, model: PreTrainedModel, objective: Objective) -> None:
        super().__init__()
        self.model, self.head = model, objective.heads[model.config.model_type]
        self.register_buffer("tokens", torch.tensor(0))

    def train(self, mode: bool = True) -> Self:
        """Dropout stays off, since it only slows learning while text does not repeat."""
        return super().train(False)

    def forward(self, input_ids: Tensor, labels: Tensor) -> dict[str, Tensor]:
        self.tokens += input_ids.numel() * torch.is_grad_enabled()
        labelled = labels != IGNORED
        x = self.model.base_model(input_ids=input_ids)[0][labelled]
        for name in self.head:
            x = getattr(self.model, name)(x)
        return {"loss": F.cross_entropy(x.float(), labels[labelled], reduction="sum") / labelled.sum().clamp(min=1)}


class ValidationCurve(TrainerCallback):
    """Logs the loss on held-back batches every 10% of the budget, in the `Trainer`'s state, so that it resumes."""

    def __init__(self, trainer: BudgetTrainer, batches: Sequence[dict[str, Tensor]]) -> None:
        self.trainer, self.batches = trainer, batches

    def on_step_end(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        spent, model = self.trainer.spent(), self.trainer.model
        logged = [entry["spent"] for entry in state.log_history if "spent" in entry]
        if int(CURVE_POINTS * spent) > int(CURVE_POINTS * max(logged, default=0)):
            assert isinstance(model, PretrainingLoss)
            point = {"tokens": int(model.tokens) * args.world_size, "seconds": self.trainer.seconds, "spent": spent}
            with torch.no_grad():
                losses = [model(**{n: x.to(args.device) for n, x in batch.items()})["loss"] for batch in self.batches]
            state.log_history.append(point | {"validation_loss": float(torch.stack(losses).mean())})
            self.trainer.clock.started += self.trainer.seconds - point["seconds"]  # validating is not training time
