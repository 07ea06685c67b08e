"""A command's output folder: locking it, resuming in it, and moving the finished files into it."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list
from filelock import FileLock, Timeout
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..storage.files import WRITTEN, write_json
from .checkpoints import COMPLETE, damaged_files
from .scope import announce

# In the output folder, until the run ends:
LOCK = ".run.lock"
UNFINISHED = ".unfinished"  # the checkpoints, in a folder named after the command's fingerprint
MOVING = ".moving.json"  # says that every new file is staged, so that any later run can complete the move
# In the command's folder:
INPUTS = "inputs.txt"  # the fingerprint of what the run started from
DELIVERED = "delivered"  # says that the model in the output folder is this run's

RESULTS = "results.json"
MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", RESULTS, "README.md")


def fingerprint(*parts: object) -> str:
    """A hash of models and tokenizers by their contents, and of anything else by its JSON."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, PreTrainedModel):
            for weight in part.state_dict().values():
                digest.update(weight.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
            part = part.config.to_dict() | {"_name_or_path": None}
        elif isinstance(part, PreTrainedTokenizerBase):
            part = [part.backend_tokenizer.to_str(), part.special_tokens_map, part.model_max_length]
        digest.update(json.dumps(part, sort_keys=True, default=str).encode())
    return digest.hexdigest()[:16]


def local_paths(sources: Iterable[object]) -> list[Path]:
    """A Hub id counts too, since it is read as a folder once one of that name exists."""
    return [Path(source).expanduser().resolve() for source in sources if isinstance(source, str | Path)]


class Run:
    """An output folder while a command works in it. Leaving the `with` block, or `finish`, releases its lock.

    Create it before loading any model: it first completes the move of a run that was stopped while it finished.

    Args:
        command: The options that decide the result, as JSON. Only an equal command resumes an unfinished run.
        data: The data that the command reads, which it must neither replace nor add to.
        models: The models and configs that it reads, which `overwrite` may replace at the very end.
    """

    def __init__(
        self,
        out: str | Path,
        command: object,
        *,
        overwrite: bool = False,
        data: Iterable[object] = (),
        models: Iterable[object] = (),
    ) -> None:
        self.out, self.overwrite = Path(out).expanduser(), overwrite
        self.data, self.models = local_paths(data), local_paths(models)
        self.work, self.staged = self.out / UNFINISHED / fingerprint(command), self.out / UNFINISHED / "staged"
        self.processes = PartialState()
        self.is_main = self.processes.is_main_process
        self.lock = FileLock(self.out / LOCK, timeout=0)
        self.started = False
        self.protect_data(MODEL_FILES)
        try:
            # A new folder is made only in `start`, so that a mistyped option leaves nothing behind.
            self.already_finished = self.on_main(lambda: self.out.exists() and self.claim())
        except BaseException:
            self.unlock()
            raise
        self.overwrite |= self.already_finished

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.unlock()

    def on_main[T](self, function: Callable[[], T]) -> T:
        """Call it in the main process while the others wait. All of them get its result, or an error."""
        try:
            result = function() if self.is_main else None
        except Exception as error:
            broadcast_object_list([None, str(error)])
            raise
        shared, failure = broadcast_object_list([result, None])
        if failure is not None:
            raise OSError(failure)
        return shared

    def start(self, *inputs: object) -> None:
        """Resume the unfinished run if it began from the same `inputs`, such as loaded models. Otherwise begin anew."""
        self.on_main(lambda: self.resume_or_clear(fingerprint(*inputs)))
        if not self.work.exists():
            raise FileNotFoundError(f"Not every process sees {self.out}. Choose an --out that all machines share.")
        self.started = True

    def stage(self, name: str) -> Path:
        """The `output_dir` for one `Trainer` of this run."""
        return self.work / name

    def deliver_early(self, save: Callable[[Path], object]) -> None:
        """Put the trained model in `out` before it is compared with anything, and leave the run resumable.

        If that would replace a model which resuming has to read, the trained one waits among the checkpoints.
        """
        out = self.out.resolve()
        if any(path == out or (path.parent == out and path.is_file()) for path in self.models):
            return

        def deliver() -> None:
            with self.staging(finished=False) as folder:
                save(folder)
            announce(f"The trained model is saved in {self.out}.")

        self.on_main(deliver)

    @contextmanager
    def finish(self) -> Iterator[Path]:
        """Yield an empty folder to fill, then move its files into `out` and drop the checkpoints. Main process only."""
        with self:
            if not self.started:
                self.start()
            with self.staging(finished=True) as folder:
                yield folder

    def results(self) -> dict[str, Any]:
        return json.loads((self.out / RESULTS).read_text(encoding="utf-8"))

    def claim(self) -> bool:
        """Lock the folder and check that it may be used. Returns whether this command had only files left to move."""
        self.out.mkdir(parents=True, exist_ok=True)
        try:
            self.lock.acquire()
        except Timeout:
            raise FileExistsError(f"Another run is using {self.out}. Wait for it, or choose another --out.") from None
        if (self.out / MOVING).exists() and self.move() == self.work.name:
            announce(f"This command had finished its work when it was stopped. Its files are now in {self.out}.")
            return True
        self.protect_data(self.written())
        if not self.overwrite and not (self.work / DELIVERED).exists():
            if not self.work.exists():
                self.protect_checkpoints("of another command. Repeat that command")
            if found := [name for name in MODEL_FILES if (self.out / name).exists()]:
                raise FileExistsError(
                    f"{self.out} already holds {found[0]}. Choose another --out, or pass --overwrite."
                )
        return False

    def unlock(self) -> None:
        if self.lock.is_locked:
            # Deleting before releasing is safe, as filelock rejects a lock on a deleted file. Windows refuses the
            # deletion, and there filelock deletes the file itself.
            with suppress(OSError):
                (self.out / LOCK).unlink()
            self.lock.release(force=True)

    def resume_or_clear(self, inputs: str) -> None:
        if not self.lock.is_locked:
            self.claim()
        if (self.work / INPUTS).exists() and (self.work / INPUTS).read_text() == inputs:
            damaged = next(damaged_files(self.work), None)
            if damaged is None:
                if any(self.work.rglob(COMPLETE)):
                    announce(f"Resuming the unfinished run in {self.out}.")
                return
            if not self.overwrite:
                raise OSError(f"{damaged} is damaged, so the run cannot resume. Pass --overwrite to start again.")
        if not self.overwrite:
            self.protect_checkpoints("whose model, tokenizer or data has since changed. Put that back")
        for path in list(self.work.parent.glob(f"*/{INPUTS}")):  # first, so that a half-deleted run is never resumed
            path.unlink()
        shutil.rmtree(self.work.parent, ignore_errors=True)
        self.work.mkdir(parents=True)
        (self.work / INPUTS).write_text(inputs)

    def protect_checkpoints(self, difference: str) -> None:
        if any(self.work.parent.rglob(COMPLETE)):
            raise FileExistsError(
                f"{self.out} holds an unfinished run {difference} to resume it, choose another --out, "
                "or pass --overwrite to start again."
            )

    def protect_data(self, names: Iterable[str]) -> None:
        for path in local_paths(self.out / name for name in names):
            if source := next(filter(path.is_relative_to, self.data), None):
                raise ValueError(
                    f"With --out {self.out}, the model's {path.name} would replace the data in {source} or be read as "
                    "part of it. Choose an --out apart from the data."
                )

    def written(self) -> list[str]:
        """The files that the last run put in `out`."""
        path = self.out / WRITTEN
        return json.loads(path.read_text(encoding="utf-8")) if path.exists() else []

    @contextmanager
    def staging(self, *, finished: bool) -> Iterator[Path]:
        shutil.rmtree(self.staged, ignore_errors=True)
        self.staged.mkdir()
        yield self.staged

        names, earlier = self.staged_files(), set(self.written())
        self.protect_data(names)
        if not self.overwrite and (taken := [n for n in names if n not in earlier and (self.out / n).exists()]):
            raise FileExistsError(f"{self.out} already holds {taken[0]}. Move it, or pass --overwrite, and run again.")
        write_json(self.staged / WRITTEN, names)
        (self.work / DELIVERED).touch()
        plan = {"stale": sorted(earlier.difference(names)), "finishes": self.work.name if finished else None}
        write_json(self.out / MOVING, plan)
        self.move()

    def staged_files(self) -> list[str]:
        return sorted(path.relative_to(self.staged).as_posix() for path in self.staged.rglob("*") if path.is_file())

    def move(self) -> str | None:
        """Replace each file in one step, so that none is ever missing. This can be stopped and repeated at any point.

        Returns the fingerprint of the command that the move finishes, if it finishes one.
        """
        plan = json.loads((self.out / MOVING).read_text(encoding="utf-8"))
        for name in self.staged_files():
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            (self.staged / name).replace(self.out / name)
        for path in (self.out / name for name in plan["stale"]):
            if path.is_file() and path.parent.resolve().is_relative_to(self.out.resolve()):
                path.unlink()
        if plan["finishes"]:
            shutil.rmtree(self.work.parent, ignore_errors=True)
        (self.out / MOVING).unlink()
        return plan["finishes"]
