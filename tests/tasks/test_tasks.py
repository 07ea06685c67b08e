import numpy as np
import pytest
from transformers import BertTokenizer

from transposer_hf.tasks import (
    Classification,
    MultiLabel,
    QuestionAnswering,
    Regression,
    TokenClassification,
    encode,
    guess_task,
)

VOCABULARY = "[PAD] [UNK] [CLS] [SEP] [MASK] ada love ##lace met in new york who ? .".split()  # noqa: SIM905
TOKENIZER = BertTokenizer(vocab={token: index for index, token in enumerate(VOCABULARY)})
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def example(text, pair=None, limit=None):
    return next(encode(TOKENIZER, [text], pair and [pair], limit))


@pytest.mark.parametrize(
    ("text", "cells", "task"),
    [
        ("a", ["spam", "ham"], Classification),
        ("a", [True, False], Classification),
        ("a", ["-1", "0", "1"], Classification),
        ("a", [1.0, 5.0], Classification),
        ("a", [str(number % 77) for number in range(1000)], Classification),
        ("a", ["1,5", "2"], Regression),
        ("a", list(range(1000, 1100)), Regression),
        ("a", [["x"], []], MultiLabel),
        ("a", ["['x', 'y']", "[]"], MultiLabel),
        (["a"], [["O"]], TokenClassification),
        ('["a"]', ['["O"]'], TokenClassification),
        ("a", [{"text": ["b"], "answer_start": [0]}], QuestionAnswering),
    ],
)
def test_the_labels_tell_the_task(text, cells, task):
    assert guess_task([text], cells) is task


def test_spellings_of_a_class_are_one_class_in_its_commonest_spelling():
    task = Classification.from_cells(["spam", "Spam", "Spam ", "ham", "NA"])
    assert task.labels == ["ham", "NA", "Spam"]
    assert task.read_label(" SPAM", "", None) == "Spam"


def test_numbered_classes_sort_as_numbers_and_declared_ones_keep_their_order():
    assert Classification.from_cells(["10", 2.0, "2", "-1", "007"]).labels == ["-1", "2", "007", "10"]
    assert Classification.from_cells(["a", "b"], names=["b", "unused", "a"]).labels == ["b", "unused", "a"]


def test_labels_that_cannot_train_are_refused():
    with pytest.raises(ValueError, match="needs two"):
        Classification.from_cells(["yes", "Yes"])
    with pytest.raises(ValueError, match='one label is "many"'):
        Regression.from_cells(["1.5", "many"])


@pytest.mark.parametrize("cell", [["b", "A"], '["a", "b"]', "[a, b]", "b; a", "a|b|a"])
def test_lists_of_labels_in_any_notation(cell):
    assert MultiLabel.from_cells([["a", "b", "c"]]).read_label(cell, "", None) == ["a", "b"]


def test_rows_of_zeros_and_ones_mark_classes():
    task = MultiLabel.from_cells([[0, 1, 1], [1, 0, 0]])
    assert task.read_label([0, 1, 1], "", None) == ["1", "2"]


def test_scores_equal_those_worked_out_on_paper():
    assert Classification().score(list("aaab"), list("aabb")) == pytest.approx(
        {"accuracy": 3 / 4, "macro_f1": (4 / 5 + 2 / 3) / 2}
    )
    assert MultiLabel().score([[], ["a", "b"], ["a"]], [["b"], ["a", "b"], []]) == pytest.approx(
        {"micro_f1": 2 / 3, "macro_f1": 2 / 3}
    )
    assert Regression().score([1, 2, 9], [1, 2, 3]) == pytest.approx(
        {"spearman": 1, "pearson": 8 / np.sqrt(76), "rmse": np.sqrt(12)}
    )
    assert Regression().score([2, 2], [1, 3]) == {"spearman": 0, "pearson": 0, "rmse": 1}


def test_only_whole_entities_count_and_other_tags_get_accuracy():
    scores = TokenClassification(TAGS).score([["B-PER", "O", "O", "B-LOC"]], [["B-PER", "I-PER", "O", "B-LOC"]])
    assert scores == {"f1": 0.5, "precision": 0.5, "recall": 0.5, "accuracy": 0.75}
    speech = TokenClassification(["IN", "NN"])
    assert speech.score([["NN", "IN"]], [["NN", "NN"]]) == {speech.main_metric: 0.5}


@pytest.mark.parametrize(
    ("predicted", "f1", "exact"),
    [("The Eiffel tower!", 1, 1), ("tower of Paris, Paris", 4 / 7, 0), ("", 0, 0), ("London", 0, 0)],
)
def test_an_answer_is_scored_against_the_closest_true_one(predicted, f1, exact):
    answers = {"text": ["Eiffel Tower", "a tower in Paris"], "answer_start": [0, 0]}
    assert QuestionAnswering().score([predicted], [answers]) == pytest.approx({"f1": f1, "exact_match": exact})


def test_the_first_token_of_a_word_carries_its_tag():
    words, tags = ["Ada", "Lovelace", "\u200b", "met", "York."], ["B-PER", "I-PER", "O", "O", "B-LOC"]
    task = TokenClassification(TAGS)
    assert task.targets(example(words), tags)["labels"].tolist() == [-100, 1, 2, -100, 0, 3, -100, -100]

    cut = example(words, limit=4)
    assert cut.cut
    assert task.decode(cut, np.eye(5)[[4, 1, 2, 4]])[0] == ["B-PER", "I-PER", "O", "O", "O"]


def test_running_text_gets_spans_of_characters():
    logits = np.eye(5)[[0, 1, 2, 0, 0, 3, 4, 0, 0]]
    spans, score = TokenClassification(TAGS).decode(example("Ada  Lovelace in New York."), logits)
    assert spans == [
        {"label": "PER", "text": "Ada  Lovelace", "start": 0, "end": 13},
        {"label": "LOC", "text": "New York", "start": 17, "end": 25},
    ]
    assert score == pytest.approx(np.e / (np.e + 4))


def test_an_answer_becomes_its_tokens():
    task, context = QuestionAnswering(), "Lovelace met Ada Lovelace."
    encoded = example("Who?", context)  # [CLS] who ? [SEP] love ##lace met ada love ##lace . [SEP]
    second = task.read_label({"text": ["Lovelace"], "answer_start": [17]}, "", context)
    assert list(task.targets(encoded, second).values()) == [8, 9]
    assert list(task.targets(encoded, task.read_label("met Ada", "", context)).values()) == [6, 7]
    assert list(task.targets(example("Who?", context, limit=8), second).values()) == [0, 0]
    assert task.read_label("Babbage", "", context) is None
    assert task.read_label({"text": [], "answer_start": []}, "", context) is None


@pytest.mark.parametrize("seed", range(5))
def test_the_chosen_answer_is_the_best_of_all_spans_of_the_context(seed):
    words = ["ada", "met", "in", "new", "york"] * 20
    encoded = example("Who?", " ".join(words))
    logits = np.random.default_rng(seed).normal(size=(len(encoded), 2))
    logits[:4] = 100  # the question
    spans = [(first, last) for first in range(100) for last in range(first, min(first + 30, 100))]
    first, last = max(spans, key=lambda span: logits[4 + span[0], 0] + logits[4 + span[1], 1])
    assert QuestionAnswering().decode(encoded, logits)[0] == " ".join(words[first : last + 1])
