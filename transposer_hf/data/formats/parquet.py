"""Parquet files, whose columns stay in Arrow from reading to writing."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from .. import streams
from .blocks import Blocks, column_types
from .file import File
from .limits import MIB, check_expansion
from .table import Record, Table
from .values import typed

ALWAYS_UNPACKED_BYTES = 256 * MIB  # more than for text, because Parquet stores a repeated value only once
BATCH_ROWS = 256  # unpacked at a time


def read(file: File) -> Blocks:
    with _open(file) as parquet:
        schema, length = parquet.schema_arrow, parquet.metadata.num_rows

    def blocks() -> Iterator[Table]:
        rows = min(BATCH_ROWS, streams.BLOCK_ROWS)
        for batches in streams.in_blocks(_batches(file, rows), _unpacked_bytes, rows_each=rows):
            yield Table(pa.Table.from_batches(batches, schema))

    return Blocks(schema, length, blocks)


@contextmanager
def _open(file: File) -> Iterator[pq.ParquetFile]:
    try:
        # By default, pyarrow reads whole row groups ahead, and one row group may be the whole file.
        with file.path.open("rb") as stream, pq.ParquetFile(stream, buffer_size=MIB, pre_buffer=False) as parquet:
            yield parquet
    except PermissionError:
        raise
    except pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError:
        raise ValueError(f"{file} is damaged or is not a Parquet file. Save or download it again.") from None


def _unpacked_bytes(batch: pa.RecordBatch) -> int:
    """Each batch of a categorical column carries all of its categories, so its rows count as average ones."""
    return sum(
        x.indices.nbytes + len(x) * x.dictionary.nbytes // max(len(x.dictionary), 1)
        if pa.types.is_dictionary(x.type)
        else x.nbytes
        for x in batch.columns
    )


def _batches(file: File, rows: int) -> Iterator[pa.RecordBatch]:
    packed, unpacked = file.path.stat().st_size, 0
    with _open(file) as parquet:
        for batch in parquet.iter_batches(rows, use_threads=False):
            unpacked += _unpacked_bytes(batch)
            check_expansion(file, packed, unpacked, ALWAYS_UNPACKED_BYTES)
            yield batch


def prepare(path: Path, blocks: Blocks) -> Callable[[Table], Table]:
    """Refuse a type that Parquet lacks. Returns a function that gives a block one type for each column."""
    if (records := blocks.records) is not None:
        found, _ = column_types(streams.Reread(lambda: map(_typed_record, records)))
        types = {name: found[name] for name in blocks.schema.names}
        return lambda block: Table(Table.from_records(list(map(_typed_record, block.rows())), types).arrow)
    first = next(iter(blocks)).arrow.slice(0, 1)
    for index, field in enumerate(first.schema):
        try:
            pq.write_table(first.select([index]), pa.BufferOutputStream())
        except pa.ArrowNotImplementedError:
            raise ValueError(
                f'{path} cannot hold the column "{field.name}", of type {field.type}. Write .jsonl instead.'
            ) from None
    return lambda block: block


def _typed_record(record: Record) -> Record:
    return {name: typed(cell) for name, cell in record.items()}


def encode(block: Table, start: int) -> pa.Buffer:
    """In Arrow's own format: a Parquet file needs its types first, and a column that starts empty shows it late."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, block.arrow.schema) as writer:
        writer.write_table(block.arrow)
    return sink.getvalue()


def join(parts: Iterable[BinaryIO], stream: BinaryIO) -> None:
    schema = pa.unify_schemas([pa.ipc.open_stream(part).schema for part in parts], promote_options="permissive")
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
    with pq.ParquetWriter(stream, schema, use_dictionary=flat) as writer:  # a dictionary only makes embeddings larger
        for part in parts:
            writer.write_table(_without_null_vectors(pa.ipc.open_stream(part).read_all().cast(schema)))


def _without_null_vectors(table: pa.Table) -> pa.Table:
    """A missing embedding, in the last column, becomes NaNs. pyarrow 24 cannot read a fixed-size list that is null."""
    field, vectors = table.field(-1), table.column(-1)
    if not (pa.types.is_fixed_size_list(field.type) and vectors.null_count):
        return table
    filled = vectors.fill_null(pa.scalar([math.nan] * field.type.list_size, field.type))
    return table.set_column(table.num_columns - 1, field, filled)
