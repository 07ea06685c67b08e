"""A zip file that holds one table."""

import shutil
import tempfile
import zlib
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from .file import File, is_data
from .limits import check_expansion


def unpacked_size(file: File, archive: ZipFile) -> int:
    """Checked against the limit. `zipfile` never unpacks more than a member's recorded size."""
    size = sum(member.file_size for member in archive.infolist())
    check_expansion(file, file.path.stat().st_size, size)
    return size


@contextmanager
def only_table(file: File, suffixes: Container[str]) -> Iterator[File]:
    """The archive's one table, or else its one text file, unpacked into a temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            with ZipFile(file.path) as archive:
                unpacked_size(file, archive)
                name = _choose(file, archive.namelist(), suffixes)
                path = Path(folder, f"table{Path(name).suffix}")
                with archive.open(name) as packed, path.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
        except BadZipFile, EOFError, RuntimeError, zlib.error:
            raise ValueError(f"{file} is damaged, locked or not a zip file. Unpack it, and name its table.") from None
        yield replace(file, path=path, name=f"{name} in {file}")


def _choose(file: File, names: list[str], suffixes: Container[str]) -> str:
    names = [name for name in names if not name.endswith("/") and is_data(Path(name))]
    tables = [name for name in names if Path(name).suffix.lower() in suffixes]
    texts = [name for name in names if Path(name).suffix.lower() == ".txt"]
    candidates = tables if len(tables) >= len(texts) else texts
    if len(candidates) != 1:
        found = f"{len(candidates):,} files of data ({', '.join(candidates[:5])})" if candidates else "no table"
        raise ValueError(f"{file} holds {found}, and one table was expected. Unpack it, and name a file or the folder.")
    return candidates[0]
