"""Training the student: first each layer alone on the teacher's states, then the whole model on its own."""

from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..model.batching_transposer import Batch
from ..model.mixers_transposer import Transposition
from ..model.modeling_transposer import Encoded, TransposerModel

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
    pair_teacher: str | None = None  # a cross-encoder of the same shape, whose states the student also learns on pairs
    pair_weight: float = 2.0
    mix: dict[str, float] = field(default_factory=lambda: {"sentence": 45, "paragraph": 25, "pair": 25, "document": 5})

    def without_joins(self) -> Self:
        return replace(self, mix={kind: share for kind, share in self.mix.items() if kind != "join"})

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


def relative_error(ours: Tensor, target: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """The squared error as a share of the target's square. Rows count by their `weights`, so padding not at all."""
    target = target.float()
    return ((ours.float() - target).square() * weights).sum() / (target.square() * weights).sum().clamp(min=1e-12)


class Distiller(nn.Module):
    """The student's encoder with its loss. Heads are the teacher's, and do not change."""

    teacher: Any  # a Transposer with attention in every layer, under any head
    pair_teacher: Any  # the same of the recipe's cross-encoder, or None
    tokens: Tensor  # seen so far; a buffer, so that a resumed run goes on counting

    def __init__(
        self,
        student: TransposerModel,
        teacher: PreTrainedModel,
        head: str | None,
        recipe: Recipe,
        fit: bool,
        pair_teacher: Any = None,
    ) -> None:
        super().__init__()
        self.student, self.head, self.recipe, self.fit = student, head, recipe, fit
        self.__dict__ |= {"teacher": teacher, "pair_teacher": pair_teacher}  # not submodules, so not in checkpoints
        width = student.config.hidden_size
        self.maps = nn.ModuleList(nn.Linear(width, width) for _ in (student.layers if pair_teacher and not fit else ()))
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
        rates = dict.fromkeys(self.maps.parameters(), 2 * self.recipe.learning_rate)
        for name, weight in self.student.named_parameters():
            if weight not in new:
                multiple = 0 if self.fit and not (shallower and "layers." in name) else 1 / 3
            else:
                multiple = (1 if weight.ndim == 2 and "gates" not in name else 5) * (3 if self.fit else 1)
            if multiple and not name.startswith(("embeddings.words", "pooler")):  # rare words keep their meaning
                rates[weight] = multiple * self.recipe.learning_rate
        return rates

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor, joined_mask: Tensor | None = None
    ) -> dict[str, Tensor]:
        """With `joined_mask`, the student reads several of the teacher's rows as one text."""
        batch = self.batch_of(input_ids, attention_mask)
        self.tokens += attention_mask.sum()

        def states(encoder: TransposerModel) -> list[Tensor]:
            found = [encoder.embed(batch, input_ids, token_type_ids)]
            for layer in encoder.layers:
                found.append(layer(found[-1], batch))
            return found

        with torch.no_grad():
            targets = itemgetter(*self.bounds)(states(self.teacher.base_model))
        if joined_mask is not None:
            input_ids, token_type_ids = input_ids.view_as(joined_mask), token_type_ids.view_as(joined_mask)
            separate, batch = batch, self.batch_of(input_ids, joined_mask)
            targets = [batch.pack(separate.unpack(target).view(*joined_mask.shape, -1)) for target in targets]
        real = batch.pack(batch.mask[..., None])  # [N, 1]
        state_error = partial(relative_error, weights=real)
        if self.fit:
            outputs = [layer(x, batch) for layer, x in zip(self.student.layers, targets, strict=False)]
            return {"loss": torch.stack(list(map(state_error, outputs, targets[1:]))).mean()}

        outputs = states(self.student)[1:]
        *inner, last = map(state_error, outputs, targets[1:])
        loss = last + self.recipe.inner_weight * sum(inner) / max(len(inner), 1)
        results = zip(self.results(outputs[-1], batch), self.results(targets[-1], batch), strict=True)
        result_error = relative_error if self.head in POOLED_HEADS else state_error
        loss = loss + self.recipe.output_weight * sum(result_error(*pair) for pair in results)
        if self.maps and token_type_ids.any():
            with torch.no_grad():
                others = itemgetter(*self.bounds)(states(self.pair_teacher.base_model))[1:]
            projected = [project(x) for project, x in zip(self.maps, outputs, strict=True)]
            loss = loss + self.recipe.pair_weight * torch.stack(list(map(state_error, projected, others))).mean()
        return {"loss": loss}

    def batch_of(self, input_ids: Tensor, mask: Tensor) -> Batch:
        return Batch(input_ids, mask, self.student.config, self.student.dtype)

    def results(self, states: Tensor, batch: Batch) -> list[Tensor]:
        """What users take from the last states: the pooled vector, the logits, or both."""
        if self.head in POOLED_HEADS:
            pooled = self.teacher.base_model.pool(Encoded(states, batch))
            return [pooled, self.teacher.classifier(pooled)] if self.head else [pooled]
        return [] if self.head == "MaskedLM" else [self.teacher.classifier(states)]
