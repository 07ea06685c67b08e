"""Limits that stop a small file from filling the memory. Each is far above real use, and is stated in the docs."""

MIB = 2**20
MAX_EXPANSION = 100  # text compresses 3 to 10 times, and a sheet's XML about 15 times
ALWAYS_UNPACKED_BYTES = 8 * MIB  # this much may be unpacked from a file of any size
MAX_ROW_LINES = 200_000  # of a CSV row, so that a quote which is never closed cannot swallow the whole file
MAX_JSON_KEYS = 2000
MAX_JSON_DEPTH = 40  # of lists and objects in a row
MAX_SHEET_CELLS = 20_000_000
MAX_WORKBOOK_BYTES = 1024 * MIB  # unpacked; known at once, where counting the cells takes minutes
MAX_PADDING_CELLS = 20_000_000


def check_expansion(source: object, packed: int, unpacked: int, always_allowed: int = ALWAYS_UNPACKED_BYTES) -> None:
    limit = max(always_allowed, MAX_EXPANSION * packed)
    if unpacked > limit:
        raise ValueError(
            f"{source} unpacks to more than {limit // MIB:,} MB, which is over {MAX_EXPANSION} times its size. "
            "If that is right, save its table as uncompressed CSV or JSON Lines, and name that file."
        )


def check_padding(source: object, rows: int, columns: int, present: int) -> None:
    """Refuse a huge table that is almost all cells which the file does not have, since those take memory too."""
    if rows * columns > max(MAX_PADDING_CELLS, 10 * present):
        raise ValueError(
            f"{source} has {rows:,} rows and {columns:,} columns, but over 90% of those cells are missing. "
            "Remove the columns that you do not need."
        )
