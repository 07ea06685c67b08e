"""Convert cells between Python, Arrow and text without changing their values."""

import datetime
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from .limits import MAX_PADDING_CELLS

MAX_STRUCT_FIELDS = 200  # objects with more distinct keys are dictionaries, such as word counts, and not records
CONVERSION_ERRORS = (pa.ArrowException, OverflowError, UnicodeError)

type ColumnType = pa.DataType | None  # None for mixed types, which become text as they would in a CSV file


class SheetCell(str):
    """The text of a workbook's cell that is a number, a date, a boolean or an error, with that value and its format."""

    __slots__ = ("number_format", "value")
    value: Any
    number_format: str


def typed(cell: Any) -> Any:
    """A sheet's cell for other formats. A number shown with leading zeros, such as a postcode, stays text."""
    if not isinstance(cell, SheetCell):
        return cell
    if isinstance(cell.value, datetime.datetime) and "h" not in cell.number_format.lower() and len(cell) == 10:
        return cell.value.date()
    return str(cell) if is_zero_padded(cell.number_format) else cell.value


def is_zero_padded(number_format: str) -> bool:
    """As `00000` and `000\\-00\\-0000` are."""
    return number_format.count("0") > 1 and not number_format.strip("0\\- ")


def valid_unicode(text: str) -> str:
    """Half of an emoji, as in a cut tweet, is valid in JSON but not in UTF-8. It becomes `?`."""
    return text.encode(errors="replace").decode()


def to_array(values: list[Any], kind: ColumnType) -> pa.Array:
    if kind is not None:
        return pa.array(values, kind)
    return pa.array([value if value is None else valid_unicode(as_text(value)) for value in values], pa.string())


def infer_type(values: list[Any]) -> ColumnType:
    kinds = {float if kind is int else kind for kind in set(map(type, values)) - {type(None)}}
    if len(kinds) <= 1 and (kinds.isdisjoint({dict, list}) or _fits_structs(values)):
        with suppress(*CONVERSION_ERRORS):
            return pa.array(values).type
    return None


def common_type(first: ColumnType, second: ColumnType) -> ColumnType:
    if first is not None and second is not None:
        with suppress(pa.ArrowException):
            schemas = [pa.schema({"": kind}) for kind in (first, second)]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return None


def fits_type(values: list[Any], kind: pa.DataType) -> bool:
    with suppress(*CONVERSION_ERRORS):
        pa.array(values, kind)
        return True
    return False


def has_empty_struct(kind: pa.DataType) -> bool:
    """Parquet cannot hold objects without any key."""
    return any(pa.types.is_struct(part) and not part.num_fields for part in nested_types(kind))


def is_too_wide(kind: pa.DataType, rows: int) -> bool:
    return any(_has_too_many_keys(part.num_fields, rows) for part in nested_types(kind))


def _has_too_many_keys(keys: int, objects: int) -> bool:
    """Arrow gives every object every key, so that rare keys would fill the memory."""
    return keys > MAX_STRUCT_FIELDS and keys * objects > MAX_PADDING_CELLS / 10


def _fits_structs(values: list[Any]) -> bool:
    """Whether the objects in these values, at each depth, share a few keys."""
    while values:
        keys = set().union(*(value for value in values if isinstance(value, dict)))
        if _has_too_many_keys(len(keys), len(values)):
            return False
        values = nested_in(values)
    return True


def nested_in(values: list[Any]) -> list[Any]:
    """The lists and objects that lie directly in these lists and objects."""
    return [part for value in values for part in _parts(value) if isinstance(part, dict | list)]


def _parts(value: Any) -> Any:
    return value.values() if isinstance(value, dict) else value or ()


def to_python(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    if isinstance(column.type, pa.JsonType):
        return [text and json.loads(text) for text in column.to_pylist()]
    if column.type == pa.time64("ns"):  # Python's times end at microseconds
        column = column.cast(pa.string())
    elif column.type == pa.float32():  # by way of its shortest text, or 0.1 would become 0.10000000149
        column = column.cast(pa.string()).cast(pa.float64())
    try:
        return list(column.to_pylist(maps_as_pydicts="strict"))
    except KeyError:  # a map that has a key twice stays a list of pairs
        return list(column.to_pylist())


def nested_types(kind: pa.DataType) -> Iterator[pa.DataType]:
    yield kind
    for index in range(kind.num_fields):
        yield from nested_types(kind.field(index).type)
    if pa.types.is_dictionary(kind):
        yield from nested_types(kind.value_type)


def as_text(value: Any) -> str:
    """A cell of a format without types. Lists and objects are JSON, and a missing value or NaN is empty."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, dict | list | tuple):
        return as_json(value)
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)


def as_json(value: Any) -> str:
    """Valid JSON, with every digit of a decimal. NaN is null, and other values that JSON lacks are strings."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except TypeError, ValueError:
        pass
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_json(as_text(key))}: {as_json(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_json, value)) + "]"
    if isinstance(value, float):
        return "null" if math.isnan(value) else f'"{json.dumps(value)}"'
    return str(value) if isinstance(value, Decimal) else as_json(as_text(value))
