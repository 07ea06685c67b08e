"""Read and write in threads while the model runs. Tokenizers, Arrow, PyTorch and ONNX Runtime release the GIL."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def run_overlapped[Item, Result](
    items: Iterator[Item], compute: Callable[[Item], Result], write: Callable[[Item, Result], None]
) -> None:
    """Compute each item in this thread, while the next is read and the one before is written.

    An error in any of the three is raised here, once a result that is being written is safe.
    """
    with ThreadPoolExecutor(2) as threads:
        reading = threads.submit(next, items, None)
        writing: Future[None] = threads.submit(lambda: None)
        while (item := reading.result()) is not None:
            reading = threads.submit(next, items, None)
            result = compute(item)
            writing.result()
            writing = threads.submit(write, item, result)
        writing.result()
