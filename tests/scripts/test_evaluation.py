from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from datasets import Dataset, DatasetDict
from transformers import AutoConfig, AutoModel

from training.evaluation import ablations, defaults, downstream, embeddings, long_text, nano, passages
from training.evaluation.contenders import fill_every_row
from training.evaluation.windows import WINDOW, PooledBert
from training.jobs import ROOT, TEACHER
from training.pages import __main__ as pages
from training.sources import load
from transposer_hf.tasks import Classification

from .tiny_data import ROWS


def test_ablations(run):
    found = run(ablations, "model_cards/ablations/results.json", "--only", r"same\.0", FIT_STEPS=2, RECALL_STEPS=2)
    assert found["fit.no-same.0"]["error"] > 0 and found["recall.no-same.0"]["accuracy"].keys() == {"256", "4096"}


def test_the_defaults_of_finetune(run):
    cases = {"many": ("SST-2", partial(load, "sst2"))}
    found = run(defaults, "model_cards/mini/defaults.json", CASES=cases)["many.mini"]
    assert found["scores"].keys() == {"mini", "tfidf"} and found["rows"]["test"] == ROWS


def test_fine_tuning_on_public_tasks(run):
    found = run(downstream, "model_cards/mini/downstream.json", "--only", r"(imdb|conll2003)\.(mini|t[a-z-]+)\.0")
    assert len(found) == 7 and "f1" in found["conll2003.teacher.0"]["scores"]


def test_the_score_of_the_commonest_label(monkeypatch):
    rows = {"text": ["w1", "w2", "w3", "w4"], "label": ["a", "b", "b", "b"]}
    splits = DatasetDict(test=Dataset.from_dict(rows))
    monkeypatch.setattr(downstream, "prepared", lambda *_: SimpleNamespace(task=Classification(), splits=splits))
    assert downstream.commonest_label("rte", None)["scores"] == pytest.approx({"accuracy": 3 / 4, "macro_f1": 3 / 7})


@pytest.mark.parametrize(("ours", "teachers", "learned"), [(0.4, 0.5, False), (0.4, 0.6, True), (0.6, 0.4, True)])
def test_a_task_gets_a_share_if_either_model_beats_one_label(monkeypatch, ours, teachers, learned):
    scores = {"mini": [ours], "teacher": [teachers], "teacher-mean": [], "commonest": [0.5]}
    monkeypatch.setattr(pages.mini, "scores", lambda _, model: scores[model])
    assert pages.mini.learned("rte") == learned


def test_embeddings(run):
    found = run(embeddings, "model_cards/mini/embeddings.json", "--only", "mini|teacher")
    assert len(found) == 8 and found["scifact.mini"]["score"] == pytest.approx(1)


def test_one_deciding_sentence(run):
    articles = {split: range(start, ROWS, 3) for start, split in enumerate(long_text.ARTICLES)}
    sizes = {"ARTICLES": articles, "DOCUMENTS": 40, "TESTS": {600: 2}, "SHORT": (4, 8), "LONG": (8, 16)}
    found = run(long_text, "model_cards/mini/long_text.json", "--only", r"max\..*0", **sizes)
    assert [list(result["accuracy"]) for result in found.values()] == [["600"], ["600"]]


def test_the_scores_of_nano(run):
    found = run(nano, "model_cards/nano/scores.json", "--only", r"^(stsb|qmsum|banking77|tuned-sst2)\.nano$")
    assert len(found) == 4 and found["qmsum.nano"]["score"] == pytest.approx(1)


def test_passages_among_others(run):
    found = run(passages, "model_cards/mini/passages.json", MOST_ARTICLES=0, LENGTHS=(128, 512))["cosines"]
    assert all(cosines["128"] == pytest.approx(1) and cosines["512"] < 1 for cosines in found.values())


def test_the_cards_are_those_that_the_records_give(run):
    run(pages, None, data=False)
    for page in [Path("README.md"), *Path("model_cards").rglob("*.md")]:
        assert page.read_text(encoding="utf-8") == (ROOT / page).read_text(encoding="utf-8"), page


def test_fnet_gets_a_text_repeated_to_one_length_in_any_batch():
    shape = {"vocab_size": 9, "hidden_size": 8, "num_hidden_layers": 1, "intermediate_size": 8, "pad_token_id": 0}
    model = AutoModel.from_config(AutoConfig.for_model("fnet", **shape)).eval()
    expected = model(torch.tensor([[3, 4, 5, 4, 5, 4]]))[0][0, :3]
    fill_every_row(model, 6)
    for batch in ([[3, 4, 5]], [[3, 4, 5, 0], [3, 6, 7, 8]]):
        torch.testing.assert_close(model(torch.tensor(batch))[0][0, :3], expected)


@pytest.mark.parametrize(("pooling", "reduce"), [("mean", torch.mean), ("max", torch.amax)])
def test_the_teacher_on_windows_pools_each_window_as_if_it_ran_alone(stand_ins, pooling, reduce):
    torch.manual_seed(0)
    model = PooledBert(stand_ins / TEACHER, Classification.from_cells(["a", "b"], []), pooling).eval()
    texts = [torch.randint(1, 9, (length,)) for length in (2 * WINDOW + 7, WINDOW, 5)]
    ids = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True)
    for text, logits in zip(texts, model(ids, (ids > 0).long())["logits"], strict=True):
        windows = [torch.cat([text[:1], part, text[-1:]]) for part in text[1:-1].split(WINDOW - 2)]
        states = torch.cat([model.base_model(window[None])[0][0] for window in windows])
        torch.testing.assert_close(logits, model.classifier(reduce(states, 0)))
