"""Marking a checkpoint or a stage of a run as complete, and telling whether its files are still whole."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from ..storage.files import write_json

COMPLETE = "complete.json"  # written last: a record of the work, and the size of each file in the folder
CHECKPOINT_FOLDERS = "checkpoint-*"  # as `Trainer` names them
BEST_EPOCH = "best.pt"


def is_complete(folder: Path) -> bool:
    return (folder / COMPLETE).exists()


def mark_complete(folder: Path, record: dict[str, Any]) -> None:
    """Mark a checkpoint, or a stage, whose own checkpoints are then deleted."""
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    kept = [file for file in files if file.suffix != ".partial" and not Path(file.parts[0]).match(CHECKPOINT_FOLDERS)]
    write_json(
        folder / COMPLETE, record | {"sizes": {file.as_posix(): (folder / file).stat().st_size for file in kept}}
    )
    remove_checkpoints(folder)


def read_record(folder: Path) -> dict[str, Any]:
    record = json.loads((folder / COMPLETE).read_text(encoding="utf-8"))
    record.pop("sizes", None)
    return record


def last_checkpoint(stage: Path) -> Path | None:
    complete = filter(is_complete, stage.glob(CHECKPOINT_FOLDERS))
    return max(complete, key=lambda folder: int(folder.name.split("-")[-1]), default=None)


def remove_checkpoints(stage: Path, keep: Path | None = None) -> None:
    for folder in [folder for folder in stage.glob(CHECKPOINT_FOLDERS) if folder != keep]:
        (folder / COMPLETE).unlink(missing_ok=True)  # first, so that a half-deleted checkpoint is never resumed
        shutil.rmtree(folder)


def damaged_files(run: Path) -> Iterator[Path]:
    """The files of a run's stages that were whole once, and have since been truncated or deleted."""
    for marker in run.rglob(COMPLETE):
        try:
            sizes = json.loads(marker.read_text(encoding="utf-8"))["sizes"]
        except ValueError:
            yield marker
        else:
            files = {marker.parent / name: size for name, size in sizes.items()}
            yield from (path for path, size in files.items() if not path.exists() or path.stat().st_size != size)
    yield from (path for path in run.glob(f"*/{BEST_EPOCH}") if not is_zipfile(path))  # it changes between checkpoints
