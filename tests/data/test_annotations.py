"""The annotation formats that are not tables."""

import pytest

from transposer_hf.data.formats.annotations import from_json, from_lines

WORDS, TAGS = ["#", "Ada", "King", "wrote"], ["O", "B-PER", "I-PER", "O"]


@pytest.mark.parametrize(
    ("start", "comment", "line"),
    [
        ("", "", "{word}\t{tag}"),
        ("word\ttag\n", "", "{word}\t{tag}\r"),
        ("-DOCSTART- -X- -X- O\n\n", "", "{word} NN B-NP {tag}"),
        ("", "# id 7 domain=en\n", "{word} _ _ {tag}"),
        ("", "", "{tag}  {word} "),
        ("", "#\ta source\n", "{number}\t{word}\t{tag}\t{inner}"),
    ],
    ids=["plain", "header", "conll-2003", "comments", "tag first", "numbered and nested"],
)
@pytest.mark.parametrize("suffix", [".conll", ".txt"])
def test_conll_columns(start, comment, line, suffix):
    rows = zip(WORDS, TAGS, ["O", "O", "B-PER", "O"], strict=True)
    lines = [line.format(number=n, word=word, tag=tag, inner=inner) for n, (word, tag, inner) in enumerate(rows, 1)]
    text = start + "\n\n".join([comment + "\n".join(lines)] * 3)
    found = from_lines(text.split("\n"), suffix)
    assert [(row["tokens"], row["ner_tags"]) for row in found] == [(WORDS, TAGS)] * 3


def test_conllu_gives_words_and_not_contractions():
    words = [("1-2", "zum", "_"), ("1", "zu", "ADP"), ("2", "dem", "DET")]
    lines = ["# text = zum", *(f"{number}\t{word}\t_\t{tag}" + "\t_" * 6 for number, word, tag in words)]
    (row,) = from_lines(lines, ".conllu")
    assert (row["tokens"], row["upos"]) == (["zu", "dem"], ["ADP", "DET"])


def test_a_conll_line_without_its_tag_is_named():
    with pytest.raises(ValueError, match=r"Line 4 .* 1 columns"):
        from_lines(["a O", "b O", "", "c"], ".conll")


def test_fasttext_labels():
    assert from_lines(["__label__2 , good tea", "", "bad tea __label__1", "tea"], ".txt") == [
        {"text": "good tea", "label": "2"},
        {"text": "bad tea", "label": "1"},
        {"text": "tea", "label": None},
    ]
    assert [row["label"] for row in from_lines(["__label__a __label__b x", "__label__a y"], "")] == [["a", "b"], ["a"]]


@pytest.mark.parametrize(
    "text",
    [
        "text\tlabel\ngood tea\tB-1\n\nbad tea\tO\nold tea\tO",
        "word\tlabel\n" + "".join(f"word{n}\t{n % 2}\n" + "\n" * (n % 4 == 0) for n in range(40)),
        "One line of prose.\nAnd a second one.\n\nA new paragraph starts.\nIt ends right here.",
        "label\ttext\n__label__a\tgood\n__label__b\tbad",
    ],
)
def test_tables_and_prose_are_left_to_their_readers(text):
    assert from_lines(text.split("\n"), ".txt") is None


def test_squad_has_a_row_for_each_question():
    questions = [{"question": "Who?", "answers": [{"text": "Ada", "answer_start": 0}]}, {"question": "Why?"}]
    article = {"title": "Notes", "paragraphs": [{"context": "Ada wrote.", "qas": questions}]}
    assert [(row["question"], row["context"], row["answers"]) for row in from_json({"data": [article]})] == [
        ("Who?", "Ada wrote.", {"text": ["Ada"], "answer_start": [0]}),
        ("Why?", "Ada wrote.", {"text": [], "answer_start": []}),
    ]
    with pytest.raises(ValueError, match=r"Article 2 .* lacks the key 'paragraphs'"):
        from_json([article, {}])
    assert from_json({"data": [{"text": "a", "paragraphs": ["b"]}]}) is None


def test_spacys_training_pairs():
    assert from_json([["Ada", {"entities": [[0, 3, "PER"]]}]]) == [{"text": "Ada", "entities": [[0, 3, "PER"]]}]
    assert from_json([["Ada", "PER"]]) is None
