"""CoNLL columns: a line for each word and its tags, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

SUFFIXES = {".conll", ".conllu", ".iob", ".iob2", ".bio"}
ENTITY_TAG = re.compile(r"O|[BIESLU](-.+)?")
WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")  # CoNLL-U also numbers contractions (1-2) and empty nodes (1.1)
CONLLU_WIDTH = 10
CONLLU_COLUMNS = {"tokens": 1, "upos": 3, "xpos": 4, "deprel": 7}


class Line(NamedTuple):
    number: int
    fields: list[str]


def matches(lines: Sequence[str]) -> bool:
    """Whether a file with a general suffix, such as .txt, holds CoNLL columns and not a table or prose."""
    sentences = _sentences(lines)
    words = [line.fields for sentence in sentences for line in sentence]
    if len(sentences) < 2 or len(words) < 2 * len(sentences):
        return False
    width = _width(sentences)
    regular = [fields for fields in words if len(fields) == width and " " not in "".join(fields)]
    if width < 2 or len(regular) < 0.9 * len(words):
        return False
    if _entity_column(regular) is not None:
        return True
    # Other tags, such as parts of speech, show only in the shape: many sentences, whose words and tags repeat.
    distinct = [len(set(column)) / len(regular) for column in zip(*regular, strict=True)]
    return len(sentences) >= 5 and max(distinct) < 0.9 and distinct[-1] < 0.5


def read(lines: Iterable[str]) -> list[dict[str, Any]]:
    """A row for each sentence: `tokens`, `ner_tags` or else `tags`, and any other columns as `column_2` and so on."""
    if not (sentences := _sentences(lines)):
        return []
    width = _width(sentences)
    words = [line for sentence in sentences for line in sentence]
    if odd := next((line for line in words if len(line.fields) != width), None):
        raise ValueError(
            f"Line {odd.number} of the CoNLL data has {len(odd.fields)} columns, and most lines have {width}. "
            "Write one word and its tags on each line, and a blank line after each sentence."
        )
    is_numbered = width > 1 and all(WORD_NUMBER.fullmatch(line.fields[0]) for line in words)
    if is_numbered and width == CONLLU_WIDTH:
        columns = CONLLU_COLUMNS
        sentences = [[line for line in sentence if line.fields[0].isdecimal()] for sentence in sentences]
    else:
        entities = _entity_column([line.fields for line in words])
        first, *others = (index for index in range(is_numbered, width) if index != entities)
        tags = {"ner_tags": entities} if entities is not None else {"tags": others.pop()} if others else {}
        columns = {"tokens": first} | tags | {f"column_{index + 1}": index for index in others}
        if entities is not None and not ENTITY_TAG.fullmatch(words[0].fields[entities].upper()):
            del sentences[0][0]  # a header, such as "word tag"
    return [
        {name: [line.fields[index] for line in sentence] for name, index in columns.items()}
        for sentence in sentences
        if sentence
    ]


def _split(lines: Iterable[str]) -> Iterator[Line]:
    for number, line in enumerate(lines, 1):
        # Not `split()`, because a word may hold a no-break space, or any space if tabs part the columns.
        fields = (field.strip(" \r\n") for field in line.split("\t" if "\t" in line.strip() else " "))
        is_blank = not line.strip() or line.startswith("-DOCSTART-")
        yield Line(number, [] if is_blank else [field.strip("\t") for field in fields if field.strip("\t")])


def _sentences(lines: Iterable[str]) -> list[list[Line]]:
    """The lines of each sentence, without comments. A line that starts with # is a word if it ends in a known tag."""
    blocks = [list(block) for filled, block in groupby(_split(lines), lambda line: bool(line.fields)) if filled]
    shapes = {(len(fields), fields[-1]) for block in blocks for _, fields in block if fields[0][0] != "#"}
    sentences = []
    for block in blocks:
        is_word = [fields[0][0] != "#" or (len(fields), fields[-1]) in shapes for _, fields in block]
        if any(is_word):
            sentences.append(block[is_word.index(True) :])
    return sentences


def _width(sentences: list[list[Line]]) -> int:
    return Counter(len(line.fields) for sentence in sentences for line in sentence).most_common(1)[0][0]


def _entity_column(words: list[list[str]]) -> int | None:
    """The last column of IOB tags, which in CoNLL-2003 follows the chunks. Of nested entities, the outer column."""
    found, found_types = None, set[str]()
    for index, column in enumerate(zip(*words, strict=True)):
        tags = [tag for tag in column if ENTITY_TAG.fullmatch(tag)]
        types = {tag[2:] for tag in tags if tag != "O"}
        is_iob = len(column) - len(tags) <= max(1, len(column) / 10)  # allows a header and a few mistyped tags
        if is_iob and types and found_types.isdisjoint(types) and len(words[0]) > 1:
            found, found_types = index, types
    return found
