"""Text as one file of token ids, and the batches that are drawn from it."""

from collections.abc import Iterable, Iterator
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

TOKENIZER_CHARACTERS = 30_000_000  # that a new tokenizer learns from
DOCUMENTS = 64  # tokenized at once
MASKED = 0.25  # of the tokens. Of those, 80% become the mask token, 10% a random word, and 10% stay


def train_tokenizer(blank: PreTrainedTokenizerBase, texts: Iterable[str], size: int) -> PreTrainedTokenizerBase:
    """A tokenizer of the same kind as `blank`, with a vocabulary learned from the texts."""

    def sample() -> Iterator[list[str]]:
        characters = 0
        for text in texts:
            yield [text]
            if (characters := characters + len(text)) > TOKENIZER_CHARACTERS:
                return

    return blank.train_new_from_iterator(sample(), size, show_progress=False)


def pack(texts: Iterable[str], tokenizer: PreTrainedTokenizerBase, end: int, path: Path, most: int) -> None:
    """Write the texts' ids, each text followed by the id `end`, until there are `most`."""
    documents, count = iter(texts), 0
    with path.open("wb") as file, tqdm(desc="Tokenizing", unit="token", unit_scale=True, delay=2) as progress:
        while count < most and (batch := list(islice(documents, DOCUMENTS))):
            for encoding in tokenizer.backend_tokenizer.encode_batch_fast(batch, add_special_tokens=False):
                ids = np.array([*encoding.ids, end], np.uint32)[: most - count]
                file.write(ids.tobytes())
                count += len(ids)
            progress.update(count - progress.n)


@lru_cache(2)
def order(rows: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(rows)


class Batches(Dataset[dict[str, Tensor]]):
    """Endless batches without padding. Each depends on the seed and its number alone, so that a run can resume."""

    surplus: int  # how many more ids a block has than the row that is made of it

    def __init__(self, blocks: np.ndarray, tokenizer: PreTrainedTokenizerBase, rows: int, seed: int) -> None:
        self.blocks, self.tokenizer, self.rows, self.seed = blocks, tokenizer, rows, seed

    def __len__(self) -> int:
        return 10**8

    def __getitem__(self, number: int) -> dict[str, Tensor]:
        places = (divmod(number * self.rows + row, len(self.blocks)) for row in range(self.rows))
        blocks = self.blocks[[order(len(self.blocks), self.seed, epoch)[place] for epoch, place in places]]
        inputs, labels = self.exercise(blocks.astype(np.int64), np.random.default_rng([self.seed, number, 1]))
        return {"input_ids": torch.from_numpy(inputs), "labels": torch.from_numpy(labels)}

    def exercise(self, blocks: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """What the model reads, and what it should predict at each place."""
        raise NotImplementedError


class CausalBatches(Batches):
    surplus = 1

    def exercise(self, blocks: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return blocks[:, :-1], blocks[:, 1:]


class MaskedBatches(Batches):
    surplus = -2  # each row gets its two special tokens

    @cached_property
    def words(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.tokenizer)), self.tokenizer.all_special_ids)

    def exercise(self, blocks: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        ends, mask = (self.tokenizer.cls_token_id, self.tokenizer.sep_token_id), self.tokenizer.mask_token_id
        ids = np.pad(blocks, [(0, 0), (1, 1)], constant_values=[(0, 0), ends])
        rolls = np.where(np.isin(ids, self.words), random.random(ids.shape) / MASKED, 1)
        inputs = np.select([rolls < 0.8, rolls < 0.9], [mask, random.choice(self.words, ids.shape)], ids)
        return inputs, np.where(rolls < 1, ids, IGNORED)
