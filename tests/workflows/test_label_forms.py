"""Labels as people and annotation tools write them, read by `prepare`."""

import json

import numpy as np
import pytest
from datasets import Dataset

from transposer_hf.workflows.tables import prepare

TEXTS = [f"Ada wrote note {number}" for number in range(40)]
ADA = {"start": 0, "end": 3, "label": "PER"}


def table_of(rows, as_text=False):
    """Nested cells are structs, or JSON text as in a CSV file."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name) for row in rows] for name in names}
    if as_text:
        columns = {
            name: [json.dumps(cell) if isinstance(cell, list | dict) else cell for cell in cells]
            for name, cells in columns.items()
        }
    return Dataset.from_dict(columns)


def read(rows, as_text=False, **options):
    """The task, the first texts' labels, and the rows left out. `rows` are repeated over 40 texts."""
    filled = [json.loads(json.dumps(rows[n % len(rows)]).replace("TEXT", text)) for n, text in enumerate(TEXTS)]
    prepared = prepare(table_of(filled, as_text), **options)
    labels = {row["text"]: row["label"] for split in prepared.splits.values() for row in split}
    return prepared.task.name, [labels.get(text) for text in TEXTS[: len(rows)]], prepared.skipped


def read_cells(cells, **options):
    return read([{"text": "TEXT", "label": cell} for cell in cells], **options)


def task(*annotations):
    return {"id": 1, "data": {"text": "TEXT"}, "annotations": annotations, "created_at": "2026-01-01T09:00:00Z"}


def choice(*names, **flags):
    return {"result": [{"from_name": "mood", "type": "choices", "value": {"choices": names}}], **flags}


SPAN = {"start": 0, "end": 3, "text": "Ada", "labels": ["PER"]}
MARKED = {"result": [{"from_name": "ner", "type": "labels", "value": SPAN}, {"type": "relation"}]}
FLAT = {"text": "TEXT", "annotator": 1, "annotation_id": 1, "lead_time": 2.5}
NO_LABEL, REJECTED = {"without a label": 10}, {"rejected or ignored in annotation": 20}
TOOLS = {
    "Label Studio spans": (
        [task(MARKED), task({"result": []}), task(MARKED | {"was_cancelled": True}), task(MARKED)],
        ("entity-spans", [[ADA], [], None, [ADA]], NO_LABEL),
    ),
    "Label Studio choices": (
        [task(choice("a"), choice("b")), task(choice("a", ground_truth=True), choice("b")), task(), task(choice("a"))],
        ("classification", ["b", "a", None, "a"], NO_LABEL),
    ),
    "Label Studio multiple choices": (
        [task(choice("a", "b")), task({"result": []})],
        ("multi-label", [["a", "b"], []], {}),
    ),
    "Label Studio flat spans": (
        [
            FLAT | {"ner": [SPAN]},
            FLAT | {"lead_time": 1.5},
            FLAT | {"annotation_id": None},
            FLAT | {"ner": [SPAN | {"end": 4}], "annotator": 2},
        ],
        ("entity-spans", [[ADA], [], None, [ADA]], NO_LABEL),
    ),
    "Label Studio flat choices": (
        [FLAT | {"mood": '{"choices": ["a, b", "c"]}'}, FLAT | {"mood": "a, b", "annotator": 2, "lead_time": 1.5}],
        ("multi-label", [["a, b", "c"], ["a, b"]], {}),
    ),
    "Label Studio flat ratings": (
        [FLAT | {"quality": [{"rating": 1}]}, FLAT | {"quality": [{"rating": 5}]}],
        ("classification", ["1", "5"], {}),
    ),
    "Prodigy spans": (
        [
            {"text": "TEXT", "tokens": [{"text": "Ada"}], "answer": answer} | spans
            for answer in ("accept", "ignore")
            for spans in ({"spans": [ADA]}, {})
        ],
        ("entity-spans", [[ADA], [], None, None], REJECTED),
    ),
    "Prodigy labels": (
        [{"text": "TEXT", "label": label, "answer": answer} for answer in ("accept", "reject") for label in "ab"],
        ("classification", ["a", "b", None, None], REJECTED),
    ),
    "Prodigy yes or no": (
        [{"text": "TEXT", "label": "RUDE", "answer": answer} for answer in ("accept", "reject")],
        ("classification", ["RUDE", "not RUDE"], {}),
    ),
    "Prodigy options": (
        [{"text": "TEXT", "accept": [name], "answer": "accept"} for name in "ab"],
        ("classification", ["a", "b"], {}),
    ),
    "cats": (
        [{"text": "TEXT", "cats": {"A": score, "B": 1 - score}} for score in (1.0, 0.0)],
        ("classification", ["A", "B"], {}),
    ),
    "cats that overlap": (
        [{"text": "TEXT", "cats": {"A": score, "B": score}} for score in (True, False)],
        ("multi-label", [["A", "B"], []], {}),
    ),
    "one cat": ([{"text": "TEXT", "cats": {"A": n}} for n in (1, 0)], ("classification", ["A", "not A"], {})),
}


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("tool", TOOLS)
def test_annotation_tools(tool, as_text):
    rows, expected = TOOLS[tool]
    assert read(rows, as_text) == expected


def test_several_label_studio_controls_need_a_choice():
    rows = [task({"result": MARKED["result"] + choice(name)["result"]}) for name in "ab"]
    with pytest.raises(ValueError, match=r"could be the label \(ner, mood\)"):
        read(rows)
    assert read(rows, label="mood")[1] == ["a", "b"]


