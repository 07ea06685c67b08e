import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset, IterableDataset
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import AutoTokenizer, BertConfig, BertModel

from transposer_hf import TransposerConfig, export, finetune, inspect, predict, pretrain
from transposer_hf.data import sources
from transposer_hf.engine import trainer
from transposer_hf.engine.budget import rate_factor
from transposer_hf.engine.runs import Run
from transposer_hf.pretraining.neighbours import attend_to_neighbours
from transposer_hf.pretraining.objectives import OBJECTIVES, PretrainingLoss
from transposer_hf.pretraining.packing import CausalBatches, MaskedBatches, PackedBlocks, pack
from transposer_hf.pretraining.sizes import SIZES, baseline_of, changed, count_parameters, for_tokenizer
from transposer_hf.workflows.pretrain import texts_of

TINY = TransposerConfig(
    vocab_size=80, hidden_size=32, num_hidden_layers=1, intermediate_size=64, num_heads=2, num_slots=8
)
QUICK = {"config": TINY, "length": 16, "batch_size": 16, "learning_rate": 5e-3}


@pytest.fixture(scope="module")
def phrases():
    """Each word is decided by its neighbours."""
    generator = random.Random(0)
    known = ["red fox runs", "blue whale dives", "green frog jumps", "grey wolf howls"]
    return Dataset.from_dict({"text": [" ".join(generator.choices(known, k=12)) for _ in range(200)]})


def test_it_learns_beside_a_baseline_and_its_result_can_be_used(tmp_path, phrases, make_table):
    results = pretrain(phrases, tmp_path / "model", tokens=60_000, baseline="bert", **QUICK)
    ours, theirs = results["models"].values()
    assert ours["tokens"] == theirs["tokens"] == 235 * 16 * 16
    assert len(ours["curve"]) == 10
    assert ours["curve"][-1]["validation_loss"] < 0.5  # without context it is about 2.2

    printed = []
    (usage,) = re.findall(r"```python\n(.*?)```", (tmp_path / "model" / "README.md").read_text(), re.DOTALL)
    usage = usage.replace("'model'", repr(str(tmp_path / "model"))).replace("Your [MASK] text.", "blue [MASK] dives")
    exec(usage, {"print": printed.append})
    assert printed[0][0]["token_str"] == "whale"
    assert finetune(make_table(rows=20), tmp_path / "tuned", model=tmp_path / "model", epochs=1)["recipe"]["pretrained"]


def test_a_decoder_learns_beside_gpt2_and_continues_text(tmp_path, phrases, make_table):
    options = QUICK | {"config": changed(TINY, vocab_size=400), "objective": "causal", "baseline": "gpt2"}
    ours, _ = pretrain(phrases, tmp_path / "model", tokens=60_000, **options)["models"].values()
    assert ours["curve"][-1]["validation_loss"] < 0.7  # one word in three is a free choice of four: 0.46

    (usage,) = re.findall(r"```python\n(.*?)```", (tmp_path / "model" / "README.md").read_text(), re.DOTALL)
    names = {"print": len}
    exec(usage.replace("'model'", repr(str(tmp_path / "model"))), names)
    found = names["model"](["red fox runs blue", "green frog"], max_new_tokens=1, do_sample=False, batch_size=2)
    assert [row[0]["generated_text"] for row in found] == ["red fox runs blue whale", "green frog jumps"]
    for command, arguments in {export: ["a"], predict: [phrases, "a.csv"], inspect: ["red", "a.png"]}.items():
        with pytest.raises(ValueError, match="is a decoder"):
            command(tmp_path / "model", *arguments[:-1], tmp_path / arguments[-1])
    with pytest.raises(ValueError, match="is a decoder"):
        finetune(make_table(), tmp_path / "tuned", model=tmp_path / "model")


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind, goal in OBJECTIVES.items() for name in goal.heads])
def test_the_loss_is_the_librarys_and_baselines_are_as_large(word_tokenizer, kind, name):
    goal = OBJECTIVES[kind]

    def config(ours):
        ours = for_tokenizer(ours, word_tokenizer)
        return ours if name == "transposer" else baseline_of(ours, name, goal, word_tokenizer, 128)

    for size in SIZES.values():
        expected = count_parameters(for_tokenizer(size.config(), word_tokenizer), goal.model)
        assert count_parameters(config(size.config()), goal.model) == pytest.approx(expected, rel=0.01)
    model = goal.model(config(TINY)).eval()
    batch = whole = goal.batches(np.arange(120).reshape(4, 30) % 17 + 5, word_tokenizer, 4, 0)[0]
    if goal.batches is CausalBatches:  # the library shifts the labels itself
        whole = dict.fromkeys(batch, torch.cat([batch["input_ids"][:, :1], batch["labels"]], 1))
    torch.testing.assert_close(PretrainingLoss(model, goal)(**batch)["loss"], model(**whole).loss)


