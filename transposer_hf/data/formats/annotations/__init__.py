"""The formats that annotation tools write.

CoNLL, fastText and SQuAD files are not tables, so the readers turn them into rows with `from_lines` and `from_json`.
The other formats are tables with nested cells. Those stay as they were read, so that `predict` can return them
unchanged, and the remaining functions find their texts and labels.
"""

from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import Any

from datasets import Dataset

from . import conll, fasttext, label_studio, prodigy, spacy, squad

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


def column_cells(table: Dataset | Mapping[str, list[Any]], name: str) -> list[Any]:
    """The cells of a column, or of a field that Label Studio nests under `data`."""
    if name in (table.column_names if isinstance(table, Dataset) else table):
        return table[name][:]
    return label_studio.field_cells(table["data"][:], name)


def label_columns(table: Dataset) -> dict[str, list[Any]]:
    """The columns that hold a tool's annotations, by name. Empty for a plain table."""
    return label_studio.label_columns(table) or prodigy.label_columns(table)


def label_cells(table: Dataset, name: str) -> list[Any]:
    """The cells of a label column without a tool's wrapping. They are all None if there is no such column."""
    if name in (columns := label_columns(table)):
        return columns[name]
    if name not in (*table.column_names, *label_studio.text_fields(table)):
        return [None] * len(table)
    return spacy.cats_labels(label_studio.flat_labels(table, column_cells(table, name)))
