import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

import pytest
import torch
from huggingface_hub import HfApi, ModelCard
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, TrainingArguments, pipeline

from transposer_hf.runtime.batches import length_limit
from transposer_hf.storage import hub
from transposer_hf.tasks import TASKS, Classification, Regression
from transposer_hf.workflows import finetune as workflow
from transposer_hf.workflows.finetune import finetune
from transposer_hf.workflows.predict import predict
from transposer_hf.workflows.push import push
from transposer_hf.workflows.tables import prepare

KINDS = ["pairs", *TASKS]


@pytest.mark.parametrize("kind", KINDS)
def test_each_task_is_found_learned_saved_and_predicted(tmp_path, make_table, transposer_folder, quick, kind):
    table, out = make_table(kind), tmp_path / "model"
    results = finetune(table, out, model=transposer_folder, **quick)
    assert results == json.loads((out / "results.json").read_text())
    assert results["task"] == kind.replace("pairs", "classification")
    assert results["models"]["model"]["scores"][results["metric"]] > 0.9
    assert ("tfidf" in results["models"]) == (kind == "classification")
    assert not (out / ".unfinished").exists()

    prepared = prepare(table)
    test = prepared.splits["test"]
    pair = "pair" if prepared.columns.pair else None
    predict(out, test, tmp_path / "rows.json", text=["text"], pair=pair)
    predictions = [row["prediction"] for row in json.loads((tmp_path / "rows.json").read_text())]
    scores = prepared.task.score(predictions, test["label"][:])
    assert scores == pytest.approx(results["models"]["model"]["scores"], rel=1e-4)
    assert scores.get("rmse", 0) < 25  # the labels run from 1,000 to 1,150

    assert ("By confidence" in (out / "README.md").read_text()) == (kind != "regression")

    printed = []
    (usage,) = re.findall(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL)
    exec(usage.replace("'model'", repr(str(out))), {"print": printed.append})
    assert len(printed) == 1


def test_several_label_columns_are_one_hot(tmp_path, make_table, bert_folder):
    table = make_table().map(lambda row: {cue: int(cue in row["text"]) for cue in ("good", "ada")})
    results = finetune(table, tmp_path, model=bert_folder, label=["good", "ada"], epochs=1)
    assert (results["task"], set(results["labels"])) == ("multi-label", {"good", "ada"})


def test_the_baseline_cuts_long_texts_and_the_transposer_does_not(tmp_path, make_table, transposer_folder, bert_folder):
    filler = " ".join(["w1"] * 40)
    data = make_table().map(lambda row: {"text": f"{filler} {row['text']}"})
    options = {"epochs": 8, "learning_rate": 5e-3, "batch_size": 16, "pooling": "max", "layers": 1}
    models = finetune(data, tmp_path, model=transposer_folder, baseline=bert_folder, **options)["models"]
    assert [sum(models[role]["cut"].values()) for role in ("model", "baseline", "tfidf")] == [0, 160, 0]
    assert [models[role]["scores"]["accuracy"] for role in ("model", "baseline")] == [1, 0.5]
    config = AutoConfig.from_pretrained(tmp_path)
    assert (config.pooling, config.num_hidden_layers) == ("max", 1)


def test_a_config_starts_both_models_from_random_weights(tmp_path, make_table, transposer_folder, bert_folder):
    AutoTokenizer.from_pretrained(bert_folder, model_max_length=8).save_pretrained(tmp_path / "tokenizer")
    options = {"config": transposer_folder / "config.json", "epochs": 1, "learning_rate": 1e-9, "seed": 1}
    results = finetune(make_table(), tmp_path / "out", model=tmp_path / "tokenizer", baseline=bert_folder, **options)
    assert [model.get("type") for model in results["models"].values()] == ["transposer", "bert", None]
    assert AutoTokenizer.from_pretrained(tmp_path / "out").model_max_length > 10**9

    task = prepare(make_table()).task
    pretrained, fresh = (
        workflow.load_for_task(task, bert_folder, config=config)[0].get_input_embeddings().weight
        for config in (None, AutoConfig.from_pretrained(bert_folder))
    )
    assert pretrained.equal(load_file(bert_folder / "model.safetensors")["embeddings.word_embeddings.weight"])
    assert not fresh.allclose(pretrained, atol=1e-3)


