"""Read a folder: a saved data set, files named after their splits, or one text file a row."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from datasets import Dataset, load_from_disk

from .formats import READERS, Blocks, File, NoRowsError, format_of, read_file
from .formats.file import is_data
from .names import SPLITS, split_of, words

logger = logging.getLogger(__name__)

DOCUMENTS = {".txt", ".md", ""}
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "dataset_dict.json").exists() or (folder / "state.json").exists()


def natural_order(path: Path) -> list[list[str | int]]:
    """A key that puts `part.2` before `part.10`."""
    pieces = (re.split(r"(\d+)", part) for part in path.parts)
    return [[int(piece) if index % 2 else piece for index, piece in enumerate(part)] for part in pieces]


def visible_files(folder: Path) -> list[Path]:
    found = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(filter(is_data, found), key=natural_order)


def split_of_table(file: Path) -> str | None:
    """A partition such as `env=dev/` is a value of a column, and names a split only as `split=dev/`."""
    folders = [part for part in file.parent.parts if "=" not in part or part.lower().startswith("split=")]
    return split_of(file.name) or split_of("/".join(folders))


def has_split_folders(documents: list[Path]) -> bool:
    """One subfolder called `training` beside other documents is a topic, and not a split."""
    subfolders = {file.parts[0].lower() for file in documents if len(file.parts) > 1}
    is_beside_documents = any(len(file.parts) == 1 for file in documents)
    return subfolders <= SPLITS.keys() and len(subfolders) > is_beside_documents


def data_files(folder: Path) -> tuple[list[Path], bool]:
    """The files that hold the folder's data, relative to it, and whether each is a document and not a table."""
    files = visible_files(folder)
    if is_saved_dataset(folder):
        return [file for file in files if file.suffix in (".arrow", ".json")], False
    tables = [file for file in files if format_of(file) in READERS]
    documents = [file for file in files if format_of(file) in DOCUMENTS]
    if not tables and not documents:
        tables = [file for file in files if format_of(file) == ".zip"]
    if in_splits := list(filter(split_of_table, tables)):
        return in_splits, False
    if len(tables) >= max(len(documents), 1):
        return tables, False
    split_files = [file for file in documents if str(file.with_suffix("")).lower() in SPLITS]
    if split_files and len(documents) <= 2 * len(split_files):
        return split_files, False
    if not documents:
        raise FileNotFoundError(f"{folder} holds no data. Expected CSV, TSV, Excel, JSON, Parquet or .txt files in it.")
    return [file for file in documents if len(file.parts) > 1] if has_split_folders(documents) else documents, True


def read_folder(source: File) -> Mapping[str, Dataset | Blocks]:
    """The splits in the folder `source.path`. Its files are read with the options of `source`."""
    if is_saved_dataset(source.path):
        # Unless it is in memory, `map` leaves cache files in the folder. A table to write back is never mapped.
        saved = load_from_disk(str(source.path), keep_in_memory=not source.verbatim)
        return {"train": saved} if isinstance(saved, Dataset) else dict(saved)
    files, are_documents = data_files(source.path)
    unread = sorted({x for x in visible_files(source.path) if format_of(x) in (*READERS, ".txt", ".md")} - set(files))
    if unread:
        kind = "text files" if are_documents else "tables"
        message = "%s is read as %s, without %d of its files, such as %s. To read those, give them their own folder."
        logger.warning(message, source, kind, len(unread), unread[0])
    return _read_documents(source, files) if are_documents else _read_tables(source, files)


def _read_shard(source: File, file: Path) -> Blocks:
    """Spark and pandas leave a column out of the files of a partition, and name its value in the path: `year=2024/`."""
    shard = read_file(replace(source, path=source.path / file))
    keys = (part.split("=", 1) for part in file.parent.parts if "=" in part)
    cells = {name: None if value == NULL_PARTITION else unquote(value) for name, value in keys}
    return shard.with_constants({name: cell for name, cell in cells.items() if name not in shard.schema.names})


def _read_tables(source: File, files: list[Path]) -> dict[str, Blocks]:
    shards = defaultdict(list)
    for file in files:
        shards[split_of_table(file)].append(file)
    splits = {}
    for split, members in shards.items():
        listing = ", ".join(map(str, members[:5]))
        unclear = ValueError(f"{source} holds files that are not parts of one table ({listing}). Name one of them.")
        # Shards may lie in numbered folders, such as train_r1 and train_r2, or in partitions, such as lang=en.
        if len({(*words(re.sub("=[^/]*", "", x.parent.as_posix())), format_of(x)) for x in members}) > 1:
            raise unclear
        parts = []
        for file in members:
            with suppress(NoRowsError):  # Spark and Dask write empty shards
                parts.append(_read_shard(source, file))
        if not parts:
            raise NoRowsError(replace(source, path=source.path / members[0]))
        # A JSON row may lack a key, and so may a whole shard, if the files' names show that they are shards.
        has_optional_keys = READERS.get(format_of(members[0])) is READERS[".jsonl"]
        are_numbered = len({tuple(words(file.name)) for file in members}) == 1
        if len({frozenset(part.schema.names) for part in parts}) > 1 and not (has_optional_keys and are_numbered):
            raise unclear
        try:
            splits[split or "train"] = parts[0] if len(parts) == 1 else Blocks.concatenate(parts)
        except pa.ArrowTypeError:
            raise unclear from None
    return splits


def _read_documents(source: File, files: list[Path]) -> dict[str, Dataset]:
    """`spam/1.txt` has the label `spam`, and `test/spam/1.txt` is in the test split too."""
    has_splits, rows = has_split_folders(files), defaultdict(list)
    for file in files:
        parents = list(file.parent.parts)
        split = SPLITS[parents.pop(0).lower()] if has_splits else "train"
        text = "".join(replace(source, path=source.path / file).lines()).removesuffix("\n").removesuffix("\r")
        rows[split].append({"file": file.as_posix(), "text": text, "label": parents[0] if parents else None})
    splits = {}
    for split, members in rows.items():
        table = Dataset.from_list(members)
        splits[split] = table if any(row["label"] for row in members) else table.remove_columns("label")
    return splits
