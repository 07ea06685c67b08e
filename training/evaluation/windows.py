"""The baseline for a Transposer's sequence head: a BERT under the same head, run on windows if a text is long."""

from inspect import signature
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModel
from transformers.loss.loss_utils import ForSequenceClassificationLoss

from transposer_hf.pretraining.sizes import changed
from transposer_hf.storage.loading import load_config, load_model
from transposer_hf.tasks import Task

WINDOW = 512  # tokens, with the two special ones
DROPOUT = 0.1
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class PooledBert(nn.Module):
    """Pools the states of all tokens of all windows, by "mean", "max" or "first". Texts are padded on the right."""

    def __init__(self, model: str | Path, task: Task, pooling: str) -> None:
        super().__init__()
        self.base_model = load_model(AutoModel, model, config=changed(load_config(model), **task.head_options()))
        self.base_model.pooler = None
        self.takes = signature(self.base_model.forward).parameters  # FNet has no mask, and ModernBERT no token types
        config, self.pooling = self.base_model.config, pooling
        self.dropout = nn.Dropout(DROPOUT)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        nn.init.normal_(self.classifier.weight, std=config.initializer_range)
        nn.init.zeros_(self.classifier.bias)

    def encode(self, inputs: list[Tensor]) -> Tensor:
        """Ids, mask and types [windows, L] -> [windows, L, D]."""
        taken = {name: x for name, x in zip(INPUTS, inputs, strict=True) if name in self.takes}
        return self.base_model(**taken)[0].float()

    def encode_unpadded(self, inputs: list[Tensor]) -> Tensor:
        """As `encode`, but the windows of each length run apart, so that a text's short last window costs less."""
        lengths = inputs[1].sum(1)
        states = torch.zeros(*inputs[0].shape, self.classifier.in_features, device=lengths.device)
        for length in lengths.unique().tolist():
            rows = lengths == length
            states[rows, :length] = self.encode([x[rows, :length] for x in inputs])
        return states

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
    ) -> dict[str, Tensor]:
        types = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        inputs, counts = [input_ids, attention_mask, types], [1] * len(input_ids)
        if input_ids.shape[1] > WINDOW:
            texts = [windows(*text) for text in zip(*inputs, strict=True)]
            inputs, counts = [torch.cat(part) for part in zip(*texts, strict=True)], [len(text[0]) for text in texts]
            states = self.encode_unpadded(inputs)
        else:
            states = self.encode(inputs)
        real = inputs[1].bool()[..., None]  # [windows, L, 1]
        lengths = torch.tensor(counts, device=states.device)
        if self.pooling == "max":
            pooled = torch.segment_reduce(states.masked_fill(~real, -torch.inf).amax(1), "max", lengths=lengths)
        elif self.pooling == "first":
            pooled = states[lengths.cumsum(0) - lengths, 0]
        else:
            sums = torch.segment_reduce(torch.cat([states * real, real], 2).sum(1), "sum", lengths=lengths)
            pooled = sums[:, :-1] / sums[:, -1:]
        output = {"logits": self.classifier(self.dropout(pooled))}
        if labels is not None:
            output["loss"] = ForSequenceClassificationLoss(labels, output["logits"].float(), self.base_model.config)
        return output


def windows(ids: Tensor, mask: Tensor, types: Tensor) -> list[Tensor]:
    """One text's ids, mask and types [L] -> [windows, WINDOW]. Each window gets the text's first and last token."""
    last = int(mask.sum()) - 1
    parts = torch.arange(1, last).split(WINDOW - 2)
    places = [torch.cat([torch.tensor([0]), part, torch.tensor([last])]) for part in parts]
    index = torch.stack([F.pad(row, (0, WINDOW - len(row)), value=-1) for row in places]).to(ids.device)
    return [row[index] * (index >= 0) for row in (ids, mask, types)]
