"""Find one deciding sentence in a long text, beside the teacher on 512-token windows.

Each document is a run of unrelated Wikipedia paragraphs, with one Banking77 query at a random place. The label is the
query's intent, one of five. Training is `finetune` with its defaults, on documents of which 95% are short
and the rest have up to 4,096 tokens. Test documents have other queries and other articles.

Usage: python -m training.evaluation.long_text [--only PATTERN] [--workers N]. Writes model_cards/mini/long_text.json.
"""

import math
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import Any

from datasets import Dataset, DatasetDict

from transposer_hf.runtime.batches import infer
from transposer_hf.storage.loading import load_tokenizer
from transposer_hf.tasks import encode
from transposer_hf.tasks.rows import read_labels
from transposer_hf.workflows.tables import prepare

from ..jobs import CARDS, TEACHER, parser, record, run_jobs
from ..sources import MOST_ARTICLES, load
from .contenders import Contender

INTENTS, DOCUMENTS, SEEDS = 5, 2000, 3
SHORT, LONG, LONG_SHARE = (16, 128), (128, 4096), 0.05  # tokens, drawn evenly on a log scale
TESTS = {256: 200, 4096: 100, 16384: 100, 65536: 25}  # tokens: documents
# After those that `mini` learned from.
ARTICLES = {
    split: range(MOST_ARTICLES + start, MOST_ARTICLES + start + count)
    for split, (start, count) in {"train": (0, 300), "validation": (300, 100), "test": (400, 300)}.items()
}

Word = tuple[str, int]  # and its tokens


@cache
def filler(split: str, root: Path | None) -> list[list[Word]]:
    """The paragraphs of the split's articles."""
    articles = load("wikipedia", root)["train"].select(ARTICLES[split])["text"][:]
    paragraphs = [words for article in articles for line in article.splitlines() if len(words := line.split()) > 10]
    distinct = list({word for words in paragraphs for word in words})
    ids = load_tokenizer(TEACHER)(distinct, add_special_tokens=False).input_ids
    sizes = dict(zip(distinct, map(len, ids), strict=True))
    return [[(word, sizes[word]) for word in words] for words in paragraphs]


def queries(split: str, root: Path | None) -> list[tuple[str, str]]:
    """The chosen intents' queries, shuffled. A fifth of Banking77's train split is for validation."""
    table = load("banking77", root)["test" if split == "test" else "train"]
    labels = read_labels(table, "label", split)
    intents = Random(0).sample(sorted(set(labels)), INTENTS)
    rows = [row for row in zip(table["text"][:], labels, strict=True) if row[1] in intents]
    Random(0).shuffle(rows)
    return {"train": rows[len(rows) // 5 :], "validation": rows[: len(rows) // 5], "test": rows}[split]


def document(query: str, tokens: int, paragraphs: list[list[Word]], random: Random) -> str:
    """At least `tokens` of filler, with the query after one of its sentences or at either end."""
    words = []
    while tokens > 0:
        for word, size in random.choice(paragraphs):
            if tokens > 0:
                words.append(word)
                tokens -= size
    at = random.choice([0, *(place for place, word in enumerate(words, 1) if word.endswith(".")), len(words)])
    return " ".join([*words[:at], query, *words[at:]])


def documents(split: str, count: int, root: Path | None, tokens: int | None = None) -> Dataset:
    """Documents of the given length, or else of the training mix."""
    random, rows, table = Random(f"{split} {tokens}"), queries(split, root), []
    for number in range(count):
        query, label = rows[number % len(rows)]
        low, high = map(math.log, LONG if random.random() < LONG_SHARE else SHORT)
        length = tokens or round(math.exp(random.uniform(low, high)))
        table.append({"text": document(query, length, filler(split, root), random), "label": label})
    return Dataset.from_list(table)


def run(contender: Contender, seed: int, root: Path | None) -> dict[str, Any]:
    counts = {"train": DOCUMENTS, "validation": DOCUMENTS // 16, "test": DOCUMENTS // 20}
    prepared = prepare(DatasetDict({split: documents(split, count, root) for split, count in counts.items()}))
    network, tokenizer, result = contender.finetune(prepared, seed)
    task, result["accuracy"] = prepared.task, {}
    for tokens, count in TESTS.items():
        table = documents("test", count, root, tokens)
        outputs = infer(network, task, list(encode(tokenizer, table["text"][:])), tokenizer.pad_token_id)
        result["accuracy"][tokens] = task.score([output[0] for output in outputs], table["label"][:])["accuracy"]
    return result | {"documents": TESTS}


def main() -> None:
    options = parser(__doc__).parse_args()
    models = {"mini": Contender("mini"), "teacher-windows": Contender(TEACHER)}
    jobs = {
        f"{pooling}.{name}.{seed}": partial(run, replace(model, pooling=pooling), seed, options.data_root)
        for seed in range(SEEDS)
        for pooling in ("max", "mean")
        for name, model in models.items()
    }
    record(CARDS / "mini" / "long_text.json", run_jobs(jobs, "long_text", options))


if __name__ == "__main__":
    main()
