import io
import random
import re

import pytest
from bs4 import BeautifulSoup
from matplotlib.image import imread
from transformers import AutoConfig, AutoModel, pipeline

from transposer_hf import embed, finetune, inspect
from transposer_hf.reports.inspection import COLUMNS, Decision, wrap
from transposer_hf.workflows.inspect import examine

from ..conftest import FILLER


@pytest.fixture(scope="module")
def classifier(tmp_path_factory, make_table, transposer_folder, quick):
    out = tmp_path_factory.mktemp("moods")
    finetune(make_table(), out, model=transposer_folder, **quick)
    return out


@pytest.mark.parametrize("seed", range(6))
def test_removing_the_strongest_word_changes_the_prediction_more_than_removing_any_other(classifier, seed):
    generator, classify = random.Random(seed), pipeline("text-classification", str(classifier), top_k=None)
    words = [*generator.sample(FILLER, 7), ["good", "bad"][seed % 2], "ada"]
    generator.shuffle(words)
    found = examine(classifier, " ".join(words))

    def probability(without):
        (scores,) = classify(" ".join(word for word in words if word != without))
        return next(score["score"] for score in scores if score["label"] == found.decision.label)

    assert found.decision.result["score"] == pytest.approx(probability(None), abs=1e-5)
    assert found.strongest[0][0] == min(words, key=probability) == found.decision.label


def test_an_encoders_strongest_word_is_the_one_whose_removal_moves_its_vector_most():
    words = ["we", "talked", "about", "the", "volcano", "for", "a", "while"]
    vectors = embed("mini", [" ".join(word for word in words if word != without) for without in (None, *words)])
    assert examine("mini", " ".join(words)).strongest[0][0] == words[(vectors[1:] @ vectors[0]).argmin()] == "volcano"


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"prediction": "good", "score": 0.99999}, "good, with a probability of 99.9%"),
        ({"prediction": 1234.5}, "1,234.500"),
        ({"prediction": [], "score": 0.6}, "no class (the least certain choice has a probability of 60.0%)"),
    ],
)
def test_the_headline_suits_the_task(result, expected):
    assert Decision(result, "good").describe() == f"Prediction: {expected}"


def test_the_picture_has_every_word_in_a_place_of_its_own(transposer_folder):
    text = "good, w1\n\nparis " * 40
    placed = wrap(examine(transposer_folder, text).shaded)
    assert "".join(run for _, _, run, _ in placed).replace(" ¶ ", "") == "".join(text.split())
    cells = [(line, column + offset) for line, column, run, _ in placed for offset in range(len(run))]
    assert cells == sorted(set(cells)) and max(column for _, column in cells) < COLUMNS


def test_the_page_stands_alone_and_keeps_the_text_as_text(tmp_path, classifier):
    text = 'good <script>alert(1)</script> & $w1$ {{ 7 * 7 }}\n"ada" 猫 \\frac'
    inspect(classifier, text, tmp_path / "page.html")
    page = BeautifulSoup((tmp_path / "page.html").read_text(encoding="utf-8"), "html.parser")
    assert page.select_one(".text").text == text
    assert re.fullmatch(r"Prediction: good, with a probability of \d\d\.\d%", page.h1.text)
    assert page.h1.find_next_sibling().select_one("span").text == "good"
    assert not page.select("script, link, a")
    assert [image["src"][:22] for image in page.select("img")] == ["data:image/png;base64,"] * 2
    assert len(page.select("details tr")) == 2 * (1 + 2 * 4)  # layers * (header + heads * slots)
    with pytest.raises(FileExistsError):
        inspect(classifier, text, tmp_path / "page.html")


def test_a_long_text_through_every_mixer_makes_a_picture(tmp_path, transposer_folder, word_tokenizer):
    mixers = ["transposition", "paper", "attention"]
    AutoModel.from_config(
        AutoConfig.from_pretrained(transposer_folder, num_hidden_layers=3, mixers=mixers)
    ).save_pretrained(tmp_path)
    word_tokenizer.save_pretrained(tmp_path)
    found = inspect(tmp_path, "w1 w2 good " * 300, tmp_path / "picture.PNG")
    assert imread(io.BytesIO((tmp_path / "picture.PNG").read_bytes())).std() > 0.05
    assert [len(layer.slots) for layer in found.layers] == [8, 0, 0]
    for slot in found.layers[0].slots:  # the text has five different words, with its two special tokens
        assert sum(share for _, share in slot.gathers) == pytest.approx(1, abs=1e-5)


def test_what_cannot_be_inspected_is_refused(tmp_path, bert_folder, transposer_folder):
    for model, text, name, message in [
        (bert_folder, "good", "a.html", "only a Transposer"),
        (transposer_folder, " ", "a.html", "no words"),
        (transposer_folder, "w1 " * 20_000, "a.html", "16,384 tokens"),
        (transposer_folder, "good", "a.pdf", "known format"),
    ]:
        with pytest.raises(ValueError, match=message):
            inspect(model, text, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_model_of_pairs_needs_both_texts(tmp_path, make_table, transposer_folder, quick):
    finetune(make_table("pairs"), tmp_path, model=transposer_folder, **quick)
    with pytest.raises(ValueError, match="--pair"):
        examine(tmp_path, "w1")
    found = examine(tmp_path, "w1", "w2 bad ada w3")
    assert (found.strongest[0][0], max(found.shaded, key=lambda run: run[1])) == ("bad", ("bad", 1))
    assert "".join(run for run, _ in found.shaded) == "w1\nw2 bad ada w3"
