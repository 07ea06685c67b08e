"""A file to read, and its bytes as lines of text."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import webencodings

from ..streams import Reread
from .limits import MIB, check_expansion

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
NOT_DATA = {"readme", "license", "dataset_info", "dataset_infos"}
# How hidden files begin, and the markers that Spark and Dask leave beside their shards.
HIDDEN = (".", "~$", "__", "_SUCCESS", "_started_", "_committed_", "_metadata", "_common_metadata")
# Python's csv module on Windows ends rows with \r\r\n when its file is opened without newline="".
LINE = re.compile(r"[^\r\n]*(?:\r{0,2}\n|\r)|[^\r\n]+")


def format_of(path: Path) -> str:
    """`.csv` for both `reviews.CSV` and `reviews.csv.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def is_data(path: Path) -> bool:
    """False for the notes, hidden files and lock files in a folder or an archive. `path` is relative to it."""
    return path.stem.lower() not in NOT_DATA and not any(part.startswith(HIDDEN) for part in path.parts)


@dataclass(frozen=True)
class File:
    path: Path
    encoding: str | None = None  # UTF-8 if None. A byte-order mark overrides it.
    # The table is to be written back: keep its blank rows and each cell's type, and hold only a block in memory.
    verbatim: bool = False
    name: str | None = None  # what errors call it, if not its path

    def __str__(self) -> str:
        return self.name or str(self.path)

    @property
    def suffix(self) -> str:
        return format_of(self.path)

    def repeatable[T](self, read: Callable[[], Iterator[T]]) -> Iterable[T]:
        """What `read` gives, to iterate many times. It is read only once if the table goes into memory anyway."""
        return Reread(read) if self.verbatim else list(read())

    def lines(self) -> Iterator[str]:
        """The lines, each with the line break that it has in the file."""
        pending: list[str] = []
        for text in self._decode():
            pending.append(text)
            if "\n" in text or "\r" in text:
                *complete, last = LINE.findall("".join(pending))  # the last may go on in the next block
                yield from complete
                pending = [last]
        yield from LINE.findall("".join(pending))

    def _decode(self) -> Iterator[str]:
        name = self.encoding or "UTF-8"
        try:
            "text".encode(name)  # unlike `codecs.lookup`, this also refuses codecs such as "hex"
        except LookupError:
            raise ValueError(f'There is no encoding "{name}". Give --encoding a name such as cp1252 or gbk.') from None
        line = 1
        try:
            texts, _ = webencodings.iter_decode(
                self._blocks(), webencodings.Encoding(name, codecs.lookup(name)), errors="strict"
            )
            for text in texts:
                if line == 1 and text.count("\0", 0, 1000) > 3:
                    raise ValueError(
                        f"{self} is not text, or is UTF-16 without a byte-order mark. "
                        "Save it as CSV, .xlsx, JSON Lines or Parquet, or pass --encoding utf-16-le."
                    )
                line += _count_line_breaks(text)
                yield text
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += _count_line_breaks(error.object[: error.start].decode(error.encoding, errors="replace"))
            raise ValueError(
                f"Line {line} of {self} is not valid {name}. Correct that line, or name the file's encoding, "
                "such as --encoding cp1252 for a file from Excel."
            ) from None

    @cached_property
    def _compression(self) -> str | None:
        """The codec's name. The file is first unpacked, with nothing kept in memory, to check how far it expands."""
        if compression := COMPRESSIONS.get(self.path.suffix.lower()):
            with pa.input_stream(self.path, compression) as stream:
                packed, unpacked = self.path.stat().st_size, 0
                while block := stream.read(MIB):
                    unpacked += len(block)
                    check_expansion(self, packed, unpacked)
        return compression

    def _blocks(self) -> Iterator[bytes]:
        try:
            with pa.input_stream(self.path, self._compression) as stream:
                while block := stream.read(MIB):
                    yield block
        except OSError as error:
            raise OSError(
                f"Could not read {self} ({error}). Check that it is complete and that you may open it."
            ) from None


def _count_line_breaks(text: str) -> int:
    return text.count("\n") or text.count("\r")
