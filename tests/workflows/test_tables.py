import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, Value

from transposer_hf.workflows.tables import prepare


def test_rows_without_a_text_or_a_label_are_counted(tmp_path):
    lines = [f"text {index},{['Spam', 'spam ', 'ham'][index % 3]},x" for index in range(30)]
    (tmp_path / "mail.csv").write_text("\n".join(["text,label,other", *lines, ",ham,x", "alone,,x", "too, ,x"]))
    prepared = prepare(tmp_path / "mail.csv")
    assert prepared.skipped == {"without a text": 1, "without a label": 2}
    assert prepared.task.labels == ["ham", "Spam"]
    texts = [text for table in prepared.splits.values() for text in table["text"]]
    assert sorted(texts) == sorted(f"text {index}" for index in range(30))


@pytest.mark.parametrize("feature", [ClassLabel(names=["no", "yes"]), Value("int64")])
def test_a_test_split_of_minus_ones_is_unlabelled_so_validation_scores(feature):
    def table(name, labels):
        columns = {"text": [f"{name} {index}" for index in range(len(labels))], "label": labels}
        return Dataset.from_dict(columns, Features(text=Value("string"), label=feature))

    data = DatasetDict(train=table("a", [0, 1] * 10), validation=table("b", [0, 1]), test=table("c", [-1, -1]))
    prepared = prepare(data)
    assert prepared.splits["test"]["text"][:] == ["b 0", "b 1"]
    assert prepared.task.labels == getattr(feature, "names", ["0", "1"])


def test_several_columns_are_joined_and_given_test_rows_are_used():
    def table(rows):
        return Dataset.from_list([{"subject": f"s{i}", "body": "b" if i else None, "stars": i % 3 - 1} for i in rows])

    prepared = prepare(table(range(2, 32)), text=["subject", "body"], label="stars", test=table(range(2)))
    assert prepared.splits["test"].remove_columns("origin")[:] == {"text": ["s0", "s1\nb"], "label": ["-1", "0"]}


def test_faults_are_named(make_table):
    with pytest.raises(ValueError, match=r"Row 1 .* 2 words and 1 tags"):
        prepare(Dataset.from_dict({"tokens": [["a", "b"]], "ner_tags": [["O"]]}))
    with pytest.raises(ValueError, match="--pair"):
        prepare(make_table(), task="question-answering")
    with pytest.raises(ValueError, match="no class in common"):
        prepare(make_table(), test=Dataset.from_dict({"text": ["a", "b"], "label": [0, 1]}))


@pytest.mark.parametrize("labels", [["950", "1,200"], ["0,5", "1,200,000"], ["3", "1.200,50"], ["2.5", "1,200.5"]])
def test_a_possible_thousands_separator_is_refused(labels):
    table = Dataset.from_dict({"text": [f"house {n}" for n in range(40)], "label": labels * 20})
    with pytest.raises(ValueError, match=f'"{labels[1]}" may have a thousands separator'):
        prepare(table)
    assert set(prepare(table, task="classification").task.labels) == set(labels)


def test_another_decimal_comma_settles_it():
    table = Dataset.from_dict({"text": [f"house {n}" for n in range(40)], "label": ["0,5", "1,250"] * 20})
    assert set(prepare(table).splits["train"]["label"][:]) == {0.5, 1.25}


def test_an_answer_that_is_not_in_its_context_is_reported_as_that():
    rows = [
        {"question": f"where {number}", "context": "in paris", "answers": {"text": [answer], "answer_start": [3]}}
        for number, answer in enumerate(["paris"] * 20 + ["rome"] * 3)
    ]
    assert prepare(Dataset.from_list(rows)).skipped == {"without an answer that is in the context": 3}
