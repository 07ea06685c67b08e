"""An output file while it is being computed: its finished blocks wait in a hidden folder beside it."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from ..storage.files import read_json, write_json
from .formats import Table
from .streams import Reread
from .writers import DRAFT_PREFIX, WRITERS, replacing

# In the folder, besides `INDEX.part` for each finished block and `INDEX.claim` for each that a process has taken:
LOCK = "lock"
ORIGIN = "origin.json"  # checksums of what the blocks are computed from
DELIVERY = "delivery.json"  # the joined file's size and time, its origin and its counts

Origin = dict[str, str]  # by the name that a message uses, such as "model"


class UnfinishedFile:
    """Any process may `claim` and `save` blocks. One of them holds the folder with `open`, and calls `deliver`."""

    def __init__(self, path: Path) -> None:
        target = path.resolve()
        self.path, self.folder = path, target.with_name(f".{target.name}.unfinished")
        self.writer = WRITERS[path.suffix.lower()]

    @contextmanager
    def open(self, origin: Origin, overwrite: bool) -> Iterator[None]:
        """Lock the folder, and keep its blocks if they have this origin. It is deleted once it holds no work."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)  # the file itself may be private
        try:
            lock = FileLock(self.folder / LOCK).acquire(timeout=0)
        except Timeout:
            raise FileExistsError(f"Another run is writing {self.path}. Wait, or choose another --out.") from None
        try:
            with lock:
                self._resume_or_clear(origin, overwrite)
                yield
        finally:
            if not self.finished_blocks():
                shutil.rmtree(self.folder, ignore_errors=True)

    def _resume_or_clear(self, origin: Origin, overwrite: bool) -> None:
        earlier = self.origin() or {}
        if changed := [name for name in origin if earlier.get(name) != origin[name]]:
            if self.finished_blocks() and not overwrite:
                raise FileExistsError(
                    f"An unfinished run for {self.path} differs in its {' and '.join(changed)}. Put that back to "
                    "resume it, choose another --out, or pass --overwrite to start again."
                )
            self._delete(ORIGIN, "*.part")  # in this order, so that a half-deleted run is never resumed
            write_json(self.folder / ORIGIN, origin)
        self._delete("*.claim", f"{DRAFT_PREFIX}*")

    def _delete(self, *patterns: str) -> None:
        for path in [path for pattern in patterns for path in self.folder.glob(pattern)]:
            path.unlink()

    def _read(self, name: str) -> Any:
        return read_json(str(self.folder), name) if self.folder.is_dir() else None

    def origin(self) -> Origin | None:
        return self._read(ORIGIN)

    def finished_blocks(self) -> set[int]:
        return {int(path.stem) for path in self.folder.glob("[0-9]*.part")}

    def claim(self, index: int) -> bool:
        """Whether this process is the first to ask for the block."""
        try:
            (self.folder / f"{index}.claim").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def save(self, index: int, block: Table, start: int, counts: dict[str, int]) -> None:
        """`start` is the index of the block's first row in the input. `counts` are kept with it, to be added up."""
        with replacing(self.folder / f"{index}.part") as draft, draft.open("wb") as part:
            part.write(json.dumps(counts).encode() + b"\n")
            part.write(self.writer.encode(block, start))

    def _parts(self, blocks: int) -> Iterator[tuple[dict[str, int], BinaryIO]]:
        for index in range(blocks):
            with (self.folder / f"{index}.part").open("rb") as part:
                yield json.loads(part.readline()), part

    def counts(self, blocks: int) -> dict[str, int]:
        totals = Counter[str]()
        for counts, _ in self._parts(blocks):
            totals.update(counts)
        return dict(totals)

    def deliver(self, blocks: int, result: dict[str, Any]) -> None:
        """Join this many blocks into the file. The `result` is recorded in case the run is killed as it cleans up."""
        with replacing(self.path, self.folder) as draft:
            with draft.open("wb") as stream:
                self.writer.join(Reread(lambda: (part for _, part in self._parts(blocks))), stream)
            write_json(self.folder / DELIVERY, {"file": _version(draft), "origin": self.origin(), "result": result})
        self.discard_blocks()

    def delivery(self) -> dict[str, Any] | None:
        """The `origin` and `result` of a run that was killed after it had written the file that is there now."""
        record = self._read(DELIVERY)
        return record if record and self.path.is_file() and record["file"] == _version(self.path) else None

    def discard_blocks(self) -> None:
        self._delete("*.part", "*.claim")


def _version(path: Path) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns]
