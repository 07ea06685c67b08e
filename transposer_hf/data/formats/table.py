"""A table in memory: Arrow columns, and the rows as their file had them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
from datasets import Dataset, Features

from .values import as_json, to_array, to_python

Record = dict[str, Any]


@dataclass(frozen=True)
class Table:
    """`arrow` has one type for each column. JSON and workbooks have one for each cell, which `records` keeps."""

    arrow: pa.Table
    records: list[Record] | None = None

    @classmethod
    def from_records(cls, records: list[Record]) -> Self:
        names = dict.fromkeys(name for record in records for name in record)
        return cls(pa.table({name: to_array([record.get(name) for record in records]) for name in names}), records)

    @classmethod
    def concatenate(cls, parts: Sequence["Table"]) -> "Table":
        if all(part.records is not None for part in parts):
            return cls.from_records([record for part in parts for record in part.rows()])
        return cls(pa.concat_tables([part.arrow for part in parts], promote_options="permissive"))

    def __len__(self) -> int:
        return int(self.arrow.num_rows)

    @property
    def names(self) -> list[str]:
        return list(self.arrow.column_names)

    def slice(self, start: int, length: int) -> "Table":
        return Table(self.arrow.slice(start, length), self.records and self.records[start : start + length])

    def with_columns(self, added: pa.Table) -> "Table":
        arrow = self.arrow
        for name in added.column_names:
            arrow = arrow.append_column(name, added[name])
        if self.records is None:
            return Table(arrow)
        return Table(arrow, [record | more for record, more in zip(self.records, Table(added).rows(), strict=True)])

    def rows(self) -> Iterator[Record]:
        """Each row as Python values. A key that a JSON row did not have is absent."""
        if self.records is not None:
            yield from self.records
            return
        for batch in self.arrow.to_batches(max_chunksize=4096):
            names = batch.column_names
            for values in zip(*map(to_python, batch.columns), strict=True):
                yield dict(zip(names, values, strict=True))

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


def header_and_rows(batches: Iterable[Table]) -> Iterator[list[Any]]:
    """The column names, and then the cells of each row, for formats that are a grid."""
    for index, batch in enumerate(batches):
        names = batch.names
        if not index:
            yield names
        for row in batch.rows():
            yield [row.get(name) for name in names]
