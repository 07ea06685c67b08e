"""Tell a file, a folder and a Hub id apart, and give their splits the same names."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetDict, Json, load_dataset
from datasets.exceptions import DatasetsError

from .files import TABLES, UNREAD, format_of, read_file
from .folders import read_folder
from .names import plain, split_of

HUB_ID = re.compile(r"(?P<repo>(?P<owner>\w[\w.-]*)/[\w.-]+)(:(?P<config>.+))?")


def read(source: str | Path, *, encoding: str | None = None) -> DatasetDict:
    """Read a file, a folder or a Hub id (`owner/name` or `owner/name:config`).

    The result has those of `train`, `validation` and `test` that the source has, and a single file is `train`.
    Local data is read anew on every call. `encoding` is for text that is not UTF-8, UTF-16 or Windows-1252.
    """
    if not str(source):
        raise FileNotFoundError("The name of the data is empty. Name a file, a folder or a Hub data set.")
    path = Path(source).expanduser()
    if path.is_dir():
        splits = read_folder(path, encoding)
    elif path.exists():
        splits = {"train": Dataset(read_file(path, encoding))}
    elif hub_id := _hub_id(source):
        splits = _read_hub(hub_id["repo"], hub_id["config"])
    else:
        nearby = difflib.get_close_matches(path.name, [other.name for other in path.parent.glob("*")], n=1, cutoff=0.7)
        advice = f"Did you mean {path.with_name(nearby[0])}?" if nearby else "Name a file, a folder or a Hub data set."
        raise FileNotFoundError(f"{source} does not exist. {advice}")
    return _align_columns(_name_splits({name: _undecoded(table) for name, table in splits.items()}, str(source)))


def stream(source: str | Path, seed: int) -> Iterator[Dataset] | None:
    """A Hub data set's train split, shuffled, in tables that are fetched as they are needed. None for local data."""
    if not (hub_id := _hub_id(source)):
        return None
    splits = _name_splits(_read_hub(hub_id["repo"], hub_id["config"], streaming=True), str(source))
    if "train" not in splits:
        raise ValueError(f"{source} has no train split. Its splits are: {', '.join(splits)}.")
    return map(_text_columns, _undecoded(splits["train"]).shuffle(seed).iter(1000))


def _text_columns(batch: dict[str, list[Any]]) -> Dataset:
    """Without columns of objects, whose fields may have no common type."""
    return Dataset.from_dict({name: cells for name, cells in batch.items() if dict not in map(type, cells)})


def _hub_id(source: str | Path) -> re.Match[str] | None:
    path, found = Path(source).expanduser(), HUB_ID.fullmatch(source if isinstance(source, str) else source.as_posix())
    is_local = path.exists() or format_of(path) in {*TABLES, *UNREAD, ".txt"}
    return found if found and not is_local and not Path(found["owner"]).is_dir() else None


def _read_hub(repo: str, config: str | None, **options: bool) -> dict[str, Dataset]:
    try:
        return dict(load_dataset(repo, config, **options))
    except (OSError, ValueError, RuntimeError, DatasetsError) as error:
        reason = " ".join(str(error).split("Example of usage")[0].split()).rstrip(".")
        if isinstance(error, ValueError):
            raise ValueError(
                f"Could not load {repo} from the Hub: {reason}. Name a config as {repo}:CONFIG."
            ) from error
        raise (FileNotFoundError if isinstance(error, FileNotFoundError) else OSError)(
            f"{repo} is not a file or folder here, and the Hub did not give it: {reason}. "
            "Check the name and the connection, or download the data and name its file."
        ) from error


def _undecoded(table: Any) -> Any:
    """Sound, pictures and the like as they are stored, since decoding them is slow and needs other libraries."""
    for name, feature in (table.features or {}).items():
        if getattr(feature, "decode", False) and not isinstance(feature, Json):
            table = table.cast_column(name, replace(feature, decode=False))
    return table


def _name_splits(splits: dict[str, Dataset], source: str) -> DatasetDict:
    named = DatasetDict()
    for split in ("train", "validation", "test"):
        if matches := [name for name in splits if split_of(name) == split]:
            named[split] = splits[split if split in matches else matches[0]]
    if named:
        return named
    if len(splits) != 1:
        raise ValueError(
            f"{source} has the splits {', '.join(splits)}, and none is train, validation or test. "
            "Save the one that you want as a file, and name that."
        )
    return DatasetDict(train=next(iter(splits.values())))


def _align_columns(splits: DatasetDict) -> DatasetDict:
    """Spell each column as the first split does."""
    spelling = {plain(name): name for name in next(iter(splits.values())).column_names}
    for split, table in splits.items():
        names = [spelling.get(plain(name), name) for name in table.column_names]
        if names != table.column_names and len(set(names)) == len(names):
            splits[split] = table.rename_columns(dict(zip(table.column_names, names, strict=True)))
    return splits
