import errno
import inspect
import io
import os
import re
import sys
from pathlib import Path

import pytest

import transposer_cli as cli
import transposer_hf
from transposer_hf.tasks import TASKS


@pytest.fixture(autouse=True)
def without_tracebacks(monkeypatch):
    monkeypatch.delenv("TRANSFORMERS_VERBOSITY", raising=False)


def test_finetune_then_predict(tmp_path, monkeypatch, capsys, make_table, bert_folder):
    monkeypatch.chdir(tmp_path)
    make_table().to_csv("moods.csv")
    models = ["--model", str(bert_folder), "--baseline", str(bert_folder)]
    assert cli.main(["finetune", "moods.csv", "--out", "model", "--epochs", "1", *models]) == 0
    assert cli.main(["predict", "model", "moods.csv", "--out", "rows.jsonl"]) == 0
    assert cli.main(["evaluate", "model", "moods.csv", "--baseline", "model"]) == 0
    printed, progress = capsys.readouterr()
    assert (
        'The text is "text", and the label "label". The task is classification into 2 classes (bad, good)' in progress
    )
    assert "Scores are on 160 rows of moods.csv.\nThe two predict the same for 100.0% of them." in printed
    for expected in ("accuracy", "small-bert (baseline)", "TF-IDF", "16 test rows", "Wrote 160 rows"):
        assert expected in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("finetune missing.csv --out out", "missing.csv"),
        ("finetune moods.csv --out out --label stars", 'no column "stars"'),
        ("finetune moods.csv --out out --model ./missing", "no folder ./missing"),
        ("finetune moods.csv --out out --epochs 0", "above 0"),
        ("predict ./missing moods.csv --out out.pdf", "known format"),
    ],
)
def test_an_error_is_one_line_and_leaves_nothing(tmp_path, monkeypatch, capsys, make_table, arguments, message):
    monkeypatch.chdir(tmp_path)
    make_table().to_csv("moods.csv")
    capsys.readouterr()
    assert cli.main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in tmp_path.iterdir()] == ["moods.csv"]


def test_a_missing_extra_gets_an_install_hint(monkeypatch, capsys):
    for name in ("workflows.predict", "workflows.export", "engine.scope"):
        monkeypatch.delitem(sys.modules, f"transposer_hf.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "datasets", None)
    assert cli.main(["predict", "model", "rows.csv", "--out", "out.csv"]) == 1
    assert 'pip install ".[train]"' in capsys.readouterr().err
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[export\]"'):  # which brings `train` too
        transposer_hf.export("model", "out")


@pytest.mark.parametrize(
    ("arguments", "labels"),
    [
        ("finetune --label a DATA --out o", ["a"]),
        ("finetune --label a b c DATA --out o", ["a", "b", "c"]),
        ("finetune DATA --label a b --out o", ["a", "b"]),
        ("finetune --label a b --out o DATA", ["a", "b"]),
        ("evaluate --label a MODEL DATA", ["a"]),
        ("evaluate MODEL --label a b DATA", ["a", "b"]),
        ("evaluate --label a MODEL --pair p DATA", ["a"]),
    ],
)
def test_label_takes_several_columns_and_leaves_the_data(arguments, labels):
    options = cli.parse(arguments.split())
    assert (options["label"], options["data"], options.get("model", "MODEL")) == (labels, "DATA", "MODEL")


class FullDisk(io.StringIO):
    def write(self, _):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_finished_run_succeeds_whatever_becomes_of_its_report(monkeypatch, capsys):
    def finetune(**_):
        return "The label is 情感."

    monkeypatch.setattr(cli, "finetune", finetune)
    command, console = ["finetune", "a.csv", "--out", "model"], io.TextIOWrapper(io.BytesIO(), "cp1252", newline="")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", console)
        assert cli.main(command) == 0
        patch.setattr(sys, "stdout", FullDisk())
        assert cli.main(command) == 0
    assert console.buffer.getvalue() == b"The label is \\u60c5\\u611f.\n"
    (line,) = capsys.readouterr().err.splitlines()
    assert "finished, but its report could not be printed" in line


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_disk_is_named_whichever_error_wraps_it(code):
    error = RuntimeError("An error occurred while generating the dataset")
    error.__cause__ = OSError(code, "in another language")
    assert cli.explain(error, "evaluate", None).startswith("The disk is full, so evaluate is not finished.")


def test_the_version_is_the_changelogs_newest(capsys):
    with pytest.raises(SystemExit):
        cli.main(["--version"])
    newest = re.findall(r"^## (.*)", (Path(cli.__file__).parent / "CHANGELOG.md").read_text(), re.MULTILINE)[0]
    assert capsys.readouterr().out.split() == ["transposer", newest] and transposer_hf.__version__ == newest


@pytest.mark.parametrize(
    "function", ["finetune", "predict", "evaluate", "convert", "pretrain", "inspect", "export", "push"]
)
def test_the_options_are_the_functions_arguments(capsys, function):
    function = getattr(transposer_hf, function)
    with pytest.raises(SystemExit):
        cli.main([function.__name__, "--help"])
    usage = capsys.readouterr().out
    for name in inspect.signature(function).parameters.keys() - {"args", "recipe"}:
        assert f"--{name.replace('_', '-')}" in usage or f"\n  {name.upper()}" in usage
    assert set(cli.TASKS) == {*TASKS, "retrieval"}
