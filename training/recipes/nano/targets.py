"""The teacher's last states, stored in shards so that later epochs and other runs do not pay for its pass again."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer

from ...jobs import TEACHER
from .text import Group, groups

SHARD_TOKENS = 250_000
LONGEST = 320  # tokens: past 256, so that the student's local heads are trained too
TEACHER_BATCH_TOKENS = 2048


class Batch(NamedTuple):
    inputs: dict[str, Tensor]  # padded, [B, L] each
    states: Tensor  # [N, D] the teacher's, for the real tokens
    vectors: Tensor  # [B, D] the teacher's, of unit length
    queries: Tensor  # the rows whose next row answers them


def padded(ids: list[Tensor], types: list[Tensor]) -> dict[str, Tensor]:
    columns = {"input_ids": ids, "token_type_ids": types, "attention_mask": list(map(torch.ones_like, ids))}
    return {name: pad_sequence(rows, batch_first=True) for name, rows in columns.items()}


def tokenized_shards(stream: Iterator[Group], tokenizer: Any) -> Iterator[dict[str, Tensor]]:
    tokenizer.no_padding()
    tokenizer.enable_truncation(LONGEST)
    while True:
        rows, sizes, natural, tokens = [], [], [], 0
        while tokens < SHARD_TOKENS:
            group = next(stream)
            encodings = [tokenizer.encode(*sample) for sample in group.samples]
            rows += encodings
            sizes.append(len(encodings))
            natural.append(group.is_natural_pair)
            tokens += sum(map(len, encodings))
        yield {
            "ids": torch.tensor([token for row in rows for token in row.ids]),
            "types": torch.tensor([kind for row in rows for kind in row.type_ids]),
            "lengths": torch.tensor(list(map(len, rows))),
            "group_sizes": torch.tensor(sizes),
            "is_natural_pair": torch.tensor(natural),
        }


@torch.no_grad()
def teacher_states(teacher: Any, shard: dict[str, Tensor]) -> list[Tensor]:
    """[length, D] for each text. They run sorted by length, so that little is padding."""
    lengths = shard["lengths"].tolist()
    ids, types = shard["ids"].split(lengths), shard["types"].split(lengths)
    waiting = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    states: dict[int, Tensor] = {}
    while waiting:
        size = TEACHER_BATCH_TOKENS // lengths[waiting[0]]
        rows, waiting = waiting[:size], waiting[size:]
        inputs = padded([ids[row] for row in rows], [types[row] for row in rows])
        found = teacher(**{name: x.to(teacher.device) for name, x in inputs.items()})[0].cpu()
        states |= {row: text[: lengths[row]] for row, text in zip(rows, found, strict=True)}
    return [states[row] for row in range(len(lengths))]


def shard_path(folder: Path, number: int) -> Path:
    return folder / f"{number:04}.safetensors"


def store_targets(folder: Path, shards: int, root: Path | None, device: torch.device) -> None:
    """Write those of the first `shards` shards that the folder lacks."""
    if shard_path(folder, shards - 1).exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = AutoTokenizer.from_pretrained(TEACHER)
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.no_truncation()
    teacher = AutoModel.from_pretrained(TEACHER, dtype=torch.bfloat16).to(device)
    texts = tokenized_shards(groups(tokenizer, root), AutoTokenizer.from_pretrained(TEACHER).backend_tokenizer)
    for number, shard in zip(range(shards), texts, strict=False):
        if not (path := shard_path(folder, number)).exists():
            states = teacher_states(teacher, shard)
            vectors = torch.nn.functional.normalize(torch.stack([text.float().mean(0) for text in states]))
            save_file(shard | {"states": torch.cat(states), "vectors": vectors}, path.with_suffix(".partial"))
            path.with_suffix(".partial").replace(path)


def batches(path: Path, tokens: int, seed: int) -> Iterator[Batch]:
    """One shard in batches of about that many tokens. A group's texts stay together."""
    shard = load_file(path)
    lengths = shard["lengths"].tolist()
    ids, types, states = (shard[name].split(lengths) for name in ("ids", "types", "states"))
    members = torch.arange(len(lengths)).split(shard["group_sizes"].tolist())
    order = np.random.default_rng(seed).permutation(len(members))
    ends = np.cumsum([int(shard["lengths"][members[group]].sum()) for group in order])
    steps = round(SHARD_TOKENS / tokens)
    for part in np.split(order, np.searchsorted(ends, np.arange(1, steps) * ends[-1] / steps)):
        rows: list[int] = []
        queries = []
        for group in part:
            if shard["is_natural_pair"][group]:
                queries.append(len(rows))
            rows += members[group].tolist()
        yield Batch(
            padded([ids[row] for row in rows], [types[row] for row in rows]),
            torch.cat([states[row] for row in rows]),
            shard["vectors"][rows],
            torch.tensor(queries, dtype=torch.long),
        )
