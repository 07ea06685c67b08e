import copy
import shutil
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn

from transposer_hf.engine import checkpoints, trainer
from transposer_hf.engine.arguments import training_arguments
from transposer_hf.engine.task_model import load_for_task
from transposer_hf.engine.task_trainer import LengthGroups, TaskTrainer
from transposer_hf.runtime import batches
from transposer_hf.tasks import TASKS, encode
from transposer_hf.workflows.finetune import default_epochs, recipe
from transposer_hf.workflows.fit import fit
from transposer_hf.workflows.tables import prepare


class BagOfWords(nn.Module):
    """A model that owes nothing to transformers."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.classifier = nn.Embedding(32, 8, padding_idx=0), nn.Linear(8, 2)
        self.steps, self.stop_at = 0, None

    def forward(self, input_ids, attention_mask, token_type_ids=None, labels=None):
        self.steps += self.training
        if self.steps == self.stop_at:
            raise KeyboardInterrupt
        logits = self.classifier(F.dropout(self.words(input_ids).sum(1), 0.1, self.training))
        return {"logits": logits} | ({} if labels is None else {"loss": F.cross_entropy(logits, labels)})


@pytest.fixture(scope="module")
def moods(make_table):
    return prepare(make_table())  # 128 training rows


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize("kind", TASKS)
def test_a_step_in_parts_has_the_gradient_of_one_batch(
    tmp_path, monkeypatch, make_table, transposer_folder, kind, accumulation
):
    prepared = prepare(make_table(kind))
    task, rows = prepared.task, prepared.splits["train"][:12]
    model, tokenizer = load_for_task(task, transposer_folder)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
    examples = list(encode(tokenizer, rows["text"], rows.get("pair")))
    for example, label in zip(examples, rows["label"], strict=True):
        example.targets = task.targets(example, label)
    reference = copy.deepcopy(model)
    reference(**batches.collate(examples, 0)).loss.backward()

    monkeypatch.setattr(batches, "CPU_TOKENS", 40)
    sizes = []
    model.register_forward_pre_hook(lambda _, __, batch: sizes.append(batch["input_ids"].numel()), with_kwargs=True)
    step = {"per_device_train_batch_size": 12 // accumulation, "gradient_accumulation_steps": accumulation}
    plain = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "use_cpu": True, "bf16": False}
    TaskTrainer(model, training_arguments(tmp_path, max_steps=1, **step, **plain), examples, 0, 10, "").train()

    assert len(sizes) > 2 and max(sizes) <= 40
    for (name, before), after in zip(reference.named_parameters(), model.parameters(), strict=True):
        rate = 1.0 if name.startswith("classifier") else 0.1
        torch.testing.assert_close(after, before - rate * before.grad, atol=1e-6, rtol=1e-5)


def test_a_long_text_is_recomputed_and_gives_the_same_step(tmp_path, monkeypatch, moods, transposer_folder):
    def step(budget):
        monkeypatch.setattr(batches, "CPU_TOKENS", budget)
        torch.manual_seed(0)
        model, tokenizer = load_for_task(moods.task, transposer_folder)
        (example,) = encode(tokenizer, ["good w1 w2 " * 40])
        example.targets, calls = moods.task.targets(example, "good"), []
        model.model.layers[0].up.register_forward_hook(lambda *_: calls.append(1))
        args = training_arguments(tmp_path, max_steps=1, optim="sgd", learning_rate=1, use_cpu=True)
        TaskTrainer(model, args, [example], 0, 1, "").train()
        assert not model.is_activation_checkpointing
        return len(calls), model.state_dict()

    (once, expected), (twice, weights) = step(4096), step(16)
    assert (once, twice) == (1, 2)
    torch.testing.assert_close(weights, expected)


def test_attention_with_dropout_stays_in_bfloat16_on_a_cpu_only_while_training():
    def kept_for_backward():
        x, kinds = torch.ones(1, 1, 4, 8, dtype=torch.bfloat16, requires_grad=True), set()
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: kinds.add(saved.dtype), lambda _: None):
            F.scaled_dot_product_attention(x, x, x, dropout_p=0.1)
        return kinds

    with trainer.fast_attention(torch.device("cpu")):
        assert torch.float32 not in kept_for_backward()
    assert torch.float32 in kept_for_backward()


def test_checkpoints_come_every_tenth_of_the_run_or_every_minute(monkeypatch):
    def saves(seconds):
        now, control = [0], SimpleNamespace()
        monkeypatch.setattr(trainer.time, "monotonic", lambda: now[0])
        clock, found = trainer.Clock(lambda: now[0] / seconds), []
        for now[0] in range(1, seconds + 1):
            clock.on_step_end(None, None, control)
            if control.should_save:
                clock.on_save()
                found.append(now[0])
        return found

    assert saves(128) == list(range(15, 128, 15))  # a tenth would be less than 15 seconds
    assert saves(256) == list(range(26, 256, 26))
    assert saves(3600) == list(range(60, 3600, 60))


def test_a_damaged_checkpoint_is_named(tmp_path, monkeypatch, moods, word_tokenizer):
    monkeypatch.setattr(trainer, "SAVE_SECONDS", 0)
    fit(BagOfWords(), word_tokenizer, moods.task, moods.splits, recipe(tmp_path, 128, epochs=1))
    (tmp_path / "checkpoint-3" / "optimizer.pt").write_bytes(b"torn")
    with pytest.raises(OSError, match="checkpoint-3 cannot be read"):
        fit(BagOfWords(), word_tokenizer, moods.task, moods.splits, recipe(tmp_path, 128, epochs=1))


def test_steps_hold_rows_of_similar_length_and_change_with_the_epoch():
    lengths = np.random.default_rng(0).integers(1, 500, 3210)
    first, again, second = (list(LengthGroups(lengths, 32, 0, lambda epoch=epoch: epoch)) for epoch in (0, 0, 1))
    assert sorted(first) == list(range(3210))
    assert first == again != second
    steps = lengths[first[:3200]].reshape(100, 32)
    assert steps.max(1).sum() * 32 < 1.1 * steps.sum()
    assert sorted(LengthGroups([3, 1, 2], 32, 0, lambda: 0)) == [0, 1, 2]


def test_few_rows_get_more_epochs():
    assert [default_epochs(rows) for rows in (200, 2000, 67_000)] == [20, 7, 2]


def test_the_best_epoch_on_validation_is_the_one_scored(tmp_path, monkeypatch, moods, word_tokenizer):
    model, scripted, weights = BagOfWords(), iter([0.2, 0.9, 0.5, 0.7]), []

    def score(predictions, references):
        weights.append(model.words.weight.detach().cpu().clone())
        return {"macro_f1": next(scripted)}

    monkeypatch.setattr(moods.task, "score", score)
    monkeypatch.setattr(moods.task, "details", lambda *_: {})
    result = fit(model, word_tokenizer, moods.task, moods.splits, recipe(tmp_path, 128, epochs=3))
    assert (result["best_epoch"], result["validation"], result["scores"]) == (2, {"macro_f1": 0.9}, {"macro_f1": 0.7})
    assert weights[3].equal(weights[1]) and not weights[3].equal(weights[2])


@pytest.mark.parametrize("stop_at", [5, 7])  # the first step of an epoch, and one inside it
def test_an_interrupted_run_ends_with_the_same_weights(tmp_path, monkeypatch, moods, word_tokenizer, stop_at):
    def train(folder, stop_at=None):
        model = BagOfWords()
        model.stop_at = stop_at
        fit(model, word_tokenizer, moods.task, moods.splits, recipe(folder, 128, epochs=3, learning_rate=0.01))
        return model

    expected, folder = train(tmp_path / "whole"), tmp_path / "stopped"
    monkeypatch.setattr(trainer, "SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(folder, stop_at)
    (checkpoint,) = folder.glob("checkpoint-*")
    torn = shutil.copytree(checkpoint, folder / f"checkpoint-{stop_at}")  # as a kill while saving leaves it
    (torn / checkpoints.COMPLETE).unlink()
    (torn / "model.safetensors").write_bytes(b"")

    resumed = train(folder)
    assert resumed.steps == 12 - (stop_at - 1)
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict(), atol=0, rtol=0)


def test_a_bert_with_old_names_for_its_norms_resumes_with_the_trained_ones(tmp_path, monkeypatch, moods, bert_folder):
    old = shutil.copytree(bert_folder, tmp_path / "old") / "model.safetensors"
    weights = load_file(old).items()
    save_file({k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x for k, x in weights}, old)
    monkeypatch.setattr(trainer, "SAVE_SECONDS", 0)

    def train(folder, stop_at=None):
        torch.manual_seed(0)
        (model, tokenizer), calls = load_for_task(moods.task, old.parent), count(1)

        def interrupt(*_):
            if next(calls) == stop_at:
                raise KeyboardInterrupt

        model.register_forward_pre_hook(interrupt)
        fit(model, tokenizer, moods.task, moods.splits, recipe(tmp_path / folder, 128, epochs=1, learning_rate=0.01))
        return model.state_dict()

    with pytest.raises(KeyboardInterrupt):
        train("stopped", stop_at=4)
    torch.testing.assert_close(train("stopped"), train("whole"), atol=0, rtol=0)


def test_training_in_bfloat16_scores_in_float32(tmp_path, moods, word_tokenizer):
    model, dtypes = BagOfWords(), []
    model.classifier.register_forward_hook(lambda _, __, output: dtypes.append(output.dtype))
    args = training_arguments(tmp_path, bf16=True, use_cpu=True, max_steps=2)
    fit(model, word_tokenizer, moods.task, moods.splits, args)
    assert (dtypes[0], dtypes[-1]) == (torch.bfloat16, torch.float32)
