"""Decide which columns hold the text, the second text and the label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from datasets import Dataset

from .grid import NUMBER
from .names import LABELS, PAIRS, TEXTS, plain, words

Sample = dict[str, list[Any]]  # the filled cells of each column

SAMPLE_ROWS = 1000
BOOKKEEPING = {"id", "idx", "index", "uuid", "guid", "url", "file", "split", "date", "timestamp", "unnamed"}
DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}\b.*")


@dataclass(frozen=True)
class Columns:
    """Several `text` columns are joined into one text; `pair` is a second text to compare it with."""

    text: tuple[str, ...]
    pair: str | None = None
    label: str | None = None

    @property
    def inputs(self) -> list[str]:
        """Every column that a model reads."""
        return [*self.text, *([self.pair] if self.pair else [])]

    def to_dict(self) -> dict[str, Any]:
        """As results and a trained model's config record them."""
        return {"text": list(self.text), "pair": self.pair, "label": self.label}


def find_columns(
    table: Dataset,
    source: str,
    *,
    text: Sequence[str] = (),
    pair: str | None = None,
    label: str | None = None,
    labelled: bool = True,
) -> Columns:
    """Take the given columns, in any letter case, and find the others by their usual names and then by their content.

    `source` names the data in errors. With `labelled=False` no label is looked for.
    """
    names = table.column_names
    text = tuple(_resolve(name, names, source, "--text") for name in ([text] if isinstance(text, str) else text))
    pair = _resolve(pair, names, source, "--pair") if pair else None
    label = _resolve(label, names, source, "--label") if label else None
    given = [name for name in (*text, pair, label) if name]
    if repeated := [name for name in given if given.count(name) > 1]:
        raise ValueError(f'The column "{repeated[0]}" is named twice. Give it to one of --text, --pair and --label.')

    # At random, because files are often sorted by label.
    rows = np.random.default_rng(0).choice(len(table), min(len(table), SAMPLE_ROWS), replace=False)
    sample = {
        name: [cell for cell in cells if cell is not None and str(cell).strip()]
        for name, cells in table.with_format(None)[np.sort(rows).tolist()].items()
        if name not in given
    }
    if not text:
        if pair is None and (both := _find_pair(sample)):
            text, pair = both[:1], both[1]
        else:
            text = (_only(_text_candidates(sample), names, source, "text"),)
    if labelled and label is None:
        others = {name: cells for name, cells in sample.items() if name not in (*text, pair)}
        label = _only(_label_candidates(others), names, source, "label")
    return Columns(text, pair, label)


def _resolve(wanted: str, names: list[str], source: str, flag: str) -> str:
    matches = [wanted] if wanted in names else [name for name in names if plain(name) == plain(wanted)]
    if len(matches) != 1:
        raise ValueError(
            f'{source} has no column "{wanted}". Its columns are: {_listing(names)}. Choose one with {flag}.'
        )
    return matches[0]


def _only(candidates: list[str], names: list[str], source: str, role: str) -> str:
    if len(candidates) == 1:
        return candidates[0]
    found = f"several columns that could be the {role} ({_listing(candidates)})" if candidates else f"no {role} column"
    also = ", and a second text to compare with --pair" if candidates and role == "text" else ""
    raise ValueError(f"{source} has {found}. Its columns are: {_listing(names)}. Choose one with --{role}{also}.")


def _listing(names: list[str]) -> str:
    return ", ".join(" ".join(name.split()) for name in names)


def _find_pair(sample: Sample) -> tuple[str, str] | None:
    spelling = {plain(name): name for name, cells in sample.items() if _holds_text(cells)}
    return next(((spelling[a], spelling[b]) for a, b in PAIRS if a in spelling and b in spelling), None)


def _text_candidates(sample: Sample) -> list[str]:
    sample = {name: cells for name, cells in sample.items() if _holds_text(cells)}
    if named := [name for name in sample if plain(name) in TEXTS[0]]:
        return [name for name in named if plain(name) == "tokens"] or named
    sample = {name: cells for name, cells in sample.items() if not _is_bookkeeping(name, cells)}
    prose = [name for name, cells in sample.items() if _is_prose(cells)]
    if named := [name for name in prose or sample if plain(name) in TEXTS[1]]:
        return named
    if prose:
        return prose
    # Short texts, or a script without spaces. A column of classes has few letters once its repeats are gone.
    letters = {
        name: sum(map(str.isalpha, "".join(set(map(str, cells)))))
        for name, cells in sample.items()
        if not any(plain(name) in group for group in LABELS)
    }
    return [name for name, count in letters.items() if count and 3 * count >= max(letters.values())]


def _label_candidates(sample: Sample) -> list[str]:
    for group in LABELS:
        if named := [name for name, cells in sample.items() if plain(name) in group and (cells or group is LABELS[0])]:
            return named
    sample = {
        name: cells
        for name, cells in sample.items()
        if len(set(map(str, cells))) > 1 and not _is_bookkeeping(name, cells) and not _is_prose(cells)
    }
    return [
        name
        for name, cells in sample.items()
        if _repeats(cells) or all(isinstance(cell, list) or NUMBER.fullmatch(str(cell)) for cell in cells)
    ] or [name for name, cells in sample.items() if len(set(map(str, cells))) < len(cells)]


def _holds_text(cells: list[Any]) -> bool:
    """Strings, or lists of tokens."""
    return all(isinstance(part, str) for cell in cells for part in (cell if isinstance(cell, list) else [cell]))


def _repeats(cells: list[Any]) -> bool:
    return 2 * len(set(map(str, cells))) <= len(cells)


def _is_prose(cells: list[Any]) -> bool:
    sizes = [len(cell.split(maxsplit=20)) for cell in cells if isinstance(cell, str) and not cell.startswith("[")]
    return not _repeats(cells) and sum(sizes) >= 3 * len(cells)


def _is_bookkeeping(name: str, cells: list[Any]) -> bool:
    """Row numbers, ids, links and dates."""
    texts = [str(cell) for cell in cells]
    if BOOKKEEPING.intersection(words(name)) and not _is_prose(cells):
        return True
    if all(text.isdecimal() for text in texts) and len(set(texts)) == len(texts) > 5:
        return True
    return bool(texts) and all(DATE.fullmatch(text) or re.fullmatch(r"https?://\S+", text) for text in texts)
