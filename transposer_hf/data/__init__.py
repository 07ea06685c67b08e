"""A file, a folder or a Hub id in; checked data sets out."""

from .columns import Columns, find_columns
from .sources import read, stream
from .splits import hold_out, without_copies
from .writers import check_writable

__all__ = ["Columns", "check_writable", "find_columns", "hold_out", "read", "stream", "without_copies"]
