"""What every training command shares: its output folder, its progress, and resuming."""

import hashlib
import json
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from accelerate import PartialState

from ..storage.files import WRITTEN, write_json
from .scope import announce

UNFINISHED = ".unfinished"  # inside the output folder: all that a run writes before its end
MOVING = "moving"  # marks a run that has begun to move its files into the output folder
COMPLETE = "complete.json"  # written last into a checkpoint, or into a stage that has ended
MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "results.json", "README.md")


def check_positive(**numbers: float | None) -> None:
    for name, number in numbers.items():
        if number is not None and not 0 < number < math.inf:
            raise ValueError(f"--{name.replace('_', '-')} is {number}, and must be above 0.")


class Run:
    """An output folder while a command trains into it.

    `command` holds, as JSON, all that decides the weights: only an equal command resumes an unfinished run.
    """

    def __init__(self, out: str | Path, command: object, *, overwrite: bool = False) -> None:
        self.out = Path(out).expanduser()
        self.processes = PartialState()
        self.is_main = self.processes.is_main_process
        digest = hashlib.sha256(json.dumps(command, sort_keys=True, default=str).encode()).hexdigest()
        self.work = self.out / UNFINISHED / digest[:16]

        resumes, self.overwrite = self.work.exists(), overwrite
        if not overwrite and not (self.work / MOVING).exists():
            if found := [name for name in MODEL_FILES if (self.out / name).exists()]:
                raise FileExistsError(f"{out} already holds {found[0]}. Choose another --out, or pass --overwrite.")
            if not resumes and any(self.work.parent.rglob(COMPLETE)):
                raise FileExistsError(
                    f"{out} holds an unfinished run of another command. Repeat that command to resume it, "
                    "choose another --out, or pass --overwrite."
                )
        self.processes.wait_for_everyone()
        if self.is_main and not resumes:
            shutil.rmtree(self.work.parent, ignore_errors=True)
            self.work.mkdir(parents=True)
        self.processes.wait_for_everyone()
        if not self.work.exists():
            raise FileNotFoundError(f"Not every process sees {out}. Choose an --out that all machines share.")
        if resumes and any(self.work.rglob(COMPLETE)):
            announce(f"Resuming the unfinished run in {out}.")

    def stage(self, name: str) -> Path:
        """The `output_dir` for one `Trainer` of this run."""
        return self.work / name

    @contextmanager
    def finish(self) -> Iterator[Path]:
        """Yield an empty folder to fill, then move its files into `out` and drop the checkpoints. Main process only."""
        folder, written = self.work / "finished", self.out / WRITTEN
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        yield folder

        stale = set(json.loads(written.read_text())) if written.exists() else set()
        names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
        if not self.overwrite and (taken := [n for n in names if n not in stale and (self.out / n).exists()]):
            raise FileExistsError(f"{self.out} already holds {taken[0]}. Move it, or pass --overwrite, and run again.")
        (self.work / MOVING).touch()
        for path in list(self.out.rglob("*")):
            if path.relative_to(self.out).as_posix() in stale:
                path.unlink()
        write_json(written, names)
        for name in names:
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).replace(self.out / name)
        (self.work / MOVING).unlink()
        shutil.rmtree(self.work.parent)
