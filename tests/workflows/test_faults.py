"""Texts past the limits, another language, a killed process and a full disk."""

import errno
import os
import subprocess
import sys
import time

import pytest
import torch
from datasets import Dataset
from safetensors.torch import load_file

import transposer_cli as cli
from transposer_hf.engine.checkpoints import COMPLETE
from transposer_hf.runtime import limits
from transposer_hf.storage.loading import load_tokenizer
from transposer_hf.workflows import finetune as workflow
from transposer_hf.workflows.finetune import finetune
from transposer_hf.workflows.predict import predict


def test_a_text_past_the_limit_is_refused_by_its_row(tmp_path, monkeypatch, make_table, transposer_folder):
    monkeypatch.setattr(workflow, "fit", lambda *_, **__: pytest.fail("trained"))
    table = make_table().map(lambda row, at: {"text": "w1 " * 100_001 if at == 6 else row["text"]}, with_indices=True)
    others = {"validation": make_table("pairs").rename_column("hypothesis", "text").map(lambda _: {"text": "w2"})}
    with pytest.raises(ValueError, match="Row 7 of the train data has more than 100,000 tokens"):
        finetune({"train": table, "test": others["validation"].map(lambda _: {"text": "w3"}), **others}, tmp_path)

    monkeypatch.setattr(limits, "MOST_TO_PREDICT", 50)
    with pytest.raises(ValueError, match="Row 3 of dataset has more than 50 tokens"):
        predict(transposer_folder, Dataset.from_dict({"text": ["w1 " * 48, "", "w1 " * 49]}), tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "fits"),
    [
        ("My card hasn't arrived yet, and I ordered it on 12/03/2024. Could you check where it is?", True),
        ("Tumour necrosis factor levels were measured in 120 patients with rheumatoid arthritis over a year.", True),
        ("Meine Karte ist noch nicht angekommen, obwohl ich sie vor zwei Wochen bestellt habe.", False),
        ("Mi tarjeta todavía no ha llegado, aunque la pedí hace dos semanas. ¿Pueden comprobarlo?", False),
        ("Ma carte n'est toujours pas arrivée, alors que je l'ai commandée il y a deux semaines.", False),
        ("我的银行卡还没有寄到。请帮我查一下。", False),
        ("บัตรของฉันยังมาไม่ถึง", False),
    ],
)
def test_another_language_is_told_from_english(text, fits):
    assert (limits.vocabulary_advice(load_tokenizer("mini"), [text]) is None) == fits


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, make_table, transposer_folder):
    make_table().to_csv(tmp_path / "moods.csv")
    options = {"model": str(transposer_folder), "epochs": 6}
    script = (
        "import transposer_hf; from transposer_hf.engine import trainer; trainer.SAVE_SECONDS = 0; "
        f"transposer_hf.finetune('moods.csv', 'killed', **{options!r})"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(tmp_path.glob("killed/.unfinished/*/model/checkpoint-[5-9]")):
            time.sleep(0.002)
        process.kill()  # most likely while it saves
    assert not (tmp_path / "killed" / "config.json").exists()
    assert list(tmp_path.glob(f"killed/.unfinished/*/model/checkpoint-*/{COMPLETE}"))

    for out in ("killed", "whole"):
        finetune(tmp_path / "moods.csv", tmp_path / out, **options)
    resumed, whole = (load_file(tmp_path / out / "model.safetensors") for out in ("killed", "whole"))
    torch.testing.assert_close(resumed, whole, atol=1e-6, rtol=0)


def test_a_full_disk_is_one_line_and_loses_no_training(tmp_path, monkeypatch, capsys, make_table, transposer_folder):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.chdir(tmp_path)
    make_table().to_csv("moods.csv")
    command = ["finetune", "moods.csv", "--out", "model", "--epochs", "1", "--model", str(transposer_folder)]
    with monkeypatch.context() as patch:
        patch.setattr(workflow, "write_finetuning_card", full)
        assert cli.main(command) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("transposer: The disk is full")
    monkeypatch.setattr(workflow, "fit", lambda *_, **__: pytest.fail("trained again"))
    assert cli.main(command) == 0
