"""What `finetune`, `convert` and `pretrain` keep, and what they refuse, after something goes wrong."""

import errno
import json
import os
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer

import transposer_cli as cli
from transposer_hf import convert, finetune, pretrain
from transposer_hf.engine import trainer
from transposer_hf.engine.arguments import training_arguments
from transposer_hf.engine.runs import Run

COMMANDS = ["finetune", "convert", "pretrain"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, make_table, bert_folder, transposer_folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trainer, "SAVE_SECONDS", 0)
    shutil.copytree(bert_folder, "bert")
    shutil.copytree(bert_folder, "other")
    shutil.copytree(transposer_folder, "shape")
    Path("data").mkdir()
    make_table().to_csv("data/train.csv")


def run(command, out="out", **options):
    if command == "finetune":
        return finetune("data", out, **{"model": "bert", "baseline": "other", "epochs": 1} | options)
    if command == "convert":
        return convert("bert", "data", out, batch_size=4, args=training_arguments(out, max_steps=4), **options)
    return pretrain("data", out, config="shape", tokenizer="bert", baseline="bert", length=16, tokens=1024, **options)


def interrupt(monkeypatch, command, **options):
    """Stop the command after its third step, when it has a checkpoint of the second."""
    step = trainer.Clock.on_step_end

    def stopping(self, args, state, *rest, **others):
        if state.global_step == 3:
            raise KeyboardInterrupt
        step(self, args, state, *rest, **others)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Clock, "on_step_end", stopping)
        run(command, **options)


def forbid_training(monkeypatch, *stages):
    train = trainer.ResumableTrainer.train

    def checked(self):
        assert self.folder.name not in stages, "trained again"
        return train(self)

    monkeypatch.setattr(trainer.ResumableTrainer, "train", checked)


def weights(folder):
    return load_file(Path(folder, "model.safetensors"))


def change_weights(folder):
    save_file({name: x + 0.01 for name, x in weights(folder).items()}, Path(folder, "model.safetensors"))


def change_tokenizer(folder):
    AutoTokenizer.from_pretrained(folder, do_lower_case=False).save_pretrained(folder)


def change_text(path):
    Path(path).write_text(Path(path).read_text().replace("paris", "ada", 1))


@pytest.mark.parametrize(
    ("command", "change", "path"),
    [
        ("finetune", change_weights, "bert"),
        ("finetune", change_weights, "other"),
        ("convert", change_weights, "bert"),
        ("pretrain", change_text, "data/train.csv"),
        *((command, change_tokenizer, "bert") for command in COMMANDS),
    ],
)
def test_a_run_does_not_resume_after_its_inputs_changed(monkeypatch, command, change, path):
    interrupt(monkeypatch, command)
    change(path)
    with pytest.raises(FileExistsError, match="has since changed"):
        run(command)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("finetune", "optimizer.pt"),
        ("finetune", "complete.json"),
        ("convert", "student.safetensors"),
        ("pretrain", "ids"),
    ],
)
def test_overwrite_clears_a_truncated_file(monkeypatch, command, name):
    interrupt(monkeypatch, command)
    (path,) = Path("out").rglob(name)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(OSError, match=f"{name} is damaged.*--overwrite"):
        run(command)
    assert run(command, overwrite=True) == json.loads(Path("out/results.json").read_text())


@pytest.mark.parametrize(
    ("command", "module", "comparison"),
    [
        ("finetune", "engine.tfidf", "fit_tfidf"),
        ("finetune", "workflows.finetune", "fit"),
        ("convert", "workflows.convert", "agreement"),
        ("pretrain", "workflows.pretrain", "train_stage"),
    ],
)
def test_a_failed_comparison_loses_no_model_and_the_same_command_finishes(monkeypatch, command, module, comparison):
    module = import_module(f"transposer_hf.{module}")
    function = getattr(module, comparison)

    def failing_once_delivered(*args, **options):
        if Path("out/model.safetensors").exists():
            raise MemoryError
        return function(*args, **options)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(module, comparison, failing_once_delivered)
        run(command)
    assert AutoModel.from_pretrained("out") and AutoTokenizer.from_pretrained("out")
    delivered = {name: x.clone() for name, x in weights("out").items()}

    forbid_training(monkeypatch, "model", "fit", "distil")
    results = run(command)
    assert "agreement" in results or "baseline" in results["models"]
    torch.testing.assert_close(weights("out"), delivered, atol=0, rtol=0)
    assert [path.name for path in Path("out").glob(".*")] == [".written.json"]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_model_replaced_in_place_is_finished_by_the_same_command(monkeypatch, command):
    replace = Path.replace

    def stop_at_the_weights(path, target):
        if path.name == "model.safetensors":
            raise KeyboardInterrupt
        return replace(path, target)

    before = Path("bert/model.safetensors").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stop_at_the_weights)
        run(command, "bert", overwrite=True)
    assert Path("bert/model.safetensors").read_bytes() == before

    forbid_training(monkeypatch, "model", "baseline", "fit", "distil")
    assert run(command, "bert", overwrite=True) == json.loads(Path("bert/results.json").read_text())
    assert Path("bert/model.safetensors").read_bytes() != before
    assert [path.name for path in Path("bert").glob(".*")] == [".written.json"]


@pytest.mark.parametrize("command", COMMANDS)
def test_the_data_folder_and_a_folder_in_use_are_refused(command):
    with pytest.raises(ValueError, match="apart from the data"):
        run(command, "data", overwrite=True)
    assert [path.name for path in Path("data").iterdir()] == ["train.csv"]
    with Run("out", "another").finish(), pytest.raises(FileExistsError, match="Another run is using"):
        run(command, overwrite=True)


def test_a_folder_in_use_stops_several_processes_too(capfd, in_two_processes):
    with Run("out", "another").finish(), pytest.raises(subprocess.CalledProcessError):
        in_two_processes("finetune", "data", "--out", "out", "--model", "bert", "--overwrite")
    assert "transposer: Another run is using out" in capfd.readouterr().err


@pytest.mark.parametrize(
    "command",
    [
        "finetune data --model bert --epochs 1",
        "pretrain data --config shape --tokenizer bert --length 16 --tokens 1024",
    ],
)
def test_a_disk_that_fills_during_a_checkpoint_keeps_the_one_before(monkeypatch, capsys, command):
    save, command = torch.save, [*command.split(), "--out"]

    def filling(content, path, **options):
        if "checkpoint-3" in str(path):
            Path(path).write_bytes(b"PK")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(content, path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", filling)
        assert cli.main([*command, "out"]) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("transposer: The disk is full")
    assert cli.main([*command, "out"]) == 0
    assert "Resuming" in capsys.readouterr().err
    assert cli.main([*command, "whole"]) == 0
    torch.testing.assert_close(weights("out"), weights("whole"), atol=0, rtol=0)
