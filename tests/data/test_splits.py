from collections import Counter

import pytest
from datasets import Dataset, DatasetDict
from hypothesis import given, settings
from hypothesis import strategies as st

from transposer_hf.data import Columns, hold_out, without_copies

COLUMNS = Columns(("text",), None, "label")


def table(labels, texts=None, prefix="row"):
    return Dataset.from_dict({"text": texts or [f"{prefix} {row}" for row in range(len(labels))], "label": labels})


def split(train, *, seed=0, stratify=True, max_rows=None, **others):
    return hold_out(DatasetDict(train=train, **others), COLUMNS, stratify=stratify, seed=seed, max_rows=max_rows)


def test_a_file_sorted_by_label_is_split_in_proportion():
    splits = split(table([0] * 160 + [1] * 40))
    assert {name: Counter(part["label"]) for name, part in splits.items()} == {
        "train": {0: 128, 1: 32},
        "validation": {0: 16, 1: 4},
        "test": {0: 16, 1: 4},
    }


def test_the_seed_decides():
    data = table([row / 100 for row in range(100)])
    first, again, other = (split(data, seed=seed, stratify=False)["test"].to_list() for seed in (1, 1, 2))
    assert first == again != other
    assert len(first) == 10


def test_given_splits_are_kept_and_a_lone_validation_split_becomes_test():
    train, dev, test = (table([0, 1] * 25, prefix=prefix) for prefix in ("train", "dev", "test"))
    full = split(train, validation=dev, test=test)
    assert [part.to_list() for part in full.values()] == [part.to_list() for part in (train, dev, test)]
    for splits in (split(train, validation=dev), split(train, test=dev), split(train, validation=dev, test=table([]))):
        assert splits["test"].to_list() == dev.to_list()
        assert splits.num_rows == {"train": 45, "validation": 5, "test": 50}


def test_a_text_stays_only_in_the_last_split_that_has_it():
    train, dev, test = table([0, 1, 0, 1]), table([0, 1], ["row 0", "new"]), table([0, 1, 1], ["ROW  3", "new", "new"])
    splits = without_copies(DatasetDict(train=train, validation=dev, test=test), COLUMNS)
    assert [part["text"][:] for part in splits.values()] == [["row 1", "row 2"], ["row 0"], test["text"][:]]
    with pytest.raises(ValueError, match="Every training text"):
        without_copies(DatasetDict(train=train, test=train), COLUMNS)


def test_validation_is_capped():
    assert split(table([0, 1] * 15_000)).num_rows == {"train": 25_000, "validation": 2000, "test": 3000}


def test_a_much_copied_text_stays_in_train():
    data = table([0, 1] * 10 + [0] * 80, [f"row {row}" for row in range(20)] + ["thanks"] * 80)
    assert all(Counter(split(data, seed=seed)["train"]["text"])["thanks"] == 80 for seed in range(10))


def test_pairs_are_copies_only_if_both_texts_are():
    data = table([0, 1] * 50, ["same"] * 100).add_column("other", [str(row) for row in range(100)])
    splits = hold_out(DatasetDict(train=data), Columns(("text",), "other", "label"), stratify=True, seed=0)
    assert splits.num_rows == {"train": 80, "validation": 10, "test": 10}


def test_max_rows_samples_train_alone_and_keeps_every_class():
    data = table([0] * 300 + [1] * 100 + [2])
    whole, capped = split(data), split(data, max_rows=41)
    assert Counter(capped["train"]["label"]) == {0: 30, 1: 10, 2: 1}
    assert set(capped["train"]["text"]) < set(whole["train"]["text"])
    assert all(capped[name].to_list() == whole[name].to_list() for name in ("validation", "test"))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(st.tuples(st.integers(0, 30), st.integers(0, 6), st.booleans()), max_size=80), seed=st.integers(0, 9)
)
def test_no_row_is_lost_no_text_straddles_and_no_class_leaves_train(rows, seed):
    rows = [(number, 0, False) for number in range(12)] + rows
    texts = [f" TEXT  {number}" if shout else f"text {number}" for number, _, shout in rows]
    labels = [label for _, label, _ in rows]
    splits = split(table(labels, texts), seed=seed)

    assert Counter(tuple(row.values()) for part in splits.values() for row in part) == Counter(
        zip(texts, labels, strict=True)
    )
    numbers = [{text.split()[1] for text in part["text"]} for part in splits.values()]
    assert all(numbers)
    assert sum(map(len, numbers)) == len(set().union(*numbers))
    assert set(splits["train"]["label"]) == set(labels)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([], {}, "no labelled rows to train on"),
        ([0, 1] * 3, {}, "6 different labelled texts.*at least 10"),
        (list(range(20)), {}, "20 classes in 20 different texts"),
        ([0, 1, 2] * 10, {"max_rows": 2}, "--max-rows is 2.*at least 3"),
    ],
)
def test_too_few_rows(labels, options, message):
    with pytest.raises(ValueError, match=message):
        split(table(labels), **options)
