"""Only that each benchmark runs and records its figures. No test depends on a time."""

from pathlib import Path

from benchmarks import fastest, generation, interfaces, large_files, long, pretraining, release, shallow, speed, tables
from training.jobs import ROOT
from training.recipes import studies
from transposer_hf.storage.loading import load_config

from .test_recipes import TINY

REAL_MINI = load_config("mini")


def test_the_fastest_forms(run):
    timed = {"teacher": fastest.TIMED["L3"], "nano": "nano"}
    found = run(fastest, "benchmarks/fastest.json", "--rounds", "1", TIMED=timed, CHECKPOINTS=["nano"], BATCHES=1)
    assert found["int8"][fastest.ONE].keys() == {"teacher", "nano", fastest.AS_INSTALLED}


def test_generation(run):
    found = run(generation, "benchmarks/generation.json", data=False, SIZE=TINY, PROMPTS=(4, 64), ROUNDS=1, STEPS=2)
    assert [list(times) for times in found["milliseconds"].values()] == [["4", "64"]] * 4


def test_interfaces(run):
    only = "(model|pipeline|encode|Trainer): mixed|length: 32"
    found = run(interfaces, "found.json", "--smoke", "--out", "found.json", "--only", only)
    assert len(found) == 5 and "ModernBERT" in found["length: 32"]["speedups"]


def test_large_files(run):
    sizes = ("--rows=100", "--first-rows=50", "--processes=1")
    found = run(
        large_files, "benchmarks/large_files.json", "--model", fastest.TIMED["L3"], "--only=each t|pred", *sizes
    )
    assert [result["rows"] for result in found.values()] == [50, 100]


def test_long_texts(run):
    found = run(long, "benchmarks/long.json", "--only", "2,048", wikipedia=lambda *_: ["A text."])
    assert found["predict, 2,048 tokens"].keys() >= {"tokens_per_second", "peak_gb"}


def test_steps_of_pretraining(run, monkeypatch):
    monkeypatch.setattr(studies, "SIZE", TINY)
    found = run(pretraining, "benchmarks/pretraining.json", SIZE=TINY, ROUNDS=1)["tokens_per_second"]
    assert list(found["scratch"]) == pretraining.SCRATCH.models


def test_shallow_models(run):
    assert run(shallow, "benchmarks/shallow.json", ROUNDS=1)["speedup"]["teacher"] == 1


def test_speed_beside_bert(run):
    found = run(speed, "benchmarks/speed.json", "--only", "SST-2|1 x 16,", UNPADDED={(1, 16): 1}, SHUFFLED_BATCHES=1)
    assert len(found) == 3 and 0 < found["SST-2, shuffled, forward"]["padding"] < 1


def test_the_tables_are_those_that_the_records_give(run):
    run(tables, None, data=False, load_config=lambda _: REAL_MINI)
    for page in Path("docs").glob("*.md"):
        assert page.read_text(encoding="utf-8") == (ROOT / page).read_text(encoding="utf-8"), page


def test_beside_a_release(run):
    Path("runs/release/this").mkdir(parents=True)
    Path("runs/release/this/code").symlink_to(ROOT)
    words = ("--commit", "this", "--only", "model: one short text")
    (found,) = run(release, "benchmarks/release.json", *words, ROOT=ROOT, WORK={}, SECONDS_A_ROW=0).values()
    assert found["rounds"] == release.FEWEST_ROUNDS
