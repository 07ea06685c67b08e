"""Convert public checkpoints, and score each student beside its teacher. Writes model_cards/NAME/results.json.

Usage: python -m training.recipes.students [--only NAME] [--minutes N]
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from operator import methodcaller
from pathlib import Path
from typing import Any

from transposer_hf import convert

from ..evaluation.measures import Scorer
from ..jobs import CARDS, TEACHER, parser, record, run_jobs
from ..sources import GENERAL_TEXT, unlabelled

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


@dataclass(frozen=True)
class Measure:
    data: str
    title: str
    metric: str
    score: Callable[[Scorer], float]


@dataclass(frozen=True)
class Student:
    teacher: str
    data: tuple[str, ...]
    measure: Measure
    minutes: float = 20
    layers: int | None = None
    keep_attention: tuple[int, ...] = ()


STSB = Measure("stsb", "STS-B test", "spearman", Scorer.similarity)
SST2 = Measure(
    "sst2", "SST-2 validation", "accuracy", methodcaller("head", "sst2", "validation", "sentence", "label", "accuracy")
)
CONLL = Measure(
    "conll2003",
    "CoNLL-2003 validation",
    "f1",
    methodcaller("head", "conll2003", "validation", "tokens", "ner_tags", "f1"),
)
MULTI30K = Measure("multi30k", "Multi30k test, finding the translation", "accuracy", Scorer.translations)
SCIFACT = Measure(
    "scifact_qrels", "SciFact test, reranking 20 documents for 100 queries", "ndcg_at_10", Scorer.reranking
)

STUDENTS = {
    "minilm": Student(TEACHER, GENERAL_TEXT, STSB, minutes=5),
    "minilm-2-layers": Student(TEACHER, GENERAL_TEXT, STSB, minutes=5, layers=2),
    "sst2": Student(SENTIMENT, ("sst2",), SST2),
    "sst2-2-layers": Student(SENTIMENT, ("sst2",), SST2, layers=2),
    "multilingual": Student(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", ("multi30k/en", "multi30k/de"), MULTI30K
    ),
    "ner": Student("dslim/bert-base-NER", ("conll2003", "ag_news", "wikipedia"), CONLL),
    "reranker": Student(RERANKER, ("squad", "wikipedia"), SCIFACT),
    "reranker-hybrid": Student(RERANKER, ("squad", "wikipedia"), SCIFACT, keep_attention=(3,)),
}


@cache
def score(model: str, measure: Measure, root: Path | None) -> float:
    return measure.score(Scorer(model, root))


def run(name: str, options: argparse.Namespace) -> dict[str, Any]:
    student, out, root = STUDENTS[name], options.runs / "students" / name, options.data_root
    if not (out / "results.json").exists():
        convert(
            student.teacher,
            [unlabelled(source, root) for source in student.data],
            out,
            minutes=options.minutes or student.minutes,
            layers=student.layers,
            keep_attention=student.keep_attention,
        )
    results = json.loads((out / "results.json").read_text()) | {"data": list(student.data)}
    ours, theirs = (score(model, student.measure, root) for model in (str(out), student.teacher))
    measure = {"data": student.measure.data, "title": student.measure.title, "metric": student.measure.metric}
    return results | {"scores": [measure | {"student": ours, "teacher": theirs}]}


def main() -> None:
    command = parser(__doc__)
    command.add_argument("--minutes", type=float, help="for each model, in place of its budget for two CPU cores")
    options = command.parse_args()
    jobs = {name: partial(run, name, options) for name in STUDENTS}
    for name, results in run_jobs(jobs, "students", options).items():
        record(CARDS / name / "results.json", results)


if __name__ == "__main__":
    main()
