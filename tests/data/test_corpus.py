from itertools import count, islice
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from transposer_hf.data.corpus import SENTENCE_END, Corpus, Source

KINDS = ("sentence", "paragraph", "document", "pair")


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 2000), st.sampled_from([" ", ". ", "\n", "\r\n\n", ""])), max_size=8))
def test_passages_are_short_and_lose_no_character(pieces):
    letters = (chr(0x4E00 + number) for number in count())  # all different, since copies are dropped
    text = "".join("".join(islice(letters, length)) + gap for length, gap in pieces)
    passages = Source.from_rows([(text, None)]).passages
    assert all(0 < len(passage) <= 1501 for passage in passages)
    assert list(filter(str.isalpha, "".join(passages))) == list(filter(str.isalpha, text))


def test_sentences():
    assert SENTENCE_END.split("J. Doe came. Why? it is late . \u597d\u3002\u5bf9\u3002") == [
        "J. Doe came.",
        "Why?",
        "it is late .",
        "\u597d\u3002",
        "\u5bf9\u3002",
    ]


def test_held_back_text_is_never_drawn_for_training():
    rows = [(f"question q{number}x", f"context c{number % 40}x") for number in range(200)]
    train, held = Corpus([Source.from_rows(rows), Source.from_rows(rows[::-1][:50])]).hold_back()
    marks = {passage.split()[1] for source in held.sources for passage in source.passages}
    random = Random(0)
    drawn = {
        word
        for kind in KINDS
        for _ in range(1000)
        for text in train.draw(kind, random)
        for word in (text or "").split()
    }
    assert len(marks) >= 12 and len(drawn) > 200 and marks.isdisjoint(drawn)


def test_one_long_line_gives_every_kind():
    text = " ".join(f"This is sentence number {number}." for number in range(3000))
    train, _ = Corpus([Source.from_rows([(text, None)])]).hold_back()
    sentence, paragraph, document, pair = (train.draw(kind, Random(1)) for kind in KINDS)
    assert sentence[0].count(".") == 1 and 1400 < len(paragraph[0]) <= 1501 and len(document[0]) >= 800
    assert sentence[1] is paragraph[1] is document[1] is None and all(pair)


def test_too_little_text_is_refused():
    with pytest.raises(ValueError, match="1 different lines"):
        Corpus([Source.from_rows([("the same", None)] * 100)]).hold_back()


def test_many_one_line_sources_leave_most_for_training():
    train, held = Corpus([Source([f"note {number}"], []) for number in range(40)]).hold_back()
    assert [sum(len(source.passages) for source in part.sources) for part in (train, held)] == [38, 2]
