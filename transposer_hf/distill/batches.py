"""The batches that a student learns from."""

import math
from collections.abc import Mapping
from itertools import accumulate, count
from random import Random

import numpy as np
import torch
from tokenizers import Encoding, Tokenizer
from torch import Tensor
from torch.utils.data import Dataset

from ..data.corpus import Corpus, Sample
from .teacher import Teacher

GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
USUAL_TOKENS = 512  # the corpus's paragraphs and documents reach about this far, and "long" texts start here
MOST_TOKENS_BEYOND = 3072  # how far a join aims past the teacher's limit, at most
CHARACTERS_A_TOKEN = 8  # more than most text has, so that a long text is cut to its length and does not fall short


def running_text(corpus: Corpus, tokens: int, random: Random) -> str:
    """Consecutive passages of one source, enough for that many tokens. After its last passage comes its first."""
    (source,) = random.choices(corpus.sources, corpus.weights)
    passages, characters = [], 0
    for place in count(random.randrange(len(source.passages))):
        passages.append(source.passages[place % len(source.passages)])
        characters += len(passages[-1])
        if characters >= CHARACTERS_A_TOKEN * tokens:
            break
    return " ".join(passages)


class DistillationBatches(Dataset[dict[str, Tensor]]):
    """Endless padded batches. Each depends on the seed and its number alone, so that a run can resume anywhere.

    Args:
        mix: The share of batches for each kind of text. Besides the corpus's kinds there are "long", from 512 tokens
            up to the limit, and "join": unrelated texts that together pass the limit, which the student reads as one
            and the teacher one by one.
        tokens: A batch ends once it has this many real tokens.
        rows: If given, a batch ends at this many rows instead, unless it is of long texts or joins.
        noise: The share of words swapped for random ones, so that the student meets words that the corpus lacks.
        limit: Where texts are cut, if not at the teacher's limit.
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
        limit: int | None = None,
    ) -> None:
        tokenizer, masked = teacher.tokenizer, teacher.head == "MaskedLM"
        self.corpus, self.mix, self.tokens, self.rows, self.noise = corpus, mix, tokens, rows, noise
        self.prompts, self.seed, self.pad = (
            list(dict.fromkeys(["", *teacher.prompts.values()])),
            seed,
            tokenizer.pad_token_id or 0,
        )
        self.limit, self.is_for_pairs = limit or teacher.limit, mix.get("pair", 0) > sum(mix.values()) / 2
        self.tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self.tokenizer.no_padding()
        self.size, self.mask_id = len(tokenizer), tokenizer.mask_token_id if masked else None
        self.words = np.setdiff1d(np.arange(self.size), tokenizer.all_special_ids)
        self.has_types = "token_type_ids" in tokenizer.model_input_names

    def __len__(self) -> int:
        return 10**8

    def __getitem__(self, number: int) -> dict[str, Tensor]:
        random = Random(f"{self.seed} {number}")
        point = number * GOLDEN_RATIO % 1 * sum(self.mix.values())  # so that any few steps in a row have the mix
        kind = next(kind for kind, end in zip(self.mix, accumulate(self.mix.values()), strict=True) if point < end)
        rows = self.draw_join(random) if kind == "join" else [self.draw(kind, random)]
        joined, tokens = len(rows), sum(map(len, rows))
        wanted_rows = None if kind in ("long", "join") else self.rows  # that many long texts would not fit in memory
        while (len(rows) < wanted_rows if wanted_rows else tokens < self.tokens) or len(rows) % joined:
            rows.append(self.draw(kind, random))
            tokens += len(rows[-1])
        return self.collate(rows, random, joined)

    def draw_join(self, random: Random) -> list[Encoding]:
        """The parts of one join. A batch's other joins have as many."""
        rows, wanted = [], self.limit + random.randint(1, min(6 * self.limit, MOST_TOKENS_BEYOND))
        while wanted > 0:
            rows.append(self.draw("join", random))
            wanted -= max(len(rows[-1]) - 2, 1)  # without its special tokens
        return rows

    def draw(self, kind: str, random: Random) -> Encoding:
        if kind == "long":  # each doubling of the length is as likely as the next
            shortest = min(USUAL_TOKENS, self.limit)
            return self.draw_long(
                round(shortest * (self.limit / shortest) ** random.random()), random, self.is_for_pairs
            )
        if kind == "join" and self.limit >= 4 * USUAL_TOKENS:  # paragraphs would have less context than "long" texts
            return self.draw_long(self.limit // 4, random)
        return self.encode(self.corpus.draw("paragraph" if kind == "join" else kind, random), self.limit, random)

    def draw_long(self, tokens: int, random: Random, as_pair: bool = False) -> Encoding:
        text = running_text(self.corpus, tokens, random)
        return self.encode((self.corpus.draw("sentence", random)[0], text) if as_pair else (text, None), tokens, random)

    def encode(self, sample: Sample, limit: int, random: Random) -> Encoding:
        self.tokenizer.enable_truncation(limit)
        return self.tokenizer.encode(random.choice(self.prompts) + sample[0], sample[1])

    def collate(self, rows: list[Encoding], random: Random, joined: int = 1) -> dict[str, Tensor]:
        """Pad the rows, and swap and mask some of their words. The student reads every `joined` rows as one."""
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
