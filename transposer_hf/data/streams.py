"""Going through more rows than fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

BLOCK_ROWS = 8192  # enough that short texts, sorted by length, fill batches with little padding
BLOCK_CHARACTERS = 4_000_000


@dataclass(frozen=True)
class Reread[T]:
    """Like a list, it can be iterated many times. Each time, `read` produces the items anew."""

    read: Callable[[], Iterator[T]]

    def __iter__(self) -> Iterator[T]:
        return self.read()


def in_blocks[T](
    items: Iterable[T], size: Callable[[T], int], max_size: int = BLOCK_CHARACTERS, rows_each: int = 1
) -> Iterator[list[T]]:
    """Lists of consecutive items. A list ends once it has `BLOCK_ROWS` rows, or its sizes add up to `max_size`."""
    block, total = [], 0
    for item in items:
        block.append(item)
        total += size(item)
        if total >= max_size or len(block) * rows_each >= BLOCK_ROWS:
            yield block
            block, total = [], 0
    if block:
        yield block
