"""The batches that a student learns from."""

import math
from collections.abc import Mapping
from itertools import accumulate
from random import Random

import numpy as np
import torch
from tokenizers import Encoding, Tokenizer
from torch import Tensor
from torch.utils.data import Dataset

from ..data.corpus import Corpus
from .teacher import Teacher

GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
JOINED = (8, 32)  # the fewest and most paragraphs in a join


class DistillationBatches(Dataset[dict[str, Tensor]]):
    """Endless padded batches. Each depends on the seed and its number alone, so that a run can resume anywhere.

    Args:
        mix: The share of batches that each of the corpus's kinds of text gets, and "join": unrelated
            paragraphs, which the student reads as long texts and the teacher one by one.
        tokens: A batch ends once it has this many real tokens, or else, if `rows` is given, that many rows.
        noise: The share of words swapped for random ones, so that the student meets words that the corpus lacks.
    """

    def __init__(
        self,
        corpus: Corpus,
        teacher: Teacher,
        mix: Mapping[str, float],
        *,
        tokens: int,
        rows: int | None = None,
        noise: float = 0.0,
        seed: int | str = 0,
    ) -> None:
        tokenizer, masked = teacher.tokenizer, teacher.head == "MaskedLM"
        self.corpus, self.mix, self.tokens, self.rows, self.noise = corpus, mix, tokens, rows, noise
        self.prompts, self.seed, self.pad = ["", *teacher.prompts], seed, tokenizer.pad_token_id or 0
        self.tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(teacher.limit)
        self.size, self.mask_id = len(tokenizer), tokenizer.mask_token_id if masked else None
        self.words = np.setdiff1d(np.arange(self.size), tokenizer.all_special_ids)
        self.has_types = "token_type_ids" in tokenizer.model_input_names

    def __len__(self) -> int:
        return 10**8

    def __getitem__(self, number: int) -> dict[str, Tensor]:
        random = Random(f"{self.seed} {number}")
        point = number * GOLDEN_RATIO % 1 * sum(self.mix.values())  # so that any few steps in a row have the mix
        kind = next(kind for kind, end in zip(self.mix, accumulate(self.mix.values()), strict=True) if point < end)
        rows: list[Encoding] = []
        count, joined = 0, random.randint(*JOINED) if kind == "join" else 1
        while (len(rows) < self.rows if self.rows else count < self.tokens) or len(rows) % joined:
            text, pair = self.corpus.draw("paragraph" if kind == "join" else kind, random)
            rows.append(self.tokenizer.encode(random.choice(self.prompts) + text, pair))
            count += len(rows[-1])

        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids, types = np.full(mask.shape, self.pad), np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate([row.ids for row in rows])
        if self.has_types:
            types[mask] = np.concatenate([row.type_ids for row in rows])
        generator = np.random.default_rng(random.getrandbits(64))
        if self.noise:  # in every other row; a word is swapped wherever it occurs, so that repeats stay repeats
            swap = np.arange(self.size)
            swapped = self.words[generator.random(len(self.words)) < 2 * self.noise]
            swap[swapped] = generator.choice(self.words, len(swapped))
            ids[::2] = swap[ids[::2]]
        if self.mask_id is not None:  # from none of a row's words to a fifth
            hidden = generator.random(ids.shape) < generator.uniform(0, 0.2, (len(ids), 1))
            ids[hidden & np.isin(ids, self.words)] = self.mask_id
        batch = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": types}
        if joined > 1:  # the same ids in fewer rows, each with only its outer two special tokens
            inner = (np.arange(mask.shape[1]) > 0) & (np.arange(mask.shape[1]) < lengths[:, None] - 1)
            last = np.arange(joined - 1, len(rows), joined)
            inner[::joined, 0] = inner[last, lengths[last] - 1] = True
            batch["joined_mask"] = inner.reshape(len(rows) // joined, -1)
        return {name: torch.from_numpy(array) for name, array in batch.items()}
