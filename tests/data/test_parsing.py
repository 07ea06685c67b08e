import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from transposer_hf.data.parsing import as_literal, as_number

LISTS = st.one_of(
    st.lists(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=6), max_size=30),
    st.lists(st.integers(-999, 999), max_size=30),
    st.lists(st.integers(-99, 99).map(lambda number: number / 4), max_size=30),
    st.lists(st.booleans(), max_size=30),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(LISTS)
def test_a_list_is_read_back_however_it_was_printed(items):
    array = np.array(items)
    for text in (str(array), str(np.array(items, object)), str(list(array))):
        assert as_literal(text) == items
    assert as_literal(str({"key": array})) == {"key": items} or not items
    assert as_literal(json.dumps(items, ensure_ascii=False)) == items


def test_an_array_of_objects():
    spans = [{"start": 0, "label": "it's"}, {"start": 5, "label": None}]
    assert as_literal(str(np.array(spans))) == spans


@pytest.mark.parametrize(
    "text", ["[deleted]", "[...]", "[1] a note", "{name}", "['open", "[" * 5000, "[" + "\\'" * 10**5], ids=range(7)
)
def test_other_text_stays_text(text):
    assert as_literal(text) == text


@pytest.mark.parametrize("text", ["9" * 10**6, "9" * 10**6 + "x"], ids=["infinite", "word"])
def test_a_million_digits_are_no_number(text):
    assert as_number(text) is None
