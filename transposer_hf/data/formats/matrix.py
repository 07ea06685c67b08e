"""NumPy's .npy, which holds only the embeddings."""

import io
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from .table import Table


def encode(block: Table, start: int) -> bytes:
    """The last column, with NaN in a row that has no vector. A block without any vector has a width of 0."""
    vectors = block.arrow.columns[-1].combine_chunks()
    matrix = np.full((len(vectors), 0 if pa.types.is_null(vectors.type) else vectors.type.list_size), np.nan, "<f4")
    if matrix.size:
        matrix[np.asarray(vectors.is_valid())] = vectors.flatten().to_numpy().reshape(-1, matrix.shape[1])
    saved = io.BytesIO()
    np.save(saved, matrix)
    return saved.getvalue()


def join(parts: Iterable[BinaryIO], stream: BinaryIO) -> None:
    heights, widths = zip(*map(_read_shape, parts), strict=True)
    shape = (sum(heights), max(widths))
    npy.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
    for part in parts:
        height, width = _read_shape(part)
        stream.write(part.read() if width else np.full((height, shape[1]), np.nan, "<f4").tobytes())


def _read_shape(part: BinaryIO) -> tuple[int, ...]:
    """Leaves the file at its first number."""
    npy.read_magic(part)
    return npy.read_array_header_1_0(part)[0]
