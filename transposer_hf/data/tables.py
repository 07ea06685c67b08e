"""The tables of a file, folder, Hub id or data set, and which of them a command uses."""

from pathlib import Path
from typing import TypeAlias

from datasets import Dataset, DatasetDict

from ..storage.loading import public_name
from . import read

Data: TypeAlias = str | Path | DatasetDict | Dataset


def data_name(data: Data) -> str:
    return public_name(data) if isinstance(data, str | Path) else "dataset"


def open_data(data: Data, encoding: str | None = None) -> DatasetDict:
    if isinstance(data, str | Path):
        return read(data, encoding=encoding)
    tables = {"train": data} if isinstance(data, Dataset) else data
    return DatasetDict({str(name): table.with_format(None) for name, table in tables.items()})


def training_rows(tables: DatasetDict, source: str) -> Dataset:
    if "train" not in tables:
        raise ValueError(f"{source} has no train split. Its splits are: {', '.join(tables)}.")
    return tables["train"]


def splits_to_score(tables: DatasetDict) -> list[str]:
    """The test split first, then the nearest things to it. A single file is read as `train`."""
    usual = [name for name in ("test", "validation", "train") if name in tables]
    return [*usual, *(name for name in tables if name not in usual)]


def rows_to_score(tables: DatasetDict) -> Dataset:
    return tables[splits_to_score(tables)[0]]
