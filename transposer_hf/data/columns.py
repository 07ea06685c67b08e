"""Decide which columns hold the text, the second text and the label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from datasets import Dataset

from .formats import annotations
from .formats.annotations.label_studio import text_fields
from .names import LABELS, PAIRS, TEXTS, plain, words
from .parsing import as_literal, as_number, is_blank

Sample = dict[str, list[Any]]  # the filled cells of each column

SAMPLE_ROWS = 1000
MIN_FILLED_SHARE = 0.05  # of the fullest column; an emptier column is chosen only if no other fits
BOOKKEEPING = {
    *("id", "idx", "index", "uuid", "guid", "url", "file", "split", "date", "timestamp", "unnamed"),
    *("annotator", "leadtime"),  # Label Studio adds these
}
DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}(\b|T\d).*")


@dataclass(frozen=True)
class Columns:
    """Several `text` columns are joined into one text; `pair` is a second text to compare it with.

    `label` is one column, or a tuple of columns with a 0 or 1 for each class.
    """

    text: tuple[str, ...]
    pair: str | None = None
    label: str | tuple[str, ...] | None = None

    @property
    def inputs(self) -> list[str]:
        """Every column that a model reads."""
        return [*self.text, *([self.pair] if self.pair else [])]

    def to_dict(self) -> dict[str, Any]:
        """The form in which results.json and a trained model's config record the columns."""
        label = list(self.label) if isinstance(self.label, tuple) else self.label
        return {"text": list(self.text), "pair": self.pair, "label": label}


def column_names(table: Dataset) -> list[str]:
    """The columns that can be named: the table's own, and those that an annotation tool nests in them."""
    return list(dict.fromkeys([*table.column_names, *text_fields(table), *annotations.label_columns(table)]))


def find_columns(
    table: Dataset,
    source: str,
    *,
    text: Sequence[str] = (),
    pair: str | None = None,
    label: str | Sequence[str] | None = None,
    labelled: bool = True,
) -> Columns:
    """Take the given columns, in any letter case, and find the others by their usual names and then by their content.

    `source` names the data in errors. With `labelled=False` no label is looked for.
    """
    table = table.with_format(None)
    names = column_names(table)
    text = _resolve_all(text, names, source, "--text")
    pair = _resolve(pair, names, source, "--pair") if pair else None
    labels = _resolve_all(label or (), names, source, "--label")
    given = [name for name in (*text, pair, *labels) if name]
    if repeated := [name for name in given if given.count(name) > 1]:
        raise ValueError(f'The column "{repeated[0]}" is named twice. Give it to one of --text, --pair and --label.')

    sample = {name: cells for name, cells in _sample(table).items() if name not in given}
    if not text:
        if pair is None and (both := _find_pair(_well_filled(sample))):
            text, pair = both[:1], both[1]
        else:
            text = (_only(_text_candidates(sample), names, source, "text"),)
    if labelled and not labels:
        others = {name: cells for name, cells in sample.items() if name not in (*text, pair)}
        candidates = list(annotations.label_columns(table)) or _label_candidates(others)
        labels = (_only(candidates, names, source, "label"),)
    return Columns(text, pair, labels if len(labels) > 1 else next(iter(labels), None))


def sample_rows(length: int) -> list[int]:
    """The indices of the rows that columns are chosen by. They are random, as files are often sorted by label."""
    return sorted(np.random.default_rng(0).choice(length, min(length, SAMPLE_ROWS), replace=False).tolist())


def _sample(table: Dataset) -> Sample:
    batch = table[sample_rows(len(table))]
    return {
        name: [cell for cell in annotations.column_cells(batch, name) if not is_blank(cell)]
        for name in text_fields(table) or table.column_names
    }


def _well_filled(sample: Sample) -> Sample:
    fullest = max(map(len, sample.values()), default=0)
    return {name: cells for name, cells in sample.items() if len(cells) >= MIN_FILLED_SHARE * fullest}