def test_bert_learns_from_its_neighbours_on_a_small_budget(tmp_path, phrases):
    bert = BertConfig(vocab_size=80, hidden_size=64, num_attention_heads=4, num_hidden_layers=1, intermediate_size=64)
    curve = pretrain(phrases, tmp_path, tokens=60_000, **QUICK | {"config": bert})["models"]["model"]["curve"]
    assert curve[-1]["validation_loss"] < 0.5  # from transformers' own first weights it is 2.2


@pytest.mark.parametrize(
    ("steps", "warmup_steps", "peak"), [(50, 100, 12), (1000, 100, 95), (5000, 100, 200), (1000, 1, 40)]
)
def test_the_rate_rises_until_it_meets_its_decay(steps, warmup_steps, peak):
    factors = np.array([rate_factor(step / steps, step, warmup_steps) for step in range(steps + 1)])
    assert factors[0] == factors[-1] == 0 and factors.argmax() == peak
    assert (np.diff(factors[: peak + 1]) > 0).all() and (np.diff(factors[peak:]) < 0).all()


def test_a_short_run_still_warms_up_over_a_hundred_steps(tmp_path, phrases):
    rates = []
    with register_optimizer_step_pre_hook(lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"])):
        pretrain(phrases, tmp_path, tokens=400 * 16, **QUICK | {"batch_size": 1})
    assert rates[:80] == pytest.approx([5e-3 * step / 100 for step in range(80)])


@pytest.mark.parametrize(("width", "heads", "length"), [(256, 8, 128), (768, 12, 512), (100, 4, 20)])
def test_each_of_berts_first_heads_starts_on_one_neighbour(width, heads, length):
    torch.manual_seed(0)
    shape = {"hidden_size": width, "num_attention_heads": heads, "num_hidden_layers": 1, "intermediate_size": 8}
    bert = BertModel(BertConfig(vocab_size=500, attn_implementation="eager", **shape)).eval()
    attend_to_neighbours(bert)
    weights = bert(torch.randint(1, 500, (1, length)), output_attentions=True).attentions[0][0]
    shares = torch.stack([weights.diagonal(offset, 1, 2).mean(1) for offset in range(-4, 5)])
    assert (shares.argmax(0) - 4).tolist() == [-1, 1, -2, 2] * (heads // 4)
    assert (shares.amax(0) > 0.5).all()


def test_every_row_of_a_large_table_is_read_once():
    texts = [f"text number {number}" for number in range(2500)]
    assert sorted(texts_of(Dataset.from_dict({"text": texts}), (), None, 0)) == sorted(texts)


def test_packing_and_masking(tmp_path, word_tokenizer):
    pack(["good bad", "ada"] * 3000, word_tokenizer, 3, tmp_path / "ids", most=14_000)
    ids = np.fromfile(tmp_path / "ids", np.uint32)
    assert word_tokenizer.decode(ids[:6]) == "good bad [SEP] ada [SEP] good"
    batch = MaskedBatches(ids.reshape(-1, 14), word_tokenizer, 1000, 0)[0]
    inputs, labels = batch.values()
    masked = labels != -100
    assert torch.where(masked, labels, inputs)[:, 1:-1].flatten().sort().values.tolist() == sorted(ids)  # one epoch
    assert (inputs[:, [0, -1]] == torch.tensor([2, 3])).all() and (labels[masked] > 4).all()
    assert masked.sum() / (ids > 4).sum() == pytest.approx(0.25, abs=0.02)
    assert (inputs[masked] == 4).float().mean() == pytest.approx(0.8, abs=0.03)


def test_blocks_are_read_from_the_file_as_numpy_slices_them(tmp_path):
    ids = np.random.default_rng(0).integers(0, 2**32, 100, np.uint32)
    ids.tofile(tmp_path / "ids")
    blocks, expected = PackedBlocks(tmp_path / "ids", 7, range(3, 14)), ids[:98].reshape(14, 7)[3:]
    assert len(blocks) == len(expected) and np.array_equal(blocks[[10, 0, 4, 0]], expected[[10, 0, 4, 0]])


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mapped files")
def test_no_file_is_mapped_when_the_checkpoints_are_deleted(tmp_path, monkeypatch, phrases):
    move, maps = Run.move, []
    monkeypatch.setattr(Run, "move", lambda run: maps.append(Path("/proc/self/maps").read_text()) or move(run))
    pretrain(phrases, tmp_path, tokens=512, **QUICK)
    assert len(maps) == 1 and str(tmp_path) not in maps[0]


def test_an_interrupted_run_ends_with_the_same_weights_and_curve(tmp_path, monkeypatch, phrases, transposer_folder):
    options = QUICK | {"tokens": 5120, "tokenizer": transposer_folder}
    data = phrases.map(lambda row: {"text": row["text"].replace("fox", "good").replace("frog", "w1")})
    whole, forward = pretrain(data, tmp_path / "whole", **options), PretrainingLoss.forward

    def stopping(self, input_ids, labels):
        if self.tokens > 2000:
            raise KeyboardInterrupt
        return forward(self, input_ids, labels)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "SAVE_SECONDS", 0)
        patch.setattr(PretrainingLoss, "forward", stopping)
        pretrain(data, tmp_path / "stopped", **options)
    resumed = pretrain(data, tmp_path / "stopped", **options)
    curves = ([point["validation_loss"] for point in run["models"]["model"]["curve"]] for run in (whole, resumed))
    assert next(curves) == next(curves)
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("whole", "stopped")))
    assert (
        AutoTokenizer.from_pretrained(tmp_path / "stopped").vocab
        == AutoTokenizer.from_pretrained(transposer_folder).vocab
    )


