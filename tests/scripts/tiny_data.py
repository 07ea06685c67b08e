"""A tiny local copy of each data set that the scripts read."""

from random import Random

from datasets import ClassLabel, Dataset

from training.sources import SOURCES

WORDS = [f"w{number}" for number in range(60)]
ROWS, CLASSES = 60, 5


def write_sources(folder):
    random = Random(0)

    def texts(sentences=1):
        def sentence():
            return " ".join(random.choices(WORDS, k=random.randint(4, 8))).capitalize() + "."

        return [" ".join(sentence() for _ in range(sentences)) for _ in range(ROWS)]

    def columns(name):
        ids, labels = list(map(str, range(ROWS))), [row % CLASSES for row in range(ROWS)]
        if name.endswith(("_corpus", "_queries")) and name != "web_queries":  # each query is a copy of its document
            return {"_id": ids, "title": [""] * ROWS, "text": [f"{word} {word}" for word in WORDS]}
        if name.endswith("_qrels"):
            return {"query-id": ids, "corpus-id": ids, "score": [1] * ROWS}
        if name.startswith("sts"):
            return {"sentence1": texts(), "sentence2": texts(), "score": [label + 0.5 for label in labels]}
        tokens = [text.split() for text in texts()]
        return {
            "wikipedia": {"title": texts(), "text": list(map("\n".join, zip(texts(24), texts(24), strict=True)))},
            "hyperpartisan": {"title": texts(), "text": texts(), "hyperpartisan": [label > 1 for label in labels]},
            "article_bias": {"content_original": texts(3), "bias": labels},
            "squad": {"question": texts(), "context": texts(3)},
            "sst2": {"sentence": texts(), "label": labels},
            "mrpc": {"sentence1": texts(), "sentence2": texts(), "label": labels},
            "conll2003": {"tokens": tokens, "ner_tags": [["B-X"] + ["O"] * (len(row) - 1) for row in tokens]},
            "multi30k": {"en": texts(), "de": texts()},
            "stackexchange": {"title": texts(), "body": texts()},
            "arxiv_abstracts": {"title": texts(), "abstract": texts()},
            "web_queries": {"text": texts(), "source": ["triviaqa"] * ROWS},
            **{key: {"premise": texts(), "hypothesis": texts(), "label": labels} for key in ("snli", "mnli")},
            **{key: {"question": texts(), "answer": texts()} for key in ("medquad", "clapnq")},
            **{key: {"title": texts(), "text": texts()} for key in ("clothing_reviews", "wikinews")},
        }.get(name, {"text": texts(), "label": labels})

    for name in SOURCES:
        for split in ("train", "validation", "test"):
            table = Dataset.from_dict(columns(name))
            if "label" in table.column_names:
                table = table.cast_column("label", ClassLabel(names=list("abcde")))
            table.to_parquet(folder / name / f"{split}.parquet")
