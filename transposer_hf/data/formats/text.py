"""Text files whose extension leaves their content open: annotated text, a delimited table, or a row for each line."""

import pyarrow as pa

from . import annotations as annotation_formats
from . import delimited
from .file import File
from .table import Table


def read(file: File) -> Table:
    try:
        records = annotation_formats.from_lines((line.rstrip("\r\n") for line in file.lines()), file.suffix)
    except ValueError as error:
        raise (error if str(file) in str(error) else ValueError(f"{file}: {error}")) from None
    if records is not None:
        return Table.from_records(records)
    if file.suffix != ".txt":
        return delimited.read(file)

    lines = [line.rstrip("\r\n") for line in file.lines()]
    filled = [line for line in lines if line.strip()]
    if delimited.holds_table(filled):
        return delimited.read(file)
    while lines and not lines[-1].strip():
        lines.pop()
    return Table(pa.table({"text": lines if file.verbatim else filled}))
