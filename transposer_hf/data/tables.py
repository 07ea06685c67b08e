"""The tables of a file, folder, Hub id or data set, and which of them a command uses."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetDict
from datasets.fingerprint import Hasher

from ..storage.exports import checksum
from ..storage.loading import public_name
from .folders import data_files
from .formats import Blocks
from .names import split_of
from .sources import name_splits, read, read_splits

type Data = str | Path | DatasetDict | Dataset


def data_name(data: Data) -> str:
    return public_name(data) if isinstance(data, str | Path) else "dataset"


def open_data(data: Data, encoding: str | None = None) -> DatasetDict:
    if isinstance(data, str | Path):
        return read(data, encoding=encoding)
    tables = {"train": data} if isinstance(data, Dataset) else data
    tables = {str(name): table.with_format(None) for name, table in tables.items()}
    return DatasetDict(name_splits(tables, data_name(data)) if any(map(split_of, tables)) else tables)


def open_verbatim(data: Data, encoding: str | None = None) -> Blocks:
    """The split that `rows_to_score` chooses, with its blank rows and the types of its cells, to be written back."""
    tables = read_splits(data, encoding, verbatim=True) if isinstance(data, str | Path) else open_data(data)
    table = tables[splits_to_score(tables)[0]]
    return table if isinstance(table, Blocks) else Blocks.from_dataset(table)


def local_path(data: Data) -> Path | None:
    """None for a Hub id or a data set."""
    is_local = isinstance(data, str | Path) and str(data) and Path(data).expanduser().exists()
    return Path(data).expanduser().resolve() if is_local else None


def data_checksum(data: Data) -> str:
    """A hash of the data's content, which for local data is the bytes of the files that are read."""
    if (path := local_path(data)) is None:
        return Hasher.hash(rows_to_score(open_data(data)))
    folder, files = (path, data_files(path)[0]) if path.is_dir() else (path.parent, [Path(path.name)])
    names = [file.as_posix() for file in files]
    return Hasher.hash([json.dumps(names), checksum(str(folder), names)])


def training_rows(tables: DatasetDict, source: str) -> Dataset:
    if "train" not in tables:
        raise ValueError(f"{source} has no train split. Its splits are: {', '.join(tables)}.")
    return tables["train"]


def splits_to_score(tables: Mapping[str, Any]) -> list[str]:
    """The names of the splits, best to score first: test, validation, train (which a single file is), and others."""
    usual = [name for name in ("test", "validation", "train") if name in tables]
    return [*usual, *(name for name in tables if name not in usual)]


def rows_to_score(tables: DatasetDict) -> Dataset:
    return tables[splits_to_score(tables)[0]]
