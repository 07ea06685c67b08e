"""The formats that annotation tools write, as plain rows with a text and a label."""

from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

from . import conll, fasttext, spacy, squad

SUFFIXES = conll.SUFFIXES | fasttext.SUFFIXES
SAMPLE_LINES = 2000  # a format is recognised by this many lines, so a large table is not read twice


def from_lines(lines: Iterable[str], suffix: str) -> list[dict[str, Any]] | None:
    """The rows of a CoNLL or fastText file, or None for any other text. `lines` must include the blank ones."""
    lines = iter(lines)
    sample = list(islice(lines, SAMPLE_LINES))
    if suffix in fasttext.SUFFIXES or (suffix != ".csv" and fasttext.matches(sample)):
        return fasttext.read(chain(sample, lines))
    if suffix in conll.SUFFIXES or (suffix != ".csv" and conll.matches(sample)):
        return conll.read(chain(sample, lines))
    return None


def from_json(document: Any) -> list[dict[str, Any]] | None:
    """The rows of a SQuAD file or of spaCy's training pairs, or None for any other JSON document."""
    return squad.read(document) or spacy.read_pairs(document)
