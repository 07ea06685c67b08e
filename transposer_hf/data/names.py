"""What people usually call their columns and splits."""

import re

# Names are written as `plain` returns them. A group is tried only if the groups before it match no column.
TEXTS = (
    {"text", "tokens", "sentence"},
    {
        *("abstract", "article", "body", "comment", "comments", "commenttext", "content", "description", "document"),
        *("feedback", "fulltext", "headline", "input", "message", "post", "prompt", "query", "question", "review"),
        *("reviewbody", "reviewtext", "sms", "texts", "tweet", "utterance", "words"),
    },
)
LABELS = (
    {"label", "labels", "nertags", "answers", "entities", "spans", "cats"},
    {"category", "class", "emotion", "goldlabel", "intent", "sentiment", "tag", "tags", "target", "topic", "upos"},
    {"rating", "score", "stars"},
)
PAIRS = (
    ("question", "context"),
    ("question", "passage"),
    ("question", "sentence"),
    ("query", "passage"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("text", "textpair"),
)
USUAL = {"id", "idx"}.union(*TEXTS, *LABELS, *PAIRS)

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


def plain(name: str) -> str:
    """`Sentence 1`, `sentence_1` and `SENTENCE1` are all `sentence1`."""
    return re.sub(r"[\W_]", "", name.casefold())


def words(name: str) -> list[str]:
    """`reviewId` and `review_id_2` are both `review`, `id`."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def split_of(name: str) -> str | None:
    """The split that a name such as `dev`, `validation_matched` or `train-00000-of-00002` stands for."""
    return next((SPLITS[word] for word in words(name) if word in SPLITS), None)
