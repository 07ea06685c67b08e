"""Parquet files, whose columns stay in Arrow from reading to writing."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from .file import File
from .limits import MIB, check_expansion
from .table import Table
from .values import typed

ALWAYS_UNPACKED_BYTES = 256 * MIB  # more than for text, because Parquet stores a repeated value only once


def read(file: File) -> Table:
    packed, unpacked, batches = file.path.stat().st_size, 0, []
    try:
        with file.path.open("rb") as stream, pq.ParquetFile(stream) as parquet:
            for batch in parquet.iter_batches(batch_size=1024):
                unpacked += batch.nbytes
                check_expansion(file, packed, unpacked, ALWAYS_UNPACKED_BYTES)
                batches.append(batch)
            return Table(pa.Table.from_batches(batches, parquet.schema_arrow))
    except PermissionError:
        raise
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError):
        raise ValueError(f"{file} is damaged or is not a Parquet file. Save or download it again.") from None


def prepare(path: Path, table: Table) -> Table:
    """The table with one type for each column. Refuses a type that Parquet lacks."""
    if table.records is not None:
        table = Table.from_records([{name: typed(cell) for name, cell in row.items()} for row in table.records])
    for field in table.arrow.schema:
        try:
            pq.write_table(table.arrow.select([field.name]).slice(0, 1), pa.BufferOutputStream())
        except pa.ArrowNotImplementedError:
            raise ValueError(
                f'{path} cannot hold the column "{field.name}", of type {field.type}. Write .jsonl instead.'
            ) from None
    return Table(table.arrow)


def write(path: Path, batches: Iterable[Table]) -> None:
    # Parquet needs its types first, and a column that starts empty shows its type late, so batches wait on disk.
    schemas = []
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        for batch in batches:
            schemas.append(batch.arrow.schema)
            with pa.ipc.new_stream(spool, batch.arrow.schema) as spooler:
                spooler.write_table(batch.arrow)
        spool.seek(0)
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        with path.open("wb") as stream, pq.ParquetWriter(stream, schema) as writer:
            for _ in schemas:
                writer.write_table(pa.ipc.open_stream(spool).read_all().cast(schema))
