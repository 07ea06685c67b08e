from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from transposer_hf.runtime.passages import long_text_advice, split_passages

PIECES = ["good", "w1", "Ada", "é", "😀", "東京", " ", " ", ". ", "\n", "\r\n", "\n\n", "\t"]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(text=st.lists(st.sampled_from(PIECES), max_size=60).map("".join), tokens=st.integers(1, 12))
def test_passages_cover_the_text_and_fit(word_tokenizer, text, tokens):
    (spans,) = split_passages(word_tokenizer, [text], tokens)
    assert "".join(text[start:end] for start, end in spans) == (text if text.strip() else "")
    assert all(before[1] == after[0] for before, after in pairwise(spans))
    assert all(1 <= len(word_tokenizer.tokenize(text[start:end])) <= tokens for start, end in spans)


@pytest.mark.parametrize(
    "passages",
    [["Good w1. Bad.\n\n", "Ada w2. Paris w3 w4."], ["Good w1 w2 w3 w4. ", "Bad w5 w6 w7."]],
    ids=["paragraphs", "sentences"],
)
def test_passages_end_where_the_text_does(word_tokenizer, passages):
    text = "".join(passages)
    assert [text[start:end] for start, end in split_passages(word_tokenizer, [text], 8)[0]] == passages


def test_an_earlier_truncation_does_not_hide_a_texts_length(word_tokenizer):
    word_tokenizer("good " * 9, truncation=True, max_length=4)
    assert len(split_passages(word_tokenizer, ["good " * 30], 10)[0]) == 3


def test_a_size_below_one_is_refused(word_tokenizer):
    with pytest.raises(ValueError, match="--passages is 0"):
        split_passages(word_tokenizer, ["good"], 0)


def test_only_texts_of_thousands_of_tokens_get_advice(word_tokenizer):
    assert long_text_advice(word_tokenizer, []) is None
    assert long_text_advice(word_tokenizer, ["good " * 1500] * 3) is None
    assert "--passages" in long_text_advice(word_tokenizer, ["good", "good " * 2500])
