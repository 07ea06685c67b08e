"""Calibration, the figures by class and confidence, and entity spans."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from transposer_hf.tasks import Classification, EntitySpans, guess_task
from transposer_hf.tasks.calibration import temperature
from transposer_hf.tasks.entity_spans import as_span
from transposer_hf.tasks.token_classification import word_spans


@pytest.mark.parametrize("true", [0.5, 3.0])
def test_the_temperature_that_made_the_labels_is_found(true):
    random = np.random.default_rng(0)
    rows = [random.normal(0, true, (20_000, width)) for width in (2, 5)]
    labelled = [(logits, (logits / true + random.gumbel(size=logits.shape)).argmax(1)) for logits in rows]
    assert temperature(labelled) == pytest.approx(true, rel=0.03)


def test_twenty_right_rows_do_not_give_certainty():
    logits = np.array([[0.0, 9.0]] * 20)
    assert softmax(logits[0] / temperature([(logits, np.ones(20, int))]))[1] == pytest.approx(21 / 22)
    assert temperature([]) == 1


def test_the_figures_by_class_are_scikit_learns():
    random, names = np.random.default_rng(0), ["a", "b", "c"]
    true, found = (random.choice(names, 200, p=odds).tolist() for odds in ([0.7, 0.2, 0.1], [0.5, 0.5, 0]))
    scores = random.random(200)
    details = Classification(names).details(list(zip(found, scores, strict=True)), true)

    expected = np.transpose(precision_recall_fscore_support(true, found, average=None, zero_division=0))
    np.testing.assert_allclose([list(details["by_class"][name].values()) for name in names], expected)
    matrix = np.zeros((3, 3))
    for cell in details["confusion"]:
        matrix[names.index(cell["true"]), names.index(cell["predicted"])] = cell["rows"]
    np.testing.assert_equal(matrix, confusion_matrix(true, found))
    for row in details["by_confidence"]:
        kept = scores >= row["least_score"]
        assert (row["share"], row["scores"]["accuracy"]) == (kept.mean(), np.equal(true, found)[kept].mean())


@pytest.mark.parametrize(
    "cell",
    [
        [{"start": 0, "end": 8, "label": "PER"}],
        '[{"Start": 0, "End": 9, "type": "per"}]',
        [[0, 8, "PER"]],
        [["0", "8", "PER"]],
        "[(0, 8, 'PER')]",
    ],
)
def test_spans_as_tools_write_them(cell):
    assert guess_task(["Ada King wrote."], [cell, []]) is EntitySpans
    task = EntitySpans.from_cells([[[0, 1, "PER"]], cell])
    assert task.labels == ["O", "B-PER", "I-PER"]
    assert task.read_label(cell, "Ada King wrote.", None) == [{"start": 0, "end": 8, "label": "PER"}]


@pytest.mark.parametrize(
    ("cell", "message"),
    [([[0, 40, "PER"]], "15 characters"), ([[0, 8, "PER"], [4, 8, "PER"]], "overlap"), ("Ada", "not a list of spans")],
)
def test_spans_that_cannot_be_learned_are_refused(cell, message):
    with pytest.raises(ValueError, match=message):
        EntitySpans(["O", "B-PER", "I-PER"]).read_label(cell, "Ada King wrote.", None)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_offsets_that_counted_two_characters_for_a_line_break(ending):
    typed, read = f"Hi{ending}{ending}Ada wrote{ending}to Tom", "Hi\n\nAda wrote\nto Tom"
    cell = [[typed.index(name), typed.index(name) + 3, "PER"] for name in ("Ada", "Tom")]
    spans = EntitySpans(["O", "B-PER", "I-PER"]).read_label(cell, read, None)
    assert [read[span["start"] : span["end"]] for span in spans] == ["Ada", "Tom"]


def test_a_script_without_spaces_is_tagged_by_character():
    assert word_spans("张三在IBM工作.") == [(0, 1), (1, 2), (2, 3), (3, 6), (6, 7), (7, 8), (8, 9)]


def test_a_span_may_have_the_class_0():
    assert as_span({"start": 0, "end": 3, "label": 0}) == as_span([0, 3, 0]) == {"start": 0, "end": 3, "label": 0}


def test_macro_f1_is_scikit_learns_over_the_classes_that_are_not_rare():
    true, found = np.random.default_rng(0).choice([*"abcd"], (2, 100)).tolist()
    expected = precision_recall_fscore_support(true, found, labels=[*"abc"], average="macro")[2]
    assert Classification([*"abcd"], ["d"]).score(found, true)["macro_f1"] == pytest.approx(expected)
