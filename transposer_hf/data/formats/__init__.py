"""Read one file as blocks of rows. Each container format has a module here, with its reader and its writer."""

from dataclasses import replace

from . import annotations as annotation_formats
from . import archive, delimited, json, parquet, text, workbook
from .blocks import Blocks
from .file import File, format_of
from .table import Table

READERS = {
    ".csv": delimited.read,
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), json.read),
    **dict.fromkeys((".xlsx", ".xlsm"), workbook.read),
    **dict.fromkeys((".tsv", *annotation_formats.SUFFIXES), text.read),
    ".parquet": parquet.read,
}
UNSUPPORTED = {".xls", ".xlsb", ".ods", ".numbers", ".doc", ".docx", ".pdf", ".tar", ".tgz", ".xz", ".7z", ".rar"}
KNOWN = {*READERS, *UNSUPPORTED, ".txt", ".zip"}


class NoRowsError(ValueError):
    def __init__(self, source: File) -> None:
        super().__init__(f"{source} has no rows of data. It needs one row for each text.")


def read_file(file: File) -> Blocks:
    if file.suffix in UNSUPPORTED:
        raise ValueError(f"{file} is a {file.suffix} file. Save its table as CSV, .xlsx, JSON Lines or Parquet.")
    if file.suffix == ".zip":
        with archive.only_table(file, READERS) as member:
            return read_file(member).in_memory()
    blocks = READERS.get(file.suffix, text.read)(file)
    if not len(blocks):
        raise NoRowsError(file)
    return blocks if file.verbatim else replace(blocks, records=None)


__all__ = ["KNOWN", "READERS", "Blocks", "File", "NoRowsError", "Table", "format_of", "read_file"]
