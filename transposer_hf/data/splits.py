"""Hold out the rows that choose a model and the rows that score it."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from datasets import Dataset, DatasetDict

from .columns import Columns

HELD_OUT_SHARE = 0.1
MAX_VALIDATION_ROWS = 2000  # the validation rows are scored after every epoch
MIN_TEXTS = 10


def hold_out(
    splits: DatasetDict, columns: Columns, *, stratify: bool, seed: int, max_rows: int | None = None
) -> DatasetDict:
    """Complete `splits` to train, validation and test, so that the test rows never choose the model.

    Given splits are kept, but a validation split with no test split beside it becomes the test split. The others come
    from train, with all copies of a text on one side and, if `stratify`, each class in proportion and still in train.
    `max_rows` then samples the training rows, and leaves the other splits as they are.
    """
    given = {name: table for name, table in splits.items() if len(table)}
    if "train" not in given:
        raise ValueError(
            f"The data has no labelled rows to train on (its splits: {', '.join(given) or 'none'}). "
            "Add a train split, or name a single file to have it split."
        )
    if "validation" in given and "test" not in given:
        given["test"] = given.pop("validation")

    train = given.pop("train")
    rng = np.random.default_rng(seed)
    keys = _text_keys(train, columns)
    labels = [str(cell) for cell in train[columns.label][:]] if stratify and columns.label else [""] * len(train)
    shares = {"test": HELD_OUT_SHARE, "validation": min(HELD_OUT_SHARE, MAX_VALIDATION_ROWS / len(train))}
    shares = {name: share for name, share in shares.items() if name not in given}
    destination = _assign(keys, labels, shares, rng) if shares else {}

    rows: dict[str, list[int]] = {name: [] for name in ("train", *shares)}
    for row, key in enumerate(keys):
        rows[destination.get(key, "train")].append(row)
    if max_rows is not None and max_rows < len(rows["train"]):
        rows["train"] = _sample(rows["train"], labels, max_rows, rng)

    given |= {name: train.select(members, keep_in_memory=True) for name, members in rows.items()}
    return DatasetDict({name: given[name] for name in ("train", "validation", "test")})


def without_copies(splits: DatasetDict, columns: Columns) -> DatasetDict:
    """Drop the rows whose text comes again in a later split, where it would flatter the score. Test rows all stay."""
    kept, later = DatasetDict(splits), set[bytes]()
    for name in ("test", "validation", "train"):
        if name in splits:
            keys = _text_keys(splits[name], columns)
            rows = [row for row, key in enumerate(keys) if key not in later]
            if keys and not rows and name == "train":
                raise ValueError("Every training text is in the test or validation rows too. Give those other texts.")
            kept[name] = splits[name].select(rows, keep_in_memory=True)
            later.update(keys)
    return kept


def _text_keys(table: Dataset, columns: Columns) -> list[bytes]:
    """A digest for each row, equal for texts that differ only in letter case and spacing."""
    keys = []
    for batch in table.select_columns(columns.inputs).iter(1000):
        for cells in zip(*(batch[name] for name in columns.inputs), strict=True):
            text = "\n".join(" ".join(str(cell).casefold().split()) for cell in cells)
            keys.append(hashlib.blake2b(text.encode(), digest_size=16).digest())
    return keys


def _assign(
    keys: list[bytes], labels: list[str], shares: dict[str, float], rng: np.random.Generator
) -> dict[bytes, str]:
    """Choose the texts to hold out, and return the split of each."""
    label_of = dict(zip(keys, labels, strict=True))
    texts = list(label_of)
    if len(texts) < MIN_TEXTS:
        raise ValueError(
            f"The data has {len(texts)} different labelled texts, and holding some out needs at least {MIN_TEXTS}. "
            "Add rows: a few hundred give a useful model."
        )
    order = [texts[index] for index in _interleave(list(label_of.values()), rng)]
    copies = Counter(keys)
    # Hold out a text with very many copies last, because it alone would decide the score.
    order.sort(key=lambda key: copies[key] > max(1, HELD_OUT_SHARE * len(keys) / 2))

    place = {key: index for index, key in enumerate(order)}
    last: dict[str, int] = {}  # each class keeps its last text in train
    for key, label in zip(keys, labels, strict=True):
        last[label] = max(last.get(label, 0), place[key])
    kept = set(last.values())
    free = [key for index, key in enumerate(order) if index not in kept]

    sizes = {name: max(1, round(share * len(texts))) for name, share in shares.items()}
    if len(free) < sum(sizes.values()):
        raise ValueError(
            f"The data has {len(last)} classes in {len(texts)} different texts, too few of each to hold some out. "
            "Add rows, or choose another column with --label."
        )
    return dict(zip(free, (name for name, size in sizes.items() for _ in range(size)), strict=False))


def _sample(rows: list[int], labels: list[str], size: int, rng: np.random.Generator) -> list[int]:
    """A stratified sample of `size` rows, with at least one of each class."""
    order = [rows[index] for index in _interleave([labels[row] for row in rows], rng)]
    firsts = set({labels[row]: row for row in reversed(order)}.values())
    if size < len(firsts):
        raise ValueError(f"--max-rows is {size}, and a row of each class needs at least {len(firsts)}. Raise it.")
    order.sort(key=lambda row: row not in firsts)
    return sorted(order[:size])


def _interleave(labels: Sequence[str], rng: np.random.Generator) -> list[int]:
    """Shuffle the rows so that any run of them has each class in proportion.

    Each class is spread evenly over [0, 1), and the rows are sorted by that position.
    """
    members: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        members.setdefault(label, []).append(index)
    position = np.empty(len(labels))
    for indices in members.values():
        position[indices] = (rng.permutation(len(indices)) + rng.random()) / len(indices)
    return position.argsort(kind="stable").tolist()
