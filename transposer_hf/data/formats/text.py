"""Text files whose extension leaves their content open: annotated text, a delimited table, or a row for each line."""

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from ..streams import Reread, in_blocks
from . import annotations as annotation_formats
from . import delimited
from .blocks import Blocks
from .file import File
from .table import Table


def read(file: File) -> Blocks:
    lines = Reread(lambda: (line.rstrip("\r\n") for line in file.lines()))
    try:
        records = annotation_formats.from_lines(lines, file.suffix)
    except ValueError as error:
        raise (error if str(file) in str(error) else ValueError(f"{file}: {error}")) from None
    if records is not None:
        return Blocks.from_records(records)
    filled = Reread(lambda: filter(str.strip, lines))
    if file.suffix != ".txt" or delimited.holds_table(filled):
        return delimited.read(file)

    rows = file.repeatable((lines if file.verbatim else filled).read)
    length = max((number for number, line in enumerate(rows, 1) if line.strip()), default=0)

    def blocks() -> Iterator[Table]:
        return (Table(pa.table({"text": texts})) for texts in in_blocks(islice(rows, length), len))

    return Blocks(pa.schema({"text": pa.string()}), length, blocks)