def _resolve_all(wanted: str | Sequence[str], names: list[str], source: str, flag: str) -> tuple[str, ...]:
    return tuple(_resolve(name, names, source, flag) for name in ([wanted] if isinstance(wanted, str) else wanted))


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
    hints = {"text": ", and a second text to compare with --pair", "label": ", or several with a 0 or 1 for each class"}
    also = hints[role] if candidates else ""
    raise ValueError(f"{source} has {found}. Its columns are: {_listing(names)}. Choose one with --{role}{also}.")


def _listing(names: list[str]) -> str:
    return ", ".join(" ".join(name.split()) for name in names)


def _find_pair(sample: Sample) -> tuple[str, str] | None:
    spelling = {plain(name): name for name, cells in sample.items() if _holds_text(cells)}
    return next(((spelling[a], spelling[b]) for a, b in PAIRS if a in spelling and b in spelling), None)


def _text_candidates(sample: Sample) -> list[str]:
    texts = {name: cells for name, cells in sample.items() if _holds_text(cells)}
    filled = {name: cells for name, cells in _well_filled(sample).items() if name in texts}
    return _named_or_prose(filled) or _named_or_prose(texts) or _with_most_letters(filled) or _with_most_letters(texts)


def _named_or_prose(sample: Sample) -> list[str]:
    if named := [name for name in sample if plain(name) in TEXTS[0]]:
        return [name for name in named if plain(name) == "tokens"] or named
    sample = {name: cells for name, cells in sample.items() if not _is_bookkeeping(name, cells)}
    prose = [name for name, cells in sample.items() if _is_prose(cells)]
    return [name for name in prose or sample if plain(name) in TEXTS[1]] or prose


def _with_most_letters(sample: Sample) -> list[str]:
    """For short texts, or a script without spaces. A column of classes has few letters once its repeats are gone."""
    letters = {
        name: sum(map(str.isalpha, "".join(set(map(str, cells)))))
        for name, cells in sample.items()
        if not _is_bookkeeping(name, cells) and not any(plain(name) in group for group in LABELS)
    }
    most = max(letters.values(), default=0)
    return [name for name, count in letters.items() if count and 3 * count >= most]


def _label_candidates(sample: Sample) -> list[str]:
    for group in LABELS:
        if named := [name for name, cells in sample.items() if plain(name) in group and (cells or group is LABELS[0])]:
            return named
    sample = _well_filled(
        {
            name: cells
            for name, cells in sample.items()
            if len(set(map(str, cells))) > 1 and not _is_bookkeeping(name, cells) and not _is_prose(cells)
        }
    )
    return [
        name
        for name, cells in sample.items()
        if _repeats(cells) or all(isinstance(as_literal(cell), list) or as_number(cell) is not None for cell in cells)
    ] or [name for name, cells in sample.items() if len(set(map(str, cells))) < len(cells)]


def _holds_text(cells: list[Any]) -> bool:
    """Strings or lists of words, but not lists of objects, even if those are written as text."""
    if not all(isinstance(part, str) for cell in cells for part in (cell if isinstance(cell, list) else [cell])):
        return False
    return not cells or not all(isinstance(cell, str) and cell.startswith(("[{", "[]")) for cell in cells)


def _repeats(cells: list[Any]) -> bool:
    return 2 * len(set(map(str, cells))) <= len(cells)


def _is_prose(cells: list[Any]) -> bool:
    sizes = [len(cell.split(maxsplit=20)) for cell in cells if isinstance(cell, str) and not cell.startswith("[")]
    return not _repeats(cells) and sum(sizes) >= 3 * len(cells)


def _is_bookkeeping(name: str, cells: list[Any]) -> bool:
    """Row numbers, ids, links and dates."""
    texts = [str(cell) for cell in cells]
    if BOOKKEEPING & {plain(name), *words(name)} and not _is_prose(cells):
        return True
    if all(text.isdecimal() for text in texts) and len(set(texts)) == len(texts) > 5:
        return True
    return bool(texts) and all(DATE.fullmatch(text) or re.fullmatch(r"https?://\S+", text) for text in texts)
