"""Batches whose memory is bounded by their tokens, and running a model over them."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from ..tasks import Example, Postprocessor
from ..tasks.examples import IGNORED

# These number their positions from `pad_token_id + 1`, so they read fewer tokens than they have positions.
AFTER_PADDING_ID = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer")
CPU_TOKENS = 4096
# For inference. Smaller batches stay in the cache and have less padding, and this size was fastest on one thread, both
# for graphs and in PyTorch.
TOKENS_PER_THREAD = 1024
TOKENS_PER_GIB = 1024  # of a GPU's memory; training BERT-base in bfloat16 then fills about a third


def token_budget(device: torch.device) -> int:
    """The most tokens, padding included, in one forward pass of several texts."""
    if device.type != "cuda":
        return CPU_TOKENS
    return TOKENS_PER_GIB * torch.cuda.get_device_properties(device).total_memory // 2**30


def length_limit(config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase) -> int | None:
    """Where a model's texts are cut. A Transposer's never are."""
    positions = getattr(config, "max_position_embeddings", None)
    if positions is None or config.model_type == "transposer":
        return None
    offset = config.pad_token_id + 1 if config.model_type in AFTER_PADDING_ID else 0
    return min(positions - offset, tokenizer.model_max_length)


def split_by_tokens(examples: Sequence[Sized], budget: int) -> Iterator[list[int]]:
    """The examples' indices, longest first, in groups that fit the budget once padded. A longer text goes alone."""
    order = sorted(range(len(examples)), key=lambda index: -len(examples[index]))
    start = 0
    while start < len(order):
        rows = max(budget // max(len(examples[order[start]]), 1), 1)
        yield order[start : start + rows]
        start += rows


def collate(examples: Sequence[Example], pad_token_id: int | None) -> dict[str, Tensor]:
    """The examples' inputs and targets, padded on the right."""
    fill = {"input_ids": pad_token_id or 0, "labels": IGNORED}
    rows = [example.inputs | example.targets for example in examples]
    batch = {}
    for name in rows[0]:
        column = [torch.as_tensor(row[name]) for row in rows]
        stacked = pad_sequence(column, True, fill.get(name, 0)) if column[0].ndim else torch.stack(column)
        batch[name] = stacked if stacked.is_floating_point() else stacked.long()
    return batch


def device_of(model: nn.Module) -> torch.device:
    """An exported graph has no parameters, and runs on the CPU."""
    return next(model.parameters(), torch.empty(0)).device


def is_small_graph(model: nn.Module) -> bool:
    return getattr(model, "is_small", False)


def inference_budget(model: nn.Module) -> int:
    """The `token_budget` for running this model, or its graph."""
    device, threads = device_of(model), 1 if is_small_graph(model) else torch.get_num_threads()
    return min(TOKENS_PER_THREAD * threads, CPU_TOKENS) if device.type == "cpu" else token_budget(device)


@torch.no_grad()
def run_batch(model: nn.Module, postprocessor: Postprocessor, batch: dict[str, Tensor]) -> np.ndarray:
    """The postprocessor's `select` of the model's output."""
    batch = {name: tensor.to(device_of(model)) for name, tensor in batch.items()}
    values = postprocessor.select(model(**batch), batch["attention_mask"]).float().cpu().numpy()
    if np.isnan(values).any():
        raise ValueError("The model's output is not a number. If training diverged, lower --learning-rate.")
    return values


def run_batches(model: Any, postprocessor: Postprocessor, batches: Iterable[dict[str, Tensor]]) -> Iterator[np.ndarray]:
    """`run_batch` on each, in order.

    A small graph's operators are too brief to share among threads, so each thread takes whole batches if there are
    enough. A long text still gets all threads, since several at once would multiply its memory.
    """
    threads = torch.get_num_threads()
    if threads == 1 or not is_small_graph(model):
        yield from map(partial(run_batch, model, postprocessor), batches)
        return
    for is_short, group in groupby(batches, lambda batch: batch["input_ids"].numel() <= TOKENS_PER_THREAD):
        if len(similar := list(group)) >= threads and is_short:
            with ThreadPoolExecutor(threads) as pool:
                yield from pool.map(partial(run_batch, model.on_one_thread, postprocessor), similar)
        else:
            yield from map(partial(run_batch, model, postprocessor), similar)


def outputs_of(
    model: nn.Module, postprocessor: Postprocessor, examples: Sequence[Example], pad_token_id: int | None
) -> Iterator[tuple[int, np.ndarray]]:
    """Each example's index and its row of the postprocessor's `select`, longest first."""
    model.eval()
    groups = list(split_by_tokens(examples, inference_budget(model)))
    batches = (collate([replace(examples[index], targets={}) for index in group], pad_token_id) for group in groups)
    for indices, values in zip(groups, run_batches(model, postprocessor, batches), strict=True):
        yield from zip(indices, values, strict=True)


def infer(
    model: nn.Module, postprocessor: Postprocessor, examples: Sequence[Example], pad_token_id: int | None
) -> list[tuple[Any, ...]]:
    """The postprocessor's outputs for each example, in order."""
    outputs = outputs_of(model, postprocessor, examples, pad_token_id)
    decoded = {index: postprocessor.decode(examples[index], values) for index, values in outputs}
    return [decoded[index] for index in range(len(examples))]
