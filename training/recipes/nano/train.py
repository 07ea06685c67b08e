"""Training a student on the teacher's stored states, a shard at a time."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from transposer_hf.distill.losses import relative_error
from transposer_hf.model import batching_transposer

from .student import Shape, first_student
from .targets import SHARD_TOKENS, Batch, batches, shard_path

BANK_SHARDS = 3  # their texts are the candidates that the ranking loss ranks
TEMPERATURE = 0.05  # of the cosines in both losses on rankings
WARMUP_STEPS = 20
CURVE_POINTS = 8


@dataclass(frozen=True)
class Recipe:
    shape: Shape = field(default_factory=Shape)
    shards: int = 4  # that it trains on, of `SHARD_TOKENS` each
    stored: int = 4  # different shards. After those, it starts again with the first
    tokens: int = 2048  # in a batch
    muon: bool = False  # whether the layers' matrices use Muon, or AdamW as all other weights do
    learning_rate: float = 1e-3
    table_rate: float = 1e-3  # of the word table; 0 keeps it as it starts
    type_rate: float = 2e-3  # of the embeddings of token types, and of the mark on the first token
    decay_share: float = 0.7  # the rates fall to zero over this last part of the run
    state_weight: float = 1.0  # of the tokens' states, beside 1 for the text's vector
    ranking_weight: float = 0.0  # of ranking the bank's texts as the teacher does
    pair_weight: float = 0.0  # of finding each query's own document in its batch


def loss_of(student: Any, batch: Batch, bank: Tensor, recipe: Recipe) -> Tensor:
    device = student.device
    inputs = {name: x.to(device) for name, x in batch.inputs.items()}
    states, vectors, queries = batch.states.to(device).float(), batch.vectors.to(device), batch.queries.to(device)
    ids, mask = inputs["input_ids"], inputs["attention_mask"]
    # The states stay packed from the embeddings to the loss: five tokens in six are padding here.
    packing = batching_transposer.Batch(ids, mask, student.config, student.dtype)
    packing.is_mostly_padding = True
    with torch.autocast(device.type, torch.bfloat16):
        encoded = student.run(packing, ids, inputs["token_type_ids"], None)
    ours = F.normalize(student.pool(encoded).float())
    states = states.index_select(0, packing.pack(mask.flatten().cumsum(0).view_as(mask) - 1))
    state_error = relative_error(encoded.states, states, packing.pack(mask[..., None]))
    loss = (ours - vectors).square().sum(1).mean() + recipe.state_weight * state_error
    if recipe.ranking_weight:
        found, wanted = ((x.bfloat16() @ bank.T).float().div(TEMPERATURE) for x in (ours, vectors))
        itself = wanted > 0.99 / TEMPERATURE  # a text that is in the bank would leave nothing else to rank
        found, wanted = (x.masked_fill(itself, 0).log_softmax(1) for x in (found, wanted))
        loss = loss + recipe.ranking_weight * F.kl_div(found, wanted, reduction="batchmean", log_target=True)
    if recipe.pair_weight and len(queries) > 1:
        scores = ours[queries] @ ours[queries + 1].T / TEMPERATURE
        loss = loss + recipe.pair_weight * F.cross_entropy(scores, torch.arange(len(queries), device=device))
    return loss


def optimizers_for(student: Any, recipe: Recipe) -> list[torch.optim.Optimizer]:
    table = student.embeddings.words.weight.requires_grad_(recipe.table_rate > 0)
    matrices = [x for name, x in student.layers.named_parameters() if x.ndim == 2 and "gates" not in name]
    types = [student.embeddings.types.weight, student.embeddings.positions.weight]
    others = [x for x in student.parameters() if all(x is not known for known in (table, *types, *matrices))]
    groups: list[dict[str, Any]] = [
        {"params": [table], "lr": recipe.table_rate, "betas": (0.9, 0.999)},
        {"params": types, "lr": recipe.type_rate},
        {"params": others, "lr": 2 * recipe.learning_rate},
    ]
    if not recipe.muon:
        groups.append({"params": matrices})
    adam = torch.optim.AdamW(groups, recipe.learning_rate, (0.9, 0.98), weight_decay=0, fused=True)
    if not recipe.muon:
        return [adam]
    return [adam, torch.optim.Muon(matrices, recipe.learning_rate, weight_decay=0.01, adjust_lr_fn="match_rms_adamw")]


def train(
    recipe: Recipe, targets: Path, checkpoint: Path, validate: Callable[[Any], dict[str, float]], device: torch.device
) -> tuple[Any, dict[str, Any]]:
    """The student, and what its training took and gave. It resumes from `checkpoint`, which it writes each shard."""
    torch.manual_seed(0)
    student: Any = first_student(recipe.shape)
    student.to(device)  # it stays in evaluation mode, since the targets have no dropout
    optimizers = optimizers_for(student, recipe)
    rates = [(optimizer, [group["lr"] for group in optimizer.param_groups]) for optimizer in optimizers]
    parts = [student, *optimizers]
    progress: dict[str, Any] = {"shards": 0, "tokens": 0, "cpu_seconds": 0.0, "curve": []}
    if checkpoint.exists():
        progress, saved = torch.load(checkpoint, map_location=device)
        for part, state in zip(parts, saved, strict=True):
            part.load_state_dict(state)
    stored_vectors = [safe_open(shard_path(targets, n), "pt").get_tensor("vectors") for n in range(BANK_SHARDS)]
    bank = torch.cat(stored_vectors).to(device, torch.bfloat16)

    steps = round(SHARD_TOKENS / recipe.tokens)  # in a shard
    for shard in range(progress["shards"], recipe.shards):
        start, losses = time.process_time(), []
        path = shard_path(targets, shard % recipe.stored)
        for step, batch in enumerate(batches(path, recipe.tokens, seed=shard), shard * steps):
            factor = min((step + 1) / WARMUP_STEPS, 1, (1 - step / (recipe.shards * steps)) / recipe.decay_share)
            loss = loss_of(student, batch, bank, recipe)
            loss.backward()
            for optimizer, peaks in rates:
                for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                    group["lr"] = peak * factor
                optimizer.step()
                optimizer.zero_grad()
            losses.append(loss.item())
            progress["tokens"] += len(batch.states)
        progress["shards"] += 1
        progress["cpu_seconds"] += time.process_time() - start
        print(f"Shard {shard + 1} of {recipe.shards}: loss {sum(losses) / steps:.4f}, {progress['cpu_seconds']:.0f} s")
        if shard + 1 == recipe.shards or (shard + 1) % max(recipe.shards // CURVE_POINTS, 8) == 0:
            progress["curve"].append({"tokens": progress["tokens"]} | validate(student))
            print(progress["curve"][-1])
        torch.save((progress, [part.state_dict() for part in parts]), checkpoint.with_suffix(".partial"))
        checkpoint.with_suffix(".partial").replace(checkpoint)
    return student, progress
