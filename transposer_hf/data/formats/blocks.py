"""A table that is read from its source block by block, as often as needed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import length_hint
from typing import Self

import pyarrow as pa
from datasets import Dataset

from .. import streams
from ..streams import Reread, in_blocks
from .table import Record, Table
from .values import ColumnType, common_type, fits_type, has_empty_struct, infer_type, is_too_wide


@dataclass(frozen=True)
class Blocks:
    """Iterating gives `Table`s with this `schema`. `records` are the rows of a format that has a type for each cell."""

    schema: pa.Schema
    length: int
    read: Callable[[], Iterator[Table]]
    records: Iterable[Record] | None = None

    def __iter__(self) -> Iterator[Table]:
        return self.read()

    def __len__(self) -> int:
        return self.length

    @classmethod
    def from_table(cls, table: Table) -> Self:
        rows = streams.BLOCK_ROWS
        blocks = [table.slice(start, rows) for start in range(0, len(table), rows)]
        return cls(table.arrow.schema, len(table), blocks.__iter__, table.records)

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        arrow, rows = dataset.with_format("arrow"), streams.BLOCK_ROWS
        starts = range(0, len(dataset), rows)
        return cls(arrow[:0].schema, len(dataset), lambda: (Table(arrow[start : start + rows]) for start in starts))

    @classmethod
    def from_records(cls, records: Iterable[Record]) -> Self:
        """`records` are iterated several times, since a column's type depends on all of its values."""
        types, length = column_types(records)
        schema = pa.schema({name: pa.string() if kind is None else kind for name, kind in types.items()})
        return cls(
            schema, length, lambda: (Table.from_records(block, types) for block in _record_blocks(records)), records
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Blocks]) -> Self:
        if all(part.records is not None for part in parts):
            return cls.from_records(Reread(lambda: chain.from_iterable(part.records or () for part in parts)))
        schema = pa.unify_schemas([part.schema for part in parts], promote_options="permissive")

        def conformed(block: Table) -> Table:
            whole = pa.concat_tables([schema.empty_table(), block.arrow], promote_options="permissive")
            return Table(whole.cast(schema))

        return cls(schema, sum(map(len, parts)), lambda: map(conformed, chain.from_iterable(parts)))

    def without(self, names: Sequence[str]) -> Self:
        schema = pa.schema([field for field in self.schema if field.name not in names], self.schema.metadata)
        return self.changed(schema, lambda block: block.without(names))

    def with_constants(self, cells: Mapping[str, str | None]) -> Self:
        """With more columns, each of which has the same text in every row."""
        if not cells:
            return self
        row = pa.table({name: pa.array([cell], pa.string()) for name, cell in cells.items()})
        schema = pa.schema([*self.schema, *row.schema], self.schema.metadata)
        return self.changed(schema, lambda block: block.with_columns(row.take([0] * len(block))))

    def changed(self, schema: pa.Schema, change: Callable[[Table], Table]) -> Self:
        """The same rows, with other columns."""
        blocks = Reread(lambda: map(change, self))
        records = None if self.records is None else Reread(lambda: (row for block in blocks for row in block.rows()))
        return type(self)(schema, self.length, blocks.read, records)

    def in_memory(self) -> Self:
        """The same blocks, which no longer need their file."""
        records = None if self.records is None else list(self.records)
        return replace(self, read=list(self).__iter__, records=records)

    def to_dataset(self, rows: Sequence[int] | None = None) -> Dataset:
        """All rows, or those at these sorted indices, in memory."""
        tables, start = [], 0
        for block in self:
            here = range(start, start + len(block))
            chosen = block if rows is None else block.take([row - start for row in rows if row in here]).expanded()
            tables.append(chosen.arrow)
            start += len(block)
        return Table(pa.concat_tables(tables)).to_dataset()


def column_types(records: Iterable[Record]) -> tuple[dict[str, ColumnType], int]:
    """The type that all of each column's values fit, and the number of records."""
    types: dict[str, ColumnType] = {}
    widened, length = set(), 0
    for block in _record_blocks(records):
        length += len(block)
        columns = defaultdict(list)
        for record in block:
            for name, value in record.items():
                columns[name].append(value)
        for name, values in columns.items():
            if (before := types.get(name, pa.null())) is not None:
                found = infer_type(values)
                common = common_type(before, found)
                types[name] = None if common is None or is_too_wide(common, length) else common
                if found != before and pa.null() not in (found, before):
                    widened.add(name)
    for name, kind in types.items():
        if kind is not None and (has_empty_struct(kind) or is_too_wide(kind, length)):
            types[name] = None

    # A wider type may not hold every value: a 19-digit integer in one block is rounded by another block's floats.
    for block in _record_blocks(records) if any(types[name] is not None for name in widened) else ():
        for name in widened:
            if (kind := types[name]) is not None and not fits_type([record.get(name) for record in block], kind):
                types[name] = None
    return types, length


def _record_blocks(records: Iterable[Record]) -> Iterator[list[Record]]:
    return in_blocks(records, lambda record: sum(map(length_hint, record.values())))
