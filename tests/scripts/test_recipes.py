from dataclasses import replace
from math import log
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from training import demo_reviews, rates
from training.recipes import full_size, language, mini, scratch, studies, translation
from training.recipes.nano import __main__ as nano
from training.recipes.nano import student, targets, text, train
from transposer_hf import embed
from transposer_hf.pretraining.sizes import SIZES, Size, changed
from transposer_hf.storage.loading import load_config

TINY = Size(layers=4, width=16, heads=2, vocabulary=300, length=16, rows=32, learning_rate=1e-3)


@pytest.fixture
def tiny_studies(monkeypatch):
    """Two steps of a tiny model, and a search that ends at its first rate."""
    monkeypatch.setitem(SIZES, "small", TINY)
    monkeypatch.setattr(studies, "SIZE", TINY)
    monkeypatch.setattr(rates, "rates_to_try", lambda losses: [] if losses else [rates.FIRST_RATE])
    return {"tokens": 1024, "search_tokens": 512}


@pytest.mark.parametrize("best", rates.RATES[1:-1])
def test_a_search_finds_the_best_rate_and_a_worse_one_on_each_side(tmp_path, best):
    options = SimpleNamespace(runs=tmp_path, only="near", workers=1)
    jobs, found = rates.search_rates(["near", "far"], lambda _, rate: {"loss": abs(log(rate / best))}, "", options)
    tried = [float(title.split(".", 2)[2]) for title in jobs if "near" in title]
    assert found == {"near": best} and min(tried) < best < max(tried)


def test_a_search_that_runs_out_of_rates_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="at the end of"):
        rates.search_rates(
            ["a"], lambda _, rate: {"loss": rate}, "", SimpleNamespace(runs=tmp_path, only="", workers=1)
        )


@pytest.mark.parametrize(
    ("short", "long", "tried"), [(1e-3, 1e-3, {1e-3}), (2.5e-3, 1e-3, {1e-3, 2.5e-3}), (4e-4, 4e-4, {4e-4, 1e-3})]
)
def test_a_study_keeps_the_better_of_the_chosen_and_the_usual_rate(tmp_path, monkeypatch, short, long, tried):
    def train(self, options, model, rate, briefly):
        return {"loss": abs(log(rate / (short if briefly else long)))}

    monkeypatch.setattr(studies.Study, "train", train)
    monkeypatch.setattr(studies.Study, "tokenizer", lambda *_: None)
    jobs = language.LANGUAGE.run(SimpleNamespace(runs=tmp_path, only="gpt2", workers=1))
    results = {title: job() for title, job in jobs.items()}
    assert rates.losses_of("gpt2", results, "train").keys() == tried
    assert language.LANGUAGE.best_rates(results) == {"gpt2": long}


def test_encoders_from_random_weights(run, tiny_studies, monkeypatch):
    monkeypatch.setattr(studies, "finalists", lambda chosen: [chosen, 2.5e-3])
    changes = {"SCRATCH": replace(scratch.SCRATCH, **tiny_studies), "SIZE": TINY, "SEEDS": 1}
    changes |= {"VARIANT_MODEL": "modern-form", "VARIANT_ROWS": 10}
    found = run(scratch, "model_cards/scratch/results.json", "--only", "modern-form|fnet", **changes)
    ours, fnet = (found[f"train.{model}.0.001"] for model in ("modern-form", "fnet"))
    assert ours["parameters"] == pytest.approx(fnet["parameters"], rel=0.05)
    for model in ("modern-form", "fnet"):
        better, worse = sorted((1e-3, 2.5e-3), key=lambda rate: found[f"train.{model}.{rate}"]["loss"])
        assert all(f"{task}.{model}.{better}.0" in found for task in scratch.ROWS)
        assert [task for task in scratch.ROWS if f"{task}.{model}.{worse}.0" in found] == ["ag_news"]
    variants = [result for title, result in found.items() if title.startswith("variant.")]
    assert [result["rows"]["test"] for result in variants] == [10] * len(scratch.VARIANTS)


def test_decoders_from_random_weights(run, tiny_studies):
    found = run(language, "model_cards/language/results.json", LANGUAGE=replace(language.LANGUAGE, **tiny_studies))
    ours, gpt2 = (found[f"train.{model}.0.001"] for model in ("transposition", "gpt2"))
    assert ours["parameters"] == pytest.approx(gpt2["parameters"], rel=0.05)


def test_translation(run, tiny_studies):
    shape = changed(translation.SHAPE, hidden_size=16, num_hidden_layers=1, intermediate_size=32, num_heads=2)
    found = run(translation, "model_cards/translation/results.json", SHAPE=shape, STEPS=2, SEARCH_STEPS=1, BEAMS=1)
    assert all(0 <= found[f"train.{name}"]["test_bleu"] < 50 for name in translation.MODELS)


def test_the_first_steps_of_a_full_recipe(run, tiny_studies):
    found = run(full_size, "model_cards/scratch/recipes.json", "small", "--smoke")["small"]
    assert found["losses"][1] < found["losses"][0]


def test_mini_is_packed_into_the_package(run):
    found = run(mini, "model_cards/mini/results.json", "--only", "mini", "--minutes", "0.01")
    assert found["data"] == list(mini.GENERAL_TEXT) and embed("mini", ["w1"]).shape == (1, 24)
    assert {weight.dtype for weight in load_file("packaged/mini/model.safetensors").values()} == {torch.float16}


def test_nano_is_packed_into_the_package(run, monkeypatch):
    for module in (targets, train):
        monkeypatch.setattr(module, "SHARD_TOKENS", 2000)
    monkeypatch.setattr(text, "LONG_TEXT_ARTICLES", range(0))
    shape = student.Shape(layers=(1, 2), slots=4, inner=8)
    recipe = replace(nano.NANO, shape=shape, shards=2, stored=2, tokens=1000, ranking_weight=0.1, pair_weight=0.1)
    found = run(nano, "model_cards/nano/training.json", "--only", "^nano", NANO=recipe)["nano"]
    assert found["shards"] == 2 and found["curve"][0]["scifact"] > 0.9
    assert load_config("nano").num_hidden_layers == 2 and embed("nano", ["w1"]).shape == (1, 24)


def test_the_demos_table_has_no_summaries(run):
    pd.DataFrame({"text": ["Good.", "A man walks."], "category": ["fresh", "plot"]}).to_csv("all.csv")
    package = SimpleNamespace(locate_file=lambda _: "all.csv")
    run(demo_reviews, None, "reviews.csv", data=False, distribution=lambda _: package)
    assert Path("reviews.csv").read_text().split() == ["text,category", "Good.,fresh"]