def test_a_finished_model_is_not_trained_again_when_its_baseline_resumes(
    tmp_path, monkeypatch, make_table, bert_folder
):
    fit, stages = workflow.fit, []

    def interrupted_once(model, tokenizer, task, splits, args, **options):
        stages.append(Path(args.output_dir).name)
        if len(stages) == 2:
            raise KeyboardInterrupt
        return fit(model, tokenizer, task, splits, args, **options)

    monkeypatch.setattr(workflow, "fit", interrupted_once)
    options = {"model": bert_folder, "baseline": bert_folder, "epochs": 1}
    with pytest.raises(KeyboardInterrupt):
        finetune(make_table(), tmp_path, **options)
    with pytest.raises(FileExistsError, match="another command"):
        finetune(make_table(rows=150), tmp_path, **options)
    models = finetune(make_table(), tmp_path, **options)["models"]
    assert stages == ["model", "baseline", "baseline"]
    assert models["model"]["scores"] == models["baseline"]["scores"]


def test_training_arguments_replace_the_recipe_and_are_left_alone(tmp_path, make_table, bert_folder):
    args = TrainingArguments(
        tmp_path / "unused", num_train_epochs=1, learning_rate=0.002, seed=7, dataloader_pin_memory=False
    )
    recipe = finetune(make_table(), tmp_path / "out", model=bert_folder, args=args, batch_size=64)["recipe"]
    assert [recipe[name] for name in ("epochs", "learning_rate", "seed", "batch_size")] == [1, 0.002, 7, 64]
    assert args.per_device_train_batch_size == 8
    assert not (tmp_path / "unused").exists()


def test_the_card_is_valid_and_keeps_private_things_out(tmp_path, make_table, bert_folder, quick):
    names = {"good": "<img src=x>", "bad": "[a](b) | c\n# d"}
    table = make_table().map(lambda row: {"label": names[row["label"]]})
    table.to_csv(tmp_path / "my reviews.csv")
    out = tmp_path / "out"
    results = finetune(tmp_path / "my reviews.csv", out, model=bert_folder, **quick)

    card = ModelCard.load(out / "README.md")
    scores = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert scores == results["models"]["model"]["scores"]
    assert card.data.base_model is None
    assert r"\<img src=x\>, \[a\](b) \| c \# d" in card.text
    for path in out.iterdir():
        assert str(tmp_path.parent).encode() not in path.read_bytes()
    assert not any(text in card.content for text in table["text"])
    assert pipeline("text-classification", str(out))(table[0]["text"])[0]["label"] == names["good"]


@pytest.fixture
def mock_hub(monkeypatch):
    api = create_autospec(HfApi, instance=True)
    api.create_repo.return_value = SimpleNamespace(repo_id="me/moods")
    api.model_info.return_value = SimpleNamespace(private=True, siblings=[])
    monkeypatch.setattr(hub, "HfApi", lambda: api)
    monkeypatch.setattr(hub, "get_token", lambda: "token")
    return api


def test_pushing_is_private_retried_and_takes_only_the_models_files(
    tmp_path, monkeypatch, make_table, bert_folder, mock_hub
):
    (tmp_path / "private.csv").touch()
    mock_hub.create_commit.side_effect = OSError("no connection")
    with pytest.raises(OSError, match="no connection"):
        finetune(make_table(), tmp_path, model=bert_folder, epochs=1, push_to_hub="moods")

    mock_hub.create_commit.side_effect = None
    monkeypatch.setattr(workflow, "fit", lambda *_, **__: pytest.fail("trained again"))
    finetune(make_table(), tmp_path, model=bert_folder, epochs=1, push_to_hub="moods")
    mock_hub.create_repo.assert_called_with("moods", private=True, exist_ok=True)
    repo, files = mock_hub.create_commit.call_args.args
    saved = {path.name for path in tmp_path.iterdir()} - {"private.csv", ".written.json"}
    assert (repo, {file.path_in_repo for file in files}) == ("me/moods", saved)
    assert "model='me/moods'" in (tmp_path / "README.md").read_text()


def test_mini_is_pushed_with_its_code_and_the_picture_in_its_card(mock_hub):
    push("mini", "moods")
    files = {file.path_in_repo: file.path_or_fileobj for file in mock_hub.create_commit.call_args.args[1]}
    (picture,) = re.findall(r"!\[.*\]\((.*)\)", files["README.md"].decode())
    assert files.keys() >= {picture, "modeling_transposer.py", "model.safetensors", "1_Pooling/config.json"}


