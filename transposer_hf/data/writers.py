"""The formats that a table can be written in, and writing a file so that it appears whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from .formats import Blocks, Table, delimited, json, matrix, parquet, workbook
from .formats.values import nested_types


def concatenate(parts: Iterable[BinaryIO], stream: BinaryIO) -> None:
    for part in parts:
        shutil.copyfileobj(part, stream)


class Writer(NamedTuple):
    """Blocks are encoded one by one, in any order and by any process. Joining them is then quick."""

    encode: Callable[[Table, int], bytes | pa.Buffer]  # takes a block and the index of its first row in the input
    join: Callable[[Iterable[BinaryIO], BinaryIO], None] = concatenate  # may iterate the encoded blocks twice


WRITERS = {
    ".csv": Writer(partial(delimited.encode, delimiter=",")),
    ".tsv": Writer(partial(delimited.encode, delimiter="\t")),
    ".jsonl": Writer(json.encode),
    ".json": Writer(json.encode, json.join_as_array),
    ".parquet": Writer(parquet.encode, parquet.join),
    ".xlsx": Writer(workbook.encode, workbook.join),
    ".npy": Writer(matrix.encode, matrix.join),
}
DRAFT_PREFIX = ".transposer-"
BINARY_TYPES = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary, pa.types.is_binary_view)


@contextmanager
def replacing(path: Path, folder: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` only if the block succeeds.

    It has the same extension, and is in `folder` or else in that of `path`, which is created if need be. An existing
    file keeps its mode, and a symbolic link keeps pointing to its file. A failure to write is an OSError of one line.
    """
    target = path.resolve()
    draft = (folder or target.parent) / f"{DRAFT_PREFIX}{os.getpid()}-{os.urandom(4).hex()}{path.suffix}"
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
    """Refuse a path that cannot be written, before any work is spent on its rows."""
    if path.suffix.lower() not in WRITERS:
        raise ValueError(f"{path} does not end in the name of a known format. End it in one of {', '.join(WRITERS)}.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise PermissionError(f"Cannot write {path}: {folder} is not a folder that you may write to. Choose another.")
    if path.suffix.lower() == ".xlsx" and path.exists():
        workbook.check_replaceable(path)


def prepare(path: Path, blocks: Blocks) -> Callable[[Table], Table]:
    """Refuse a table that the format cannot hold. Returns a function that readies a block for the format's `Writer`."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return parquet.prepare(path, blocks)
    if suffix == ".npy":
        return lambda block: Table(block.arrow.select([]))
    for field in blocks.schema:
        if any(is_binary(kind) for kind in nested_types(field.type) for is_binary in BINARY_TYPES):
            raise ValueError(f'{path} cannot hold the bytes in the column "{field.name}". Write .parquet instead.')
    if suffix == ".xlsx":
        workbook.check_fits(path, blocks)
    return lambda block: block
