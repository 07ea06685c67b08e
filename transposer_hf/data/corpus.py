"""Unlabelled text, and the sentences, paragraphs, documents and pairs that can be drawn from it."""

import hashlib
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from random import Random
from typing import Self
from zlib import crc32

Sample = tuple[str, str | None]  # a text, and perhaps a second one

PASSAGE = re.compile(r"\S.{0,1499}$|\S.{0,1499}[.!?](?=\s)|\S.{0,1499}(?=\s)|\S.{0,1499}", re.MULTILINE)
SENTENCE_END = re.compile(r"(?<=\w\w[.!?])\s+|(?<= [.!?])\s+|(?<=[\u3002\uff01\uff1f])(?=.)")
DOCUMENT_CHARACTERS = (800, 2800)  # the upper end passes 512 tokens
FEWEST_PASSAGES, MOST_HELD_BACK = 20, 1000


@dataclass
class Source:
    """One body of text: its passages (paragraphs, with long ones cut up) in order, and any pairs that it came with."""

    passages: list[str]
    pairs: list[tuple[str, str]]

    @classmethod
    def from_rows(cls, rows: Iterable[Sample]) -> Self:
        rows = list(rows)
        passages = (found.strip() for row in rows for text in row if text for found in PASSAGE.findall(text))
        return cls(list(dict.fromkeys(passages)), [(text, pair) for text, pair in rows if text and pair])

    def without(self, passages: set[str]) -> Source:
        pairs = [pair for pair in self.pairs if passages.isdisjoint(Source.from_rows([pair]).passages)]
        return Source([passage for passage in self.passages if passage not in passages], pairs)


class Corpus:
    """Draws from its sources in proportion to the square root of their size, so that small ones are heard too."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = [source for source in sources if source.passages]
        self.ends = [list(accumulate(map(len, source.passages))) for source in self.sources]
        self.weights = [math.sqrt(ends[-1]) for ends in self.ends]
        self.pair_weights = [math.sqrt(len(source.pairs)) for source in self.sources]

    def digest(self) -> str:
        digest = hashlib.sha256()
        for source in self.sources:
            for passage in source.passages:
                digest.update(passage.encode(errors="replace"))
        return digest.hexdigest()

    def hold_back(self) -> tuple[Corpus, Corpus]:
        """A corpus to train on, and a twentieth that shares no passage with it."""
        passages = {passage for source in self.sources for passage in source.passages}
        if len(passages) < FEWEST_PASSAGES:
            raise ValueError(
                f"The data has {len(passages)} different lines or paragraphs. "
                f"Give at least {FEWEST_PASSAGES}, and many thousands for a good result."
            )
        orders = [sorted(source.passages, key=checksum) for source in self.sources]
        if max(map(len, orders)) < FEWEST_PASSAGES:  # many tiny sources count as one
            orders = [sorted(passages, key=checksum)]
        held = [order[: min(len(order) // FEWEST_PASSAGES, MOST_HELD_BACK)] for order in orders]
        unseen = set().union(*held)
        return Corpus([source.without(unseen) for source in self.sources]), Corpus([Source(part, []) for part in held])

    def draw(self, kind: str, random: Random) -> Sample:
        """A "sentence", a "paragraph", a "document" or a "pair"."""
        (number,) = random.choices(range(len(self.sources)), self.weights)
        passages = self.sources[number].passages
        (at,) = random.choices(range(len(passages)), cum_weights=self.ends[number])
        if kind == "sentence":
            return sentence(passages[at], random), None
        if kind == "paragraph":
            return passages[at], None
        if kind == "document":
            return " ".join(passages[at : at + 64])[: random.randint(*DOCUMENT_CHARACTERS)], None
        if any(self.pair_weights) and random.random() < 0.4:
            return random.choice(random.choices(self.sources, self.pair_weights)[0].pairs)
        return made_up_pair(passages, at, random)


def checksum(passage: str) -> int:
    return crc32(passage.encode(errors="replace"))


def sentence(passage: str, random: Random) -> str:
    return random.choice(SENTENCE_END.split(passage))


def made_up_pair(passages: Sequence[str], at: int, random: Random) -> Sample:
    """Two texts that share many words, a few, or none, as the pairs of inference, paraphrase and search do."""
    first, neighbour = sentence(passages[at], random), passages[(at + 1) % len(passages)]
    words, roll = first.split(), random.random()
    if roll < 0.35:
        return first, " ".join(edited(words, neighbour.split(), random))
    if roll < 0.55:
        return first, sentence(random.choice([passages[at], neighbour]), random)
    start = random.randrange(max(len(words) - 4, 1))
    query = " ".join(edited(words[start : start + random.randint(4, 16)], neighbour.split(), random))
    return query, random.choices([passages[at], neighbour, random.choice(passages)], [3, 1, 1])[0]


def edited(words: list[str], spare: list[str], random: Random) -> list[str]:
    """The words with up to two fifths dropped or replaced by spare ones, and sometimes with their halves swapped."""
    rate = 0.2 * random.random()
    kept = [random.choice(spare) if random.random() < rate else word for word in words if random.random() >= rate]
    cut = random.randrange(len(kept)) if kept and random.random() < 0.3 else 0
    return kept[cut:] + kept[:cut] or words
