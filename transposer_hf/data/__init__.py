"""A file, a folder or a Hub id in; checked data sets out."""

from .columns import Columns, find_columns
from .sources import read
from .splits import hold_out
from .writers import check_writable, write

__all__ = ["Columns", "check_writable", "find_columns", "hold_out", "read", "write"]