def test_one_hot_columns():
    def rows(*marks):
        return [{"text": "TEXT", "late": late, "damp": damp} for late, damp in marks]

    label = ["late", "damp"]
    several = rows(("1", "TRUE"), ("0", "0"), ("", "x"), ("", ""))
    assert read(several, label=label) == ("multi-label", [label, [], ["damp"], None], NO_LABEL)
    assert read(rows((1, 0), (0, 1)), label=label) == ("classification", label, {})
    assert read(rows((1, 0), (0, 1)), label=label, task="multi-label")[1] == [["late"], ["damp"]]
    with pytest.raises(ValueError, match=r'Row 2 .* "3" in "damp"'):
        read(rows((1, 0), (0, 3)), label=label)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["3.1", "N/A", "4", "2.5"], {}, ("regression", [3.1, None, 4, 2.5], NO_LABEL)),
        (["0", "NA", "1", "1"], {}, ("classification", ["0", None, "1", "1"], NO_LABEL)),
        (["0", "NA", "1"], {"task": "classification"}, ("classification", ["0", "NA", "1"], {})),
        (["EU", "NA"], {}, ("classification", ["EU", "NA"], {})),
        (["0", "1", "0,1"], {"task": "multi-label"}, ("multi-label", [["0"], ["1"], ["0", "1"]], {})),
        (["0", "1", "2", "0,1,2"], {}, ("multi-label", [["0"], ["1"], ["2"], ["0", "1", "2"]], {})),
        (["a", "b", "a; b"], {}, ("multi-label", [["a"], ["b"], ["a", "b"]], {})),
        (["yes, often", "yes", "no"], {}, ("classification", ["yes, often", "yes", "no"], {})),
        (["4", "4,5", "5"], {}, ("regression", [4, 4.5, 5], {})),
        (["['a' 'b']", "['b']"], {}, ("multi-label", [["a", "b"], ["b"]], {})),
        ([[True, False], [True, True]], {}, ("multi-label", [["0"], ["0", "1"]], {})),
        (["caf\u00e9", "cafe\u0301", "caf\u00e9", "tea"], {}, ("classification", ["caf\u00e9"] * 3 + ["tea"], {})),
    ],
)
def test_label_cells(cells, options, expected):
    assert read_cells(cells, **options) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["0", "1", "2", "0,2"], "--task multi-label or --task regression"),
        (["1.5", "2.5", "3.5", "4.5", "5.5", "6.5", "7.5", "ask us"], 'one label is "ask us"'),
        (["$3.10", "$4.25"], "without units"),
        ([[0.2, 0.8], [0.6, 0.4]], "lists of decimal numbers"),
        ([str(np.arange(2000)), "[1 2]"], "was shortened"),
    ],
)
def test_unclear_labels_are_refused(cells, message):
    with pytest.raises(ValueError, match=message):
        read_cells(cells)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("name", [None, "classification", "multi-label", "token-classification"])
@pytest.mark.parametrize("nest", [lambda x: {"name": x}, lambda x: [{"name": x}], lambda x: [[x]]])
def test_an_object_or_a_nested_list_is_never_a_class(nest, name, as_text):
    with pytest.raises(ValueError, match="is a list or an object"):
        read_cells([nest("a"), nest("b")], as_text=as_text, task=name)


def test_words_and_tags_that_numpy_printed():
    words, tags = [text.split() for text in TEXTS], ["B-PER", "O", "O", "O"]
    rows = [{"tokens": str(np.array(row, object)), "ner_tags": str(np.array(tags, object))} for row in words]
    test = prepare(table_of(rows)).splits["test"]
    assert all(row["text"] in words and row["label"] == tags for row in test) and len(test) == 4


@pytest.mark.parametrize("tags", ["B-PER O O O", ["B-PER", "O", "O", "O"]])
def test_tags_beside_a_text_with_spaces(tags):
    prepared = prepare(table_of([{"text": text, "label": tags} for text in TEXTS]))
    assert (prepared.task.name, prepared.splits["test"]["label"][0]) == ("token-classification", ["B-PER", *"OOO"])


def test_one_odd_row_does_not_change_the_format():
    rows = [{"tokens": str(text.split()), "tags": "['NOUN', 'VERB', 'NOUN', 'NUM']"} for text in TEXTS]
    with pytest.raises(ValueError, match=r"Row 41 .* 1 words and 4 tags"):
        prepare(table_of([*rows, rows[0] | {"tokens": "broken"}]))
    answers = zip("abab", ("accept", "accept", "reject", "maybe"), strict=True)
    assert read([{"text": "TEXT", "label": x, "answer": y} for x, y in answers])[1] == ["a", "b", None, None]


def test_an_empty_text_column_is_named():
    with pytest.raises(ValueError, match='No training row has both a text in "text"'):
        read([{"text": "", "label": label} for label in "ab"])


@pytest.mark.parametrize(
    "answers",
    [
        str({"text": np.array(["Ada"], object), "answer_start": np.array([0], np.int32)}),
        [{"text": "Ada", "answer_start": 0}],
        ["Ada"],
    ],
)
def test_answers(answers):
    found = read([{"question": "TEXT", "context": "Ada wrote.", "answers": answers}])
    assert found == ("question-answering", [{"text": ["Ada"], "answer_start": [0]}], {})


def test_stray_classes_are_named_but_small_classes_are_not(caplog):
    assert prepare(Dataset.from_dict({"text": TEXTS, "label": [*"ab" * 19, "aa", "2017"]})).task.rare_labels == [
        "aa",
        "2017",
    ]
    assert '"aa", "2017"' in caplog.text
    assert prepare(Dataset.from_dict({"text": TEXTS, "label": list(range(10)) * 4})).task.rare_labels == []
