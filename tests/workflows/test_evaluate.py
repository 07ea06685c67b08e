import json

import pytest
from datasets import ClassLabel, Dataset, DatasetDict
from sklearn.metrics import accuracy_score, f1_score
from transformers import AutoConfig, AutoModelForSequenceClassification, pipeline

from transposer_hf import evaluate, finetune, predict
from transposer_hf.reports.evaluation import summary
from transposer_hf.tasks import TASKS, Classification, MultiLabel, Regression, TokenClassification
from transposer_hf.tasks.matching import match_labels
from transposer_hf.workflows.pretrain import texts_of


@pytest.fixture(scope="module")
def classifier(tmp_path_factory, make_table, transposer_folder, quick):
    out = tmp_path_factory.mktemp("classifier")
    finetune(make_table(), out, model=transposer_folder, **quick | {"epochs": 4})
    return out


@pytest.mark.parametrize("kind", ["pairs", *TASKS])
def test_the_scores_are_those_of_finetune_on_its_test_rows(tmp_path, make_table, transposer_folder, quick, kind):
    table = make_table(kind)
    splits = DatasetDict(train=table.select(range(120)), test=table.select(range(120, 160)))
    trained = finetune(splits, tmp_path, model=transposer_folder, **quick | {"epochs": 1})
    results = evaluate(tmp_path, splits)
    assert (results["task"], results["split"], results["rows"]) == (trained["task"], "test", 40)
    assert results["models"]["model"]["scores"] == pytest.approx(trained["models"]["model"]["scores"], abs=1e-3)


def test_two_models_are_scored_as_their_pipelines_would_be(tmp_path, make_table, classifier, bert_folder):
    finetune(make_table(), tmp_path, model=bert_folder, epochs=1)
    texts, true = make_table()[:30]["text"], ["good", "bad", "bad"] * 10
    table = Dataset.from_dict({"text": [*texts, "", "w1"], "label": [*map(str.upper, true), "good", ""]})
    results = evaluate(classifier, table, baseline=tmp_path)
    found = [[x["label"] for x in pipeline("text-classification", str(path))(texts)] for path in (classifier, tmp_path)]
    for model, labels in zip(results["models"].values(), found, strict=True):
        expected = {"accuracy": accuracy_score(true, labels), "macro_f1": f1_score(true, labels, average="macro")}
        assert model["scores"] == pytest.approx(expected)
    assert results["agreement"] == pytest.approx(accuracy_score(*found))
    assert results["skipped"] == {"without a text": 1, "without a label": 1}


def test_hidden_test_labels_give_way_to_the_validation_rows(make_table, classifier):
    rows = make_table(rows=10).cast_column("label", ClassLabel(names=["good", "bad"]))
    results = evaluate(classifier, DatasetDict(train=rows, validation=rows, test=rows.map(lambda _: {"label": -1})))
    assert (results["split"], results["models"]["model"]["scores"]["accuracy"]) == ("validation", 1)
    assert "10 train rows" in summary(evaluate(classifier, DatasetDict(train=rows, test=rows.remove_columns("label"))))


MOODS, GENERIC = ["NEG", "POS"], ["LABEL_0", "LABEL_1"]


@pytest.mark.parametrize(
    ("kind", "classes", "cells", "declared", "expected_classes", "expected_cells"),
    [
        (Classification, [MOODS], ["pos", None, "Neg "], [], [MOODS], ["POS", None, "NEG"]),
        (Classification, [MOODS], [1, "0", 1.0], [], [MOODS], ["POS", "NEG", "POS"]),
        (Classification, [["1", "0"]], [True, "FALSE"], [], [["1", "0"]], ["1", "0"]),
        (Classification, [["2", "1"]], [1], [], [["2", "1"]], ["1"]),
        (Classification, [MOODS], ["good"], ["bad", "good"], [["bad", "good"]], ["good"]),
        (Classification, [["0", "1"], MOODS], [1], [], [["0", "1"]] * 2, ["1"]),
        (Classification, [MOODS, ["pos", "neg"]], [1], [], [MOODS, MOODS[::-1]], ["POS"]),
        (Classification, [MOODS, GENERIC], ["pos"], ["pos", "neg"], [MOODS, MOODS[::-1]], ["POS"]),
        (MultiLabel, [["a", "b", "c"]], ["A; c", []], [], [["a", "b", "c"]], [["a", "c"], []]),
        (MultiLabel, [["a", "b", "c"]], [[1, 0, 1], [0, 0, 0]], [], [["a", "b", "c"]], [["a", "c"], []]),
        (TokenClassification, [["O", "B-X"], ["B-x", "O"]], [[1, 0]], [], [["O", "B-X"], ["B-X", "O"]], [["B-X", "O"]]),
        (Regression, [["value"]], [True, "0,5"], [], [["value"]], ["1", "0,5"]),
    ],
)
def test_labels_are_matched_by_name_or_else_by_order(kind, classes, cells, declared, expected_classes, expected_cells):
    matched = match_labels(list(map(kind, classes)), cells, declared)
    assert ([task.labels for task in matched.tasks], matched.cells) == (expected_classes, expected_cells)


def test_a_match_by_order_is_shown(make_table, classifier, caplog):
    table = make_table(rows=10).map(lambda row: {"mood": int(row["label"] == "good")}, remove_columns="label")
    assert "matched by their order: 0 as bad, 1 as good." in summary(evaluate(classifier, table))
    assert "0 as bad, 1 as good." in caplog.text