@pytest.mark.parametrize(
    ("saved", "task", "kept"),
    [
        (["BAD", "GOOD"], Classification(["bad", "good"]), True),
        (["good", "bad"], Classification(["bad", "good"]), False),
        (["value"], Regression(["value"]), False),
    ],
)
def test_a_head_is_kept_only_if_it_means_the_same(tmp_path, transposer_folder, word_tokenizer, saved, task, kept):
    model = AutoModelForSequenceClassification.from_pretrained(transposer_folder, id2label=dict(enumerate(saved)))
    torch.nn.init.constant_(model.classifier.bias, 1000)
    model.save_pretrained(tmp_path)
    word_tokenizer.save_pretrained(tmp_path)
    assert set(workflow.load_for_task(task, tmp_path)[0].classifier.bias.tolist()) == {1000 if kept else 0}


def test_a_text_past_a_learned_table_is_refused_before_training(tmp_path, make_table, transposer_folder):
    AutoConfig.from_pretrained(transposer_folder, positions="learned", num_positions=20).save_pretrained(tmp_path)
    test = make_table(rows=4).map(lambda row: {"text": "w1 " * 30})
    with pytest.raises(ValueError, match="Row 1 of the test data has more than 20 tokens"):
        finetune(make_table(), tmp_path / "out", model=transposer_folder, config=tmp_path, test=test)


@pytest.mark.parametrize(("kind", "pooling"), [("classification", "max"), ("pairs", "mean")])
def test_the_default_is_mini_with_the_pooling_that_suits_the_rows(tmp_path, make_table, kind, pooling):
    results = finetune(make_table(kind, rows=24), tmp_path, epochs=1, layers=1)
    config = AutoConfig.from_pretrained(tmp_path)
    assert (results["models"]["model"]["name"], results["recipe"]["pretrained"]) == ("mini", True)
    assert (config.layer_mixers, config.pooling) == (["transposition"], pooling)


def test_robertas_limit_allows_for_its_position_offset(word_tokenizer):
    assert length_limit(AutoConfig.for_model("roberta", max_position_embeddings=514), word_tokenizer) == 512


def test_what_would_stop_a_push_is_found_before_training(tmp_path, monkeypatch, make_table, bert_folder, mock_hub):
    monkeypatch.setattr(workflow, "fit", lambda *_, **__: pytest.fail("trained"))
    mock_hub.model_info.return_value.private = False
    with pytest.raises(PermissionError, match="--public"):
        finetune(make_table(), tmp_path, model=bert_folder, push_to_hub="moods")
    monkeypatch.setattr(hub, "get_token", lambda: None)
    with pytest.raises(PermissionError, match="hf auth login"):
        finetune(make_table(), tmp_path, model=bert_folder, push_to_hub="moods")


@pytest.mark.skipif(torch.cuda.is_available(), reason="compares float32 runs on the CPU")
def test_two_processes_give_the_weights_of_one(tmp_path, make_table, bert_folder, transposer_folder):
    config = AutoConfig.from_pretrained(transposer_folder, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    config.save_pretrained(tmp_path / "config")
    make_table("token-classification").to_parquet(tmp_path / "data.parquet")
    finetune(tmp_path / "data.parquet", tmp_path / "one", model=bert_folder, config=tmp_path / "config", epochs=2)

    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    shared = {"ACCELERATE_USE_CPU": "true", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    command = [sys.executable, "-m", "transposer_hf", "finetune", "data.parquet", "--out", "two", "--epochs", "2"]
    processes = [
        subprocess.Popen(
            [*command, "--model", bert_folder, "--config", "config"],
            cwd=tmp_path,
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank, "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        outputs = [process.communicate(timeout=120) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert ["texts/s" in printed for printed, _ in outputs] == [True, False]
    assert ["The task is" in progress for _, progress in outputs] == [True, False]
    expected = r"^$|The task is|step|find_unused_parameters"  # the progress, and a note from DDP's C++ side
    assert [line for _, errors in outputs for line in errors.splitlines() if not re.search(expected, line)] == []
    one, two = (load_file(tmp_path / name / "model.safetensors") for name in ("one", "two"))
    torch.testing.assert_close(two, one, atol=1e-5, rtol=0)
