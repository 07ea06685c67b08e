"""A caller's own `TrainingArguments`, and what a command leaves behind in the caller's process."""

import ast
import inspect
import logging
import os
import pickle
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState, PartialState
from transformers import AutoModel, AutoModelForSequenceClassification, Trainer, TrainingArguments

from transposer_hf import convert, finetune, pretrain
from transposer_hf.engine import arguments, trainer


@pytest.fixture(params=["finetune", "convert", "pretrain"])
def command(request, tmp_path, make_table, bert_folder, transposer_folder):
    table, out = make_table(), tmp_path / "out"
    tiny = {"config": transposer_folder, "tokenizer": transposer_folder, "length": 16, "tokens": 500}
    return {
        "finetune": lambda **options: finetune(table, out, model=bert_folder, epochs=0.3, **options),
        "convert": lambda **options: convert(bert_folder, table, out, minutes=0.001, **options),
        "pretrain": lambda **options: pretrain(table, out, **tiny, **options),
    }[request.param]


@pytest.mark.parametrize("option", [{"push_to_hub": True}, {"label_smoothing_factor": 0.1}])
def test_what_would_publish_or_be_ignored_is_refused(tmp_path, command, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        command(args=TrainingArguments(tmp_path, **option))


@pytest.mark.parametrize("name", ["fsdp", "deepspeed", "parallelism_config"])
def test_sharding_is_refused_in_args_and_from_the_launcher(tmp_path, monkeypatch, command, name):
    args = TrainingArguments(tmp_path)
    setattr(args, name, {"zero_optimization": {"stage": 3}})  # the constructor would import the libraries
    with pytest.raises(ValueError, match=f"`{name}` in `args`"):
        command(args=args)
    monkeypatch.setenv(f"ACCELERATE_USE_{name.upper()}", "true")
    with pytest.raises(ValueError, match=f"The launcher set ACCELERATE_USE_{name.upper()}"):
        command()
    assert not (tmp_path / "out").exists()


def test_all_that_a_spawned_worker_receives_can_be_pickled(monkeypatch, command):
    compared = []

    def checked_loader(self):
        loader = Trainer.get_train_dataloader(self)
        dataset, collate, _ = pickle.loads(pickle.dumps((loader.dataset, loader.collate_fn, loader.worker_init_fn)))
        torch.testing.assert_close(collate([dataset[3]]), loader.collate_fn([loader.dataset[3]]))
        compared.append(dataset)
        return loader

    monkeypatch.setattr(trainer.ResumableTrainer, "get_train_dataloader", checked_loader)
    command()
    assert compared


def test_a_spawned_worker_gives_the_same_model(tmp_path, make_table, bert_folder):
    for workers, context in ((0, None), (1, "spawn")):
        options = {"dataloader_num_workers": workers, "dataloader_multiprocessing_context": context}
        args = TrainingArguments(tmp_path, max_steps=3, use_cpu=True, **options)
        finetune(make_table(), tmp_path / str(workers), model=bert_folder, args=args)
    assert len({(tmp_path / out / "model.safetensors").read_bytes() for out in "01"}) == 1


def process_state():
    return {
        "accelerate": [dict(kind._shared_state) for kind in (PartialState, AcceleratorState, GradientState)],
        "random": [random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()],
        "flags": [torch.get_deterministic_debug_mode(), torch.backends.cudnn.deterministic, torch.get_num_threads()],
        "environment": dict(os.environ),
        "logging": [logging.getLogger(name).level for name in ("transformers", "datasets", "huggingface_hub")],
    }


@pytest.mark.parametrize("fails", [False, True])
def test_a_command_restores_what_it_changes_in_the_process(tmp_path, monkeypatch, command, fails):
    monkeypatch.setenv("TRANSFORMERS_VERBOSITY", "warning")
    args = TrainingArguments(tmp_path, full_determinism=True, log_level="critical", use_cpu=True)
    own = Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=3)
    random.random(), np.random.random(), torch.rand(1)
    before = process_state()
    if fails:
        monkeypatch.setattr(trainer.Clock, "on_step_end", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            command(args=args)
    else:
        command(args=args)
    assert process_state() == before
    assert (own.mixed_precision, own.gradient_accumulation_steps) == ("bf16", 3)


def private_names(path):
    """The private attributes that a file uses, and the private methods that its classes define."""
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    members = [member for node in nodes if isinstance(node, ast.ClassDef) for member in node.body]
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {member.name for member in members if isinstance(member, ast.FunctionDef)}
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


def test_private_names_are_in_one_file_and_still_exist(tmp_path):
    package = Path(trainer.__file__).parents[1]
    files = [path for part in ("engine", "pretraining", "workflows") for path in (package / part).glob("*.py")]
    found = {path.name: names for path in files if (names := private_names(path))}
    assert found == {"trainer.py": {"_get_train_sampler", "_n_gpu", "_shared_state"}}

    assert "self._get_train_sampler" in inspect.getsource(Trainer.get_train_dataloader)
    for name in ("_get_train_sampler", "save_model"):
        ours, theirs = (inspect.signature(getattr(kind, name)) for kind in (trainer.ResumableTrainer, Trainer))
        assert list(ours.parameters) == list(theirs.parameters)
    args = TrainingArguments(tmp_path)
    args._n_gpu = 4
    assert args.n_gpu == 4
    trainer.use_one_gpu(args)
    assert args.n_gpu == 1
    Accelerator()
    assert all(vars(kind()) is kind._shared_state for kind in (PartialState, AcceleratorState, GradientState))


def test_evaluation_and_saving_are_the_commands_own(tmp_path, command):
    options = {"eval_strategy": "steps", "save_steps": 1, "eval_steps": 1, "eval_on_start": True, "use_cpu": True}
    command(args=TrainingArguments(tmp_path / "unused", load_best_model_at_end=True, **options))
    assert (tmp_path / "out" / "model.safetensors").exists() and not (tmp_path / "unused").exists()


def test_a_command_keeps_the_libraries_quiet_only_while_it_runs(monkeypatch, capsys, caplog, command, bert_folder):
    monkeypatch.delenv("TRANSFORMERS_VERBOSITY", raising=False)
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    capsys.readouterr()
    command()
    assert not re.search("Loading weights|Writing model", capsys.readouterr().err) and not caplog.records
    AutoModelForSequenceClassification.from_pretrained(bert_folder)
    assert "Loading weights" in capsys.readouterr().err and "classifier.weight" in caplog.text


def test_a_command_in_bfloat16_leaves_the_callers_precision(tmp_path, monkeypatch, command, bert_folder):
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION")
    monkeypatch.setattr(arguments, "has_bf16", lambda: True)
    own = TrainingArguments(tmp_path / "own")
    assert command()["device"].endswith("bfloat16")
    assert Trainer(AutoModel.from_pretrained(bert_folder), own).accelerator.mixed_precision == "no"
    assert torch.backends.cuda.cudnn_sdp_enabled()


MANY_SHAPES = """
import torch
from transposer_hf.engine.scope import command_scope

with command_scope():
    for length in [*range(1, 200), 1]:
        torch.ones(length).to_mkldnn().relu()
"""


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_a_command_does_not_keep_the_kernels_of_every_shape():
    """oneDNN reads its cache's size once in a process, and reports each kernel that it has to make."""
    env = os.environ | {"ONEDNN_VERBOSE": "profile_create"}
    log = subprocess.check_output([sys.executable, "-c", MANY_SHAPES], env=env, text=True)
    assert sum("cache_miss" in line and "relu" in line for line in log.splitlines()) == 200
