"""A caller's own `TrainingArguments`, and what a command leaves behind in the caller's process."""

import logging
import re

import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, Trainer, TrainingArguments

from transposer_hf import convert, finetune, pretrain
from transposer_hf.engine import arguments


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
