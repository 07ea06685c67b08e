from pathlib import Path

import pytest

from transposer_hf.engine.runs import COMPLETE, Run


def complete(out, files, **options):
    with Run(out, {"files": files}, **options).finish() as folder:
        for name in files:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text("new")


def listing(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()} - {".written.json"}


def test_overwriting_is_asked_for_and_deletes_only_what_a_run_wrote(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    complete(tmp_path, ["config.json", "pooling/config.json"])
    with pytest.raises(FileExistsError, match="--overwrite"):
        complete(tmp_path, ["config.json", "pooling/config.json"])
    complete(tmp_path, ["config.json"], overwrite=True)
    assert listing(tmp_path) == {"config.json", "notes.txt"}


def test_a_finished_model_stays_until_its_replacement_is_ready(tmp_path):
    (tmp_path / "config.json").write_text("old")
    with pytest.raises(OSError, match="full"), Run(tmp_path, {}, overwrite=True).finish():
        raise OSError("The disk is full")
    assert (tmp_path / "config.json").read_text() == "old"


def test_only_the_same_command_resumes(tmp_path):
    marker = Run(tmp_path, {"seed": 1}).stage("model") / "checkpoint-3" / COMPLETE
    marker.parent.mkdir(parents=True)
    marker.touch()
    assert Run(tmp_path, {"seed": 1}, overwrite=True).stage("model") == marker.parents[1]
    with pytest.raises(FileExistsError, match="unfinished run of another command"):
        Run(tmp_path, {"seed": 2})
    assert marker.exists()
    Run(tmp_path, {"seed": 2}, overwrite=True)
    assert not marker.exists()


def test_a_users_file_of_the_same_name_is_not_replaced(tmp_path):
    (tmp_path / "vocab.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"vocab\.txt"):
        complete(tmp_path, ["config.json", "vocab.txt"])
    assert (tmp_path / "vocab.txt").read_text() == "mine"
    assert not (tmp_path / "config.json").exists()


def test_a_run_stopped_while_it_moves_its_files_resumes(tmp_path, monkeypatch):
    replace = Path.replace

    def stop_at_the_weights(path, target):
        if path.name == "model.safetensors":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stop_at_the_weights)
        complete(tmp_path, ["config.json", "model.safetensors"])
    complete(tmp_path, ["config.json", "model.safetensors"])
    assert listing(tmp_path) == {"config.json", "model.safetensors"}
