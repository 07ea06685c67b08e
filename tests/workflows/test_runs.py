"""The output folder on its own: overwriting, locking, and a stop at any point."""

import json
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from transposer_hf.engine.checkpoints import mark_complete
from transposer_hf.engine.runs import LOCK, Run


def complete(out, files, content="new", **options):
    with Run(out, {"files": files}, **options).finish() as folder:
        for name in files:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(content)


def interrupted(out, command, *inputs, **options):
    """Returns the weights in the checkpoint that the run leaves behind."""
    with Run(out, command, **options) as run:
        run.start(*inputs)
        weights = run.stage("model") / "checkpoint-3" / "model.safetensors"
        weights.parent.mkdir(parents=True)
        weights.write_text("weights")
        mark_complete(weights.parent, {})
    return weights


def start(out, command, *inputs, **options):
    with Run(out, command, **options) as run:
        run.start(*inputs)


def listing(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()} - {".written.json"}


def test_overwriting_is_asked_for_and_deletes_only_what_a_run_wrote(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    complete(tmp_path, ["config.json", "pooling/config.json"])
    with pytest.raises(FileExistsError, match="--overwrite"):
        complete(tmp_path, ["config.json", "pooling/config.json"])
    complete(tmp_path, ["config.json"], overwrite=True)
    assert listing(tmp_path) == {"config.json", "notes.txt"}


def test_nothing_outside_the_folder_is_deleted(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    complete(tmp_path / "out", ["config.json"])
    (tmp_path / "out" / ".written.json").write_text(json.dumps(["../notes.txt", str(tmp_path / "notes.txt")]))
    complete(tmp_path / "out", ["config.json"], overwrite=True)
    assert (tmp_path / "notes.txt").exists()


def test_a_finished_model_stays_until_its_replacement_is_ready(tmp_path):
    (tmp_path / "config.json").write_text("old")
    with pytest.raises(OSError, match="full"), Run(tmp_path, {}, overwrite=True).finish():
        raise OSError("The disk is full")
    assert (tmp_path / "config.json").read_text() == "old"
    assert not (tmp_path / LOCK).exists()


@pytest.mark.parametrize(("other", "message"), [((2, "a"), "of another command"), ((1, "b"), "has since changed")])
def test_only_the_same_command_on_the_same_inputs_resumes(tmp_path, other, message):
    weights = interrupted(tmp_path, 1, "a")
    start(tmp_path, 1, "a", overwrite=True)
    with pytest.raises(FileExistsError, match=message):
        start(tmp_path, *other)
    assert weights.exists()
    start(tmp_path, *other, overwrite=True)
    assert not weights.exists()


def test_a_users_file_of_the_same_name_is_not_replaced(tmp_path):
    (tmp_path / "vocab.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"vocab\.txt"):
        complete(tmp_path, ["config.json", "vocab.txt"])
    assert (tmp_path / "vocab.txt").read_text() == "mine"
    assert not (tmp_path / "config.json").exists()


@pytest.mark.parametrize(
    ("data", "out"),
    [("d", "d"), ("d", "d/model"), (".", "model"), ("d/../e", "e"), ("d/results.json", "d"), ("d/vocab.txt", "d")],
)
def test_the_data_is_neither_replaced_nor_added_to(tmp_path, monkeypatch, data, out):
    monkeypatch.chdir(tmp_path)
    Path("d").mkdir()
    Path("d/vocab.txt").write_text("mine")
    with pytest.raises(ValueError, match="apart from the data"):
        complete(Path(out), ["config.json", "vocab.txt"], overwrite=True, data=[data])
    assert Path("d/vocab.txt").read_text() == "mine" and not Path(out, "config.json").exists()


def test_the_data_may_lie_beside_the_model(tmp_path):
    complete(tmp_path, ["config.json"], data=[tmp_path / "reviews.csv", tmp_path / "texts"])
    assert listing(tmp_path) == {"config.json"}


def test_a_second_run_is_refused_and_touches_nothing(tmp_path):
    with Run(tmp_path, "first").finish() as folder:
        (folder / "config.json").write_text("first")
        for command in ("first", "second"):
            with pytest.raises(FileExistsError, match="Another run is using"):
                Run(tmp_path, command, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".written.json", "config.json"]


def test_a_killed_process_leaves_no_stale_lock(tmp_path):
    script = "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / LOCK], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(FileExistsError, match="Another run is using"):
            complete(tmp_path, ["config.json"])
        other.kill()
    complete(tmp_path, ["config.json"])
    assert listing(tmp_path) == {"config.json"}


def test_a_stop_at_any_file_operation_leaves_weights_and_the_next_run_makes_the_folder_whole(tmp_path, monkeypatch):
    old, new = ["config.json", "model.safetensors", "old.txt"], ["config.json", "model.safetensors", "pool/config.json"]
    outcomes = set()

    def stopping(operation):
        def call(*args, **kwargs):
            if next(calls) >= stop_at:  # every later one fails too, as a killed process cleans nothing up
                raise KeyboardInterrupt
            return operation(*args, **kwargs)

        return call

    for stop_at in count():
        out, calls = tmp_path / str(stop_at), count()
        complete(out, old, "old")
        run = Run(out, {"files": new}, overwrite=True)
        run.start()
        with monkeypatch.context() as patch:
            for owner, name in [(os, "replace"), (os, "unlink"), (os, "rmdir"), (os, "mkdir"), (Path, "open")]:
                patch.setattr(owner, name, stopping(getattr(owner, name)))
            try:
                with run.finish() as folder:
                    (folder / "pool").mkdir()
                    for name in new:
                        (folder / name).write_text("new")
                break
            except KeyboardInterrupt:
                run.lock.release(force=True)
        assert (out / "model.safetensors").read_text() in ("old", "new")

        with Run(out, {"files": new}, overwrite=True) as again:
            found = {name: (out / name).read_text() for name in listing(out) if not name.startswith(".")}
        assert found in (dict.fromkeys(old, "old"), dict.fromkeys(new, "new"))
        outcomes.add((found["config.json"], again.already_finished))
    assert outcomes == {("old", False), ("new", True), ("new", False)}  # the last when only the lock was left
