"""Text as one file of token ids, and the batches that are drawn from it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset
from tqdm.auto import tqdm
from transformers import PreTrainedTokenizerBase

from ..tasks.token_classification import IGNORED

TOKENIZER_CHARACTERS = 30_000_000  # how much text a new tokenizer learns from
TEXTS_PER_CALL = 64  # of the tokenizer
MASKED_SHARE = 0.25  # of the tokens. Of those, 80% become the mask token, 10% a random word, and 10% stay
ID_TYPE = np.dtype(np.uint32)


def train_tokenizer(blank: PreTrainedTokenizerBase, texts: Iterable[str], size: int) -> PreTrainedTokenizerBase:
    """A tokenizer of the same kind as `blank`, with a vocabulary learned from the texts."""

    def sample() -> Iterator[list[str]]:
        characters = 0
        for text in texts:
            yield [text]
            if (characters := characters + len(text)) > TOKENIZER_CHARACTERS:
                return

    return blank.train_new_from_iterator(sample(), size, show_progress=False)


def pack(texts: Iterable[str], tokenizer: PreTrainedTokenizerBase, end: int, path: Path, most: int) -> int:
    """Write the texts' ids, each text followed by the id `end`, until there are `most`. Returns how many."""
    documents, count = iter(texts), 0
    with path.open("wb") as file, tqdm(desc="Tokenizing", unit="token", unit_scale=True, delay=2) as progress:
        while count < most and (batch := list(islice(documents, TEXTS_PER_CALL))):
            for encoding in tokenizer.backend_tokenizer.encode_batch_fast(batch, add_special_tokens=False):
                ids = np.array([*encoding.ids, end], ID_TYPE)[: most - count]
                file.write(ids.tobytes())
                count += len(ids)
            progress.update(count - progress.n)
    return count


@dataclass(frozen=True)
class PackedBlocks:
    """Some of the blocks of `size` ids in a file from `pack`.

    They are read on demand: a memory map would be copied whole to each spawned worker, and on Windows or NFS would
    keep the file from being deleted.
    """

    path: Path
    size: int
    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, indices: Sequence[int]) -> np.ndarray:
        blocks, block_bytes = [], self.size * ID_TYPE.itemsize
        with self.path.open("rb", buffering=0) as file:
            for index in indices:
                file.seek(self.numbers[index] * block_bytes)
                blocks.append(np.frombuffer(file.read(block_bytes), ID_TYPE))
        return np.stack(blocks)


@lru_cache(2)
def shuffled(rows: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(rows)


class Batches(Dataset[dict[str, Tensor]]):
    """Endless batches without padding. Each depends on the seed and its number alone, so that a run can resume."""

    surplus: int  # a block's length minus the length of the row that is made from it

    def __init__(
        self, blocks: np.ndarray | PackedBlocks, tokenizer: PreTrainedTokenizerBase, rows: int, seed: int
    ) -> None:
        self.blocks, self.tokenizer, self.rows, self.seed = blocks, tokenizer, rows, seed

    def __len__(self) -> int:
        return 10**8

    def __getitem__(self, number: int) -> dict[str, Tensor]:
        places = (divmod(number * self.rows + row, len(self.blocks)) for row in range(self.rows))
        blocks = self.blocks[[shuffled(len(self.blocks), self.seed, epoch)[place] for epoch, place in places]]
        inputs, labels = self.inputs_and_labels(blocks.astype(np.int64), np.random.default_rng([self.seed, number, 1]))
        return {"input_ids": torch.from_numpy(inputs), "labels": torch.from_numpy(labels)}

    def inputs_and_labels(self, blocks: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """What the model reads, and what it should predict at each position."""
        raise NotImplementedError


class CausalBatches(Batches):
    surplus = 1

    def inputs_and_labels(self, blocks: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return blocks[:, :-1], blocks[:, 1:]


class MaskedBatches(Batches):
    surplus = -2  # each row gets its two special tokens

    @cached_property
    def words(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.tokenizer)), self.tokenizer.all_special_ids)

    def inputs_and_labels(self, blocks: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        ends, mask = (self.tokenizer.cls_token_id, self.tokenizer.sep_token_id), self.tokenizer.mask_token_id
        ids = np.pad(blocks, [(0, 0), (1, 1)], constant_values=[(0, 0), ends])
        rolls = np.where(np.isin(ids, self.words), random.random(ids.shape) / MASKED_SHARE, 1)
        inputs = np.select([rolls < 0.8, rolls < 0.9], [mask, random.choice(self.words, ids.shape)], ids)
        return inputs, np.where(rolls < 1, ids, IGNORED)
