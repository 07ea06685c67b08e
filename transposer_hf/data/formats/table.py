"""A table, or a block of its rows, in memory: Arrow columns, and the rows as their file had them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
from datasets import Dataset, Features

from .values import ColumnType, as_json, to_array, to_python

Record = dict[str, Any]


@dataclass(frozen=True)
class Table:
    """`arrow` has one type for each column. JSON and workbooks have one for each cell, which `records` keeps."""

    arrow: pa.Table
    records: list[Record] | None = None

    @classmethod
    def from_records(cls, records: list[Record], types: Mapping[str, ColumnType]) -> Self:
        columns = {name: to_array([record.get(name) for record in records], kind) for name, kind in types.items()}
        return cls(pa.table(columns), records)

    def __len__(self) -> int:
        return int(self.arrow.num_rows)

    @property
    def names(self) -> list[str]:
        return list(self.arrow.column_names)

    def slice(self, start: int, length: int) -> Table:
        return Table(self.arrow.slice(start, length), self.records and self.records[start : start + length])

    def take(self, rows: list[int]) -> Table:
        return Table(self.arrow.take(pa.array(rows, pa.int64())), self.records and [self.records[row] for row in rows])

    def expanded(self) -> Table:
        """With plain values in categorical columns. Even one row of such a column holds all of its categories."""
        schema = self.arrow.schema
        fields = [x.with_type(x.type.value_type) if pa.types.is_dictionary(x.type) else x for x in schema]
        return Table(self.arrow.cast(pa.schema(fields, schema.metadata)), self.records)

    def without(self, names: Sequence[str]) -> Table:
        arrow = self.arrow.drop_columns([name for name in self.names if name in names])
        if self.records is None:
            return Table(arrow)
        return Table(arrow, [{name: row[name] for name in row if name not in names} for row in self.records])

    def with_columns(self, added: pa.Table) -> Table:
        schema = pa.schema([*self.arrow.schema, *added.schema], self.arrow.schema.metadata)
        arrow = pa.Table.from_arrays([*self.arrow.columns, *added.columns], schema=schema)
        if self.records is None:
            return Table(arrow)
        return Table(arrow, [record | more for record, more in zip(self.records, Table(added).rows(), strict=True)])

    def rows(self) -> Iterator[Record]:
        """Each row as Python values. A key that a JSON row did not have is absent."""
        if self.records is not None:
            yield from self.records
            return
        for batch in self.arrow.to_batches(max_chunksize=512):
            names = batch.column_names
            for values in zip(*map(to_python, batch.columns), strict=True):
                yield dict(zip(names, values, strict=True))

    def cells(self, header: bool) -> Iterator[list[Any]]:
        """The cells of each row, perhaps after the column names, for formats that are a grid."""
        names = self.names
        if header:
            yield names
        for row in self.rows():
            yield [row.get(name) for name in names]

    def to_dataset(self) -> Dataset:
        """A column of a type that `datasets` lacks, such as a map, becomes text."""
        arrow = self.arrow
        for index, field in enumerate(arrow.schema):
            try:
                Features.from_arrow_schema(pa.schema([field]))
            except ValueError:
                texts = [value if value is None else as_json(value) for value in to_python(arrow.column(index))]
                arrow = arrow.set_column(index, field.name, pa.array(texts, pa.string()))
        return Dataset(arrow)
