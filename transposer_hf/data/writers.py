"""Write a table to a file, which appears whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa

from .formats import Table, delimited, json, parquet, workbook
from .formats.values import nested_types

WRITERS: dict[str, Callable[[Path, Iterable[Table]], None]] = {
    ".csv": partial(delimited.write, delimiter=","),
    ".tsv": partial(delimited.write, delimiter="\t"),
    ".jsonl": json.write_lines,
    ".json": json.write_array,
    ".parquet": parquet.write,
    ".xlsx": workbook.write,
}
BINARY_TYPES = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary, pa.types.is_binary_view)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` only if the block succeeds.

    It has the same extension and is in the same folder, which is created if need be. An existing file keeps its mode,
    and a symbolic link keeps pointing to its file. A failure to write, such as a full disk, is an OSError of one line.
    """
    target = path.resolve()
    draft = target.with_name(f".transposer-{os.getpid()}-{os.urandom(4).hex()}{path.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(0o600 if target.exists() else 0o666)  # a private file's rows are never open to others
        try:
            yield draft
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(f"Could not write {path}: {os.strerror(error.errno)}. Correct that or choose another.") from error


def check_writable(path: Path) -> None:
    """Refuse a path that `write` could not write, before any work is spent on its rows."""
    if path.suffix.lower() not in WRITERS:
        raise ValueError(f"{path} does not end in the name of a known format. End it in one of {', '.join(WRITERS)}.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise PermissionError(f"Cannot write {path}: {folder} is not a folder that you may write to. Choose another.")
    if path.suffix.lower() == ".xlsx" and path.exists():
        workbook.check_replaceable(path)


def prepare(path: Path, table: Table) -> Table:
    """The table as `write` needs it. Refuses one that the format cannot hold, before any work is spent on its rows."""
    if path.suffix.lower() == ".parquet":
        return parquet.prepare(path, table)
    for field in table.arrow.schema:
        if any(is_binary(kind) for kind in nested_types(field.type) for is_binary in BINARY_TYPES):
            raise ValueError(f'{path} cannot hold the bytes in the column "{field.name}". Write .parquet instead.')
    return workbook.prepare(path, table) if path.suffix.lower() == ".xlsx" else table


def write(path: Path, batches: Iterable[Table]) -> None:
    """Write slices of a prepared table, one at a time, in the format that the extension names."""
    check_writable(path)
    with replacing(path) as draft:
        WRITERS[path.suffix.lower()](draft, batches)
