"""Text as one file of token ids, and the masked batches that are drawn from it."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset
from tqdm.auto import tqdm
from transformers import BertTokenizer, PreTrainedTokenizerBase

from ...tasks.token_classification import IGNORED

TOKENIZER_CHARACTERS = 30_000_000  # that a new tokenizer learns from
DOCUMENTS = 64  # tokenized at once
MASKED = 0.25  # of the tokens. Of those, 80% become the mask token, 10% a random word, and 10% stay


def train_tokenizer(texts: Iterable[str], size: int) -> PreTrainedTokenizerBase:
    """An uncased WordPiece vocabulary, as BERT's is."""

    def sample() -> Iterator[list[str]]:
        characters = 0
        for text in texts:
            yield [text]
            if (characters := characters + len(text)) > TOKENIZER_CHARACTERS:
                return

    return BertTokenizer().train_new_from_iterator(sample(), size, show_progress=False)


def pack(texts: Iterable[str], tokenizer: PreTrainedTokenizerBase, path: Path, most: int) -> None:
    """Write the texts' ids, each text ended by the separator, until there are `most`."""
    documents, count = iter(texts), 0
    with path.open("wb") as file, tqdm(desc="Tokenizing", unit="token", unit_scale=True, delay=2) as progress:
        while count < most and (batch := list(islice(documents, DOCUMENTS))):
            for encoding in tokenizer.backend_tokenizer.encode_batch_fast(batch, add_special_tokens=False):
                ids = np.array([*encoding.ids, tokenizer.sep_token_id], np.uint32)[: most - count]
                file.write(ids.tobytes())
                count += len(ids)
            progress.update(count - progress.n)


@lru_cache(2)
def order(rows: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(rows)


class MaskedBatches(Dataset[dict[str, Tensor]]):
    """Endless batches without padding. Each depends on the seed and its number alone, so that a run can resume."""

    def __init__(self, blocks: np.ndarray, tokenizer: PreTrainedTokenizerBase, rows: int, seed: int) -> None:
        """`blocks` [count, length - 2] are ids, to which each row adds its two special tokens."""
        self.blocks, self.rows, self.seed = blocks, rows, seed
        self.ends, self.mask = (tokenizer.cls_token_id, tokenizer.sep_token_id), tokenizer.mask_token_id
        self.words = np.setdiff1d(np.arange(len(tokenizer)), tokenizer.all_special_ids)

    def __len__(self) -> int:
        return 10**8

    def __getitem__(self, number: int) -> dict[str, Tensor]:
        places = (divmod(number * self.rows + row, len(self.blocks)) for row in range(self.rows))
        blocks = self.blocks[[order(len(self.blocks), self.seed, epoch)[place] for epoch, place in places]]
        ids = np.pad(blocks.astype(np.int64), [(0, 0), (1, 1)], constant_values=[(0, 0), self.ends])
        random = np.random.default_rng([self.seed, number, 1])
        rolls = np.where(np.isin(ids, self.words), random.random(ids.shape) / MASKED, 1)
        inputs = np.select([rolls < 0.8, rolls < 0.9], [self.mask, random.choice(self.words, ids.shape)], ids)
        return {"input_ids": torch.from_numpy(inputs), "labels": torch.from_numpy(np.where(rolls < 1, ids, IGNORED))}