def test_a_hub_data_set_is_streamed_no_further_than_the_budget(tmp_path, monkeypatch, transposer_folder):
    def endless():
        while True:
            yield {"text": "good w1 w2 bad w3 ada", "id": 1}

    def load_dataset(repo, config, streaming):
        assert (repo, config, streaming) == ("me/corpus", "en", True)
        return {"train": IterableDataset.from_generator(endless)}

    monkeypatch.setattr(sources, "load_dataset", load_dataset)
    monkeypatch.setattr(sources, "is_script", lambda _: False)
    results = pretrain("me/corpus:en", tmp_path, tokens=512, tokenizer=transposer_folder, **QUICK)
    assert results["models"]["model"]["tokens"] == 512


def test_two_processes_share_the_tokens(tmp_path, phrases, in_two_processes):
    phrases.to_csv(tmp_path / "text.csv")
    changed(TINY, vocab_size=300).save_pretrained(tmp_path / "shape")
    options = ("--objective", "causal", "--config", "shape", "--length", 16, "--tokens", 2560)
    in_two_processes("pretrain", "text.csv", "--out", "model", *options)
    results = json.loads((tmp_path / "model/results.json").read_text())
    assert "processes: 2" in results["device"]
    assert (results["models"]["model"]["tokens"], results["models"]["model"]["steps"]) == (2560, 10)


def test_a_budget_of_minutes(tmp_path, phrases):
    model = pretrain(phrases, tmp_path, minutes=0.01, **QUICK)["models"]["model"]
    assert model["curve"][-1]["spent"] == 1 and model["seconds"] >= 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 1, "tokens": 9}, "one budget"),
        ({"baseline": "gpt2"}, "bert, modernbert"),
        ({"objective": "causal", "baseline": "bert"}, "one of: gpt2"),
        ({"config": changed(TINY, is_decoder=True)}, "--objective causal"),
        ({"length": 512}, "at least 10,240"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, phrases, options, message):
    with pytest.raises(ValueError, match=message):
        pretrain(phrases, tmp_path, **QUICK | options)
