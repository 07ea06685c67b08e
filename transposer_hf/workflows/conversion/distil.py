"""Training the student: first each layer alone on the teacher's states, then the whole model on its own."""

import json
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel, TrainingArguments

from ...model.layout_transposer import Layout
from ...model.mixers_transposer import Transposition
from ...model.modeling_transposer import Encoded, TransposerModel
from ..budget import BudgetTrainer
from ..runs import COMPLETE, Run, write_json
from .lessons import Lessons

POOLED_HEADS = (None, "SequenceClassification", "MultipleChoice")


@dataclass(frozen=True)
class Recipe:
    """How `convert` trains. The rates of the other weights are multiples of `learning_rate`."""

    tokens: int = 1024  # in one device's batch
    learning_rate: float = 6e-4  # of the new mixers' matrices, while the whole model trains
    fit_share: float = 0.15  # of the budget, for fitting each layer alone
    inner_weight: float = 1.0  # of the states before the last layer's, together, beside 1 for the last
    output_weight: float = 1.0  # of the pooled vector, and of the logits
    noise: float = 0.02
    mix: dict[str, float] = field(default_factory=lambda: {"sentence": 45, "paragraph": 25, "pair": 25, "document": 5})

    @classmethod
    def default(cls, teacher: PreTrainedModel, head: str | None, device: torch.device) -> Self:
        # A wider model needs a lower rate, and on a CPU smaller batches, or a budget of minutes buys too few steps.
        width = max(teacher.config.hidden_size / 384, 1)
        options: dict[str, Any] = {"tokens": 16384 if device.type == "cuda" else round(cls.tokens / width)}
        if head in ("QuestionAnswering", "MultipleChoice") or (head and teacher.config.num_labels == 1):
            options["mix"] = {"sentence": 5, "pair": 95}  # a single score is most often a reranker's
        elif head == "TokenClassification":
            options["mix"] = {"sentence": 70, "paragraph": 25, "document": 5}
        return cls(learning_rate=cls.learning_rate / width, **options)


def error(ours: Tensor, theirs: Tensor) -> Tensor:
    """The squared error as a share of the target's mean square."""
    theirs = theirs.float()
    return F.mse_loss(ours.float(), theirs) / theirs.square().mean().clamp(min=1e-12)


class Distiller(nn.Module):
    """The student's encoder with its loss. Heads are the teacher's, and do not change."""

    teacher: Any  # a Transposer with attention in every layer, under any head
    tokens: Tensor  # seen so far; a buffer, so that a resumed run goes on counting

    def __init__(
        self, student: TransposerModel, teacher: PreTrainedModel, head: str | None, recipe: Recipe, fit: bool
    ) -> None:
        super().__init__()
        self.student, self.head, self.recipe, self.fit = student, head, recipe, fit
        self.__dict__["teacher"] = teacher  # no submodule, so that checkpoints leave it out
        # Student layer i stands for the teacher's layers from bounds[i] up to bounds[i + 1].
        self.bounds = np.linspace(0, teacher.config.num_hidden_layers, len(student.layers) + 1).round().astype(int)
        self.register_buffer("tokens", torch.tensor(0))

    def train(self, mode: bool = True) -> Self:
        """Dropout stays off: the targets have none, and text does not run out."""
        return super().train(False)

    def rates(self) -> dict[nn.Parameter, float]:
        """The learning rate of each weight that trains in this stage."""
        shallower = len(self.student.layers) < self.bounds[-1]
        new = {
            weight for module in self.modules() if isinstance(module, Transposition) for weight in module.parameters()
        }
        rates = {}
        for name, weight in self.student.named_parameters():
            if weight not in new:
                multiple = 0 if self.fit and not (shallower and "layers." in name) else 1 / 3
            else:
                multiple = (1 if weight.ndim == 2 and "gates" not in name else 5) * (3 if self.fit else 1)
            if multiple and not name.startswith(("embeddings.words", "pooler")):  # rare words keep their meaning
                rates[weight] = multiple * self.recipe.learning_rate
        return rates

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> dict[str, Tensor]:
        layout = Layout(input_ids, attention_mask, self.student.config)
        self.tokens += len(layout.text)

        def states(encoder: TransposerModel) -> list[Tensor]:
            found = [encoder.embeddings(input_ids, token_type_ids, None, layout)]
            for layer in encoder.layers:
                found.append(layer(found[-1], layout))
            return found

        with torch.no_grad():
            targets = itemgetter(*self.bounds)(states(self.teacher.base_model))
        if self.fit:
            outputs = [layer(x, layout) for layer, x in zip(self.student.layers, targets, strict=False)]
            return {"loss": torch.stack(list(map(error, outputs, targets[1:]))).mean()}

        outputs = states(self.student)[1:]
        *inner, last = map(error, outputs, targets[1:])
        results = map(error, self.results(outputs[-1], layout), self.results(targets[-1], layout))
        inner_error = sum(inner) / max(len(inner), 1)
        return {"loss": last + self.recipe.inner_weight * inner_error + self.recipe.output_weight * sum(results)}

    def results(self, states: Tensor, layout: Layout) -> list[Tensor]:
        """What users take from the last states: the pooled vector, the logits, or both."""
        if self.head in POOLED_HEADS:
            pooled = self.teacher.base_model.pool(Encoded(states, layout, None))
            return [pooled, self.teacher.classifier(pooled)] if self.head else [pooled]
        return [] if self.head == "MaskedLM" else [self.teacher.classifier(states)]


def train_stage(
    run: Run, name: str, distiller: Distiller, lessons: Lessons, args: TrainingArguments, seconds: float | None
) -> dict[str, Any]:
    """Train for `seconds`, or else `args.max_steps`, unless the run has done this stage. Returns what it took."""
    folder: Path = run.stage(name)
    if not (folder / COMPLETE).exists():
        rates = distiller.rates()
        for weight in distiller.parameters():
            weight.requires_grad_(weight in rates)
        args.output_dir = str(folder)
        trainer = BudgetTrainer(distiller, args, itemgetter(0), lessons, rates=rates, seconds=seconds, title=name)
        trainer.train()
        trainer.accelerator.unwrap_model(distiller, keep_fp32_wrapper=False)
        tokens = int(trainer.accelerator.reduce(distiller.tokens, "sum"))
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry][-5:]
        if not all(weight.isfinite().all() for weight in rates):
            raise ValueError("Training diverged. Choose a lower --learning-rate, and pass --overwrite.")
        if run.is_main:
            save_file(distiller.student.state_dict(), folder / "student.safetensors")
            taken = {"seconds": trainer.seconds, "steps": trainer.state.global_step, "tokens": tokens}
            write_json(folder / COMPLETE, taken | {"loss": float(np.mean(losses)) if losses else None})
    run.processes.wait_for_everyone()
    distiller.student.load_state_dict(load_file(folder / "student.safetensors"))
    return json.loads((folder / COMPLETE).read_text())
