"""Tagging schemes, and offsets in any script."""

import numpy as np
import pytest
from seqeval.metrics import f1_score
from seqeval.scheme import BILOU
from transformers import BertTokenizer

from transposer_hf.tasks import EntitySpans, QuestionAnswering, TokenClassification, encode

TOKENIZER = BertTokenizer(vocab={token: index for index, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]"])})
SPANS = EntitySpans(["O", "B-LOC", "I-LOC"])


def perfect_prediction(task, text, label):
    example = next(encode(TOKENIZER, [text]))
    return task.decode(example, np.eye(len(task.labels))[task.targets(example, label)["labels"].clip(0)])[0]


@pytest.mark.parametrize(
    "tags", ["O B-LOC L-LOC O U-LOC", "O B-LOC E-LOC O S-LOC", "O B-LOC M-LOC O B_LOC", "O LOC LOC O LOC"]
)
def test_every_scheme_gives_f1_and_whole_spans(tags):
    task = TokenClassification.from_cells([tags])
    spans = perfect_prediction(task, "from New York to Lima", tags.split())
    assert [(span["label"], span["text"]) for span in spans] == [("LOC", "New York"), ("LOC", "Lima")]
    assert task.score([[*tags.split()[:4], "O"]], [tags.split()])[task.main_metric] == pytest.approx(2 / 3)


def test_bilou_scores_are_those_of_seqevals_strict_mode():
    random, parts = np.random.default_rng(0), ["O O", "U-A O", "U-A U-A", "B-A L-A", "B-B L-B"]
    true, found = ([" ".join(random.choice(parts, 5)).split() for _ in range(30)] for _ in range(2))
    expected = f1_score(true, found, mode="strict", scheme=BILOU)
    assert TokenClassification.from_cells(true).score(found, true)["f1"] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["मुंबई", "சென்னை", "Bogota\u0301", "Zu\u0308rich", "دِمَشْق"])
def test_combining_marks_stay_in_their_word(name):
    span = {"start": 3, "end": 3 + len(name), "label": "LOC"}
    assert perfect_prediction(SPANS, f"to {name} now", [span]) == [span | {"text": name}]


@pytest.mark.parametrize("own_text", [{}, {"text": "Oslo"}])
@pytest.mark.parametrize("start", ["🚚🚚🚚 Oslo to ", "🚚\r\nOslo\r\nto "])
def test_offsets_that_counted_utf16_units(start, own_text):
    offset, text = len(start.encode("utf-16-le")) // 2, start.replace("\r", "") + "Oslo today"
    cell = [{"start": offset, "end": offset + 4, "label": "LOC"} | own_text]
    assert SPANS.read_label(cell, text, None) == [{"start": len(text) - 10, "end": len(text) - 6, "label": "LOC"}]
    answer = QuestionAnswering().read_label({"text": ["Oslo"], "answer_start": [offset]}, "", text)
    assert answer["answer_start"] == [len(text) - 10]


def test_a_spans_own_text_corrects_its_offsets_or_stops_the_run():
    cell = [{"start": 3, "end": 6, "text": "Oslo", "label": "LOC"}]
    assert SPANS.read_label(cell, "to Oslo", None) == [{"start": 3, "end": 7, "label": "LOC"}]
    with pytest.raises(ValueError, match='"Oslo" has offsets that cover "Osl"'):
        SPANS.read_label(cell, "to Oslo or Oslo", None)