def test_lists_of_zeros_and_ones_are_a_match_by_order():
    assert match_labels([MultiLabel(["a", "b"])], [[1, 0]]).by_order == {"position 0": "a", "position 1": "b"}
    assert not match_labels([MultiLabel(["0", "1"])], [[1, 0]]).by_order


def test_a_model_and_its_baseline_leave_out_the_same_rare_classes():
    tasks = [Classification(["a", "b", "c"]), Classification(["A", "B", "C"], rare_labels=["C"])]
    assert [task.rare_labels for task in match_labels(tasks, ["a"]).tasks] == [["c"], ["c"]]


def test_one_hot_columns_are_remembered_and_matched_by_name(tmp_path, make_table, transposer_folder, quick):
    names = ["paris", "good", "ada"]
    table = make_table("multi-label").map(lambda row: {name: int(name in row["label"]) for name in names})
    finetune(table, tmp_path, model=transposer_folder, label=names, **quick | {"epochs": 6})
    for label in (None, names[::-1]):
        results = evaluate(tmp_path, table, label=label)
        assert (results["models"]["model"]["scores"]["micro_f1"], results["by_order"]) == (1, {})
    assert 'the label "ada", "good", "paris"' in summary(results)


def test_a_stray_class_does_not_lower_macro_f1(tmp_path, make_table, transposer_folder, quick):
    table = make_table().map(lambda row, at: {"label": "goood" if at == 130 else row["label"]}, with_indices=True)
    splits = DatasetDict(train=table.select(range(120)), test=table.select(range(120, 160)))
    for results in (finetune(splits, tmp_path, model=transposer_folder, **quick), evaluate(tmp_path, splits)):
        scores = results["models"]["model"]["scores"]
        assert scores == pytest.approx({"accuracy": 39 / 40, "macro_f1": (1 + 38 / 39) / 2})
    assert "left out of macro F1, for having too few rows: 1." in summary(results)


def test_a_label_studio_export_is_scored_and_predicted(tmp_path, make_table, classifier):
    rows = make_table(rows=10)
    tasks = [
        {
            "data": {"text": row["text"]},
            "annotations": [{"result": [{"type": "choices", "value": {"choices": [row["label"]]}}]}],
        }
        for row in rows
    ]
    assert evaluate(classifier, Dataset.from_list(tasks))["models"]["model"]["scores"]["accuracy"] == 1
    (tmp_path / "in.json").write_text(json.dumps(tasks))
    predict(classifier, tmp_path / "in.json", tmp_path / "out.json")
    written = json.loads((tmp_path / "out.json").read_text())
    assert [row["prediction"] for row in written] == rows["label"][:]
    assert [{key: row[key] for key in row.keys() - {"prediction", "score"}} for row in written] == tasks
    assert sorted(texts_of(tmp_path / "in.json", (), None, 0)) == sorted(rows["text"][:])


def test_a_regressor_with_three_outputs_gives_three_numbers(tmp_path, bert_folder, word_tokenizer):
    model = AutoModelForSequenceClassification.from_pretrained(bert_folder, num_labels=3, problem_type="regression")
    for part in (model, word_tokenizer):
        part.save_pretrained(tmp_path / "model")
    table = Dataset.from_dict({"text": ["w1 good"], "label": [0.5]})
    predict(tmp_path / "model", table, tmp_path / "out.jsonl")
    logits = model(**word_tokenizer("w1 good", return_tensors="pt")).logits[0].tolist()
    written = json.loads((tmp_path / "out.jsonl").read_text())
    assert written == {"text": "w1 good", "label": 0.5, "prediction": pytest.approx(logits, abs=1e-5)}
    with pytest.raises(ValueError, match="predicts 3 numbers"):
        evaluate(tmp_path / "model", table)


@pytest.mark.parametrize(
    ("task", "cells", "message"),
    [
        (Classification(MOODS), ["POS", "neutral"], 'no class "neutral". Its classes are: NEG, POS'),
        (Classification(MOODS), [1, 2], 'no class "1"'),
        (Classification(GENERIC), ["good", "bad"], 'no class "bad"'),
        (Classification(["1", "2", "3"]), [0, 1], 'no class "0"'),
        (MultiLabel(["a", "b"]), [[0, 1, 0]], "3 zeros and ones"),
        (TokenClassification(["O", "B-PER"]), [[[0, 1, "LOC"]]], 'no class "LOC"'),
        (TokenClassification(["NOUN", "PER"]), [[[0, 1, "PER"]]], "only with IOB tags"),
        (Regression(["value"]), [1, "high"], "needs numbers"),
    ],
)
def test_a_label_that_the_model_lacks_is_refused(task, cells, message):
    with pytest.raises(ValueError, match=message):
        match_labels([task], cells)


def test_a_model_without_a_head_or_with_another_is_refused(
    tmp_path, make_table, classifier, bert_folder, word_tokenizer
):
    with pytest.raises(ValueError, match="no head"):
        evaluate(bert_folder, make_table())
    AutoConfig.from_pretrained(bert_folder, architectures=["BertForTokenClassification"]).save_pretrained(tmp_path)
    word_tokenizer.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="baseline is for token-classification"):
        evaluate(classifier, make_table(), baseline=tmp_path)
