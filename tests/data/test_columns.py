import pytest
from datasets import Dataset

from transposer_hf.data import Columns, find_columns

ROWS = range(12)
PROSE = [f"this is sentence number {row}" for row in ROWS]
CLASSES = ["spam"] * 6 + ["ham"] * 6
NUMBERS = [str(row) for row in ROWS]


def find(columns, **options):
    return find_columns(Dataset.from_dict(columns), "reviews.csv", **options)


@pytest.mark.parametrize(
    ("text", "pair"),
    [("sentence1", "sentence2"), ("Premise", "Hypothesis"), ("question", "sentence"), ("Text A", "Text B")],
)
def test_usual_pairs(text, pair):
    assert find({pair: PROSE, text: PROSE, "LABEL": CLASSES, "idx": NUMBERS}) == Columns((text,), pair, "LABEL")


def test_tagged_tokens():
    table = {"id": NUMBERS, "tokens": [["a"]] * 12, "pos_tags": [[1]] * 12, "ner_tags": [[0]] * 12}
    assert find(table) == Columns(("tokens",), None, "ner_tags")


def test_question_answering():
    answers = [{"text": ["this"], "answer_start": [0]}] * 12
    table = {"title": CLASSES, "context": PROSE, "question": PROSE, "answers": answers}
    assert find(table) == Columns(("question",), "context", "answers")


@pytest.mark.parametrize(
    "text",
    [PROSE, [f"这部电影非常好看我喜欢{row}" for row in ROWS], PROSE[:4] * 3],
    ids=["prose", "chinese", "repeated"],
)
@pytest.mark.parametrize(
    "label", [CLASSES, [row > 5 for row in ROWS], [f"{row},5" for row in ROWS], [["a", str(row)] for row in ROWS]]
)
def test_unusual_names_are_found_by_content(text, label):
    bookkeeping = {
        "Nr": NUMBERS,
        "userId": ["u1", "u2"] * 6,
        "Quelle": [f"https://example.org/{row}" for row in ROWS],
        "Datum": ["2024-01-01", "2024-01-02"] * 6,
        "Jahr": ["2024"] * 12,
    }
    assert find({**bookkeeping, "Urteil": label, "Inhalt": text}) == Columns(("Inhalt",), None, "Urteil")


def test_a_usual_name_does_not_make_classes_the_text():
    assert find({"review": CLASSES, "Inhalt": PROSE}) == Columns(("Inhalt",), None, "review")


@pytest.mark.parametrize("sparse", ["text", "comment", "Notiz"])
def test_a_column_that_is_nearly_empty_does_not_compete(sparse):
    prose, notes = [f"this is sentence number {row}" for row in range(200)], ["do check this", "ask Ada about it"]
    table = {sparse: notes + [""] * 198, "Inhalt": prose, "Urteil": ["a", "b"] * 100, "Marke": [*"xxyy"] + [None] * 196}
    assert find(table) == Columns(("Inhalt",), None, "Urteil")
    assert find({sparse: table[sparse], "Nr": list(range(200))}, labelled=False).text == (sparse,)


def test_given_names_win_in_any_letter_case():
    table = {"Subject": PROSE, "Body": PROSE, "text": PROSE, "label": CLASSES, "Desk": CLASSES}
    assert find(table, text=["subject", "BODY"], label="desk") == Columns(("Subject", "Body"), None, "Desk")
    assert find(table, pair="body") == Columns(("text",), "Body", "label")


def test_no_label_is_needed_to_predict():
    assert find({"Inhalt": PROSE, "label": CLASSES}, labelled=False) == Columns(("Inhalt",), None, None)
    assert find({"column_1": ["ok"]}, labelled=False) == Columns(("column_1",), None, None)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"id": NUMBERS, "body": PROSE}, {"label": "mood"}, 'no column "mood". Its columns are: id, body. .*--label'),
        ({"en": PROSE, "de": PROSE}, {}, r"could be the text \(en, de\).*--text.*--pair"),
        ({"body": PROSE, "Desk": CLASSES, "Mood": CLASSES}, {}, r"could be the label \(Desk, Mood\).*--label"),
        ({"body": PROSE, "topic": CLASSES, "sentiment": CLASSES}, {}, r"label \(topic, sentiment\)"),
        ({"id": NUMBERS, "label": CLASSES}, {}, "no text column.*--text"),
        ({"id": NUMBERS, "text": PROSE}, {}, "no label column.*--label"),
        ({"text": PROSE}, {"text": ["text"], "label": "Text"}, "named twice"),
    ],
)
def test_doubt_lists_the_columns_and_names_the_flag(table, options, message):
    with pytest.raises(ValueError, match=message):
        find(table, **options)
