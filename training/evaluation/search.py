"""Score search in long documents, by one vector and by passages. Writes model_cards/search/scores.json and its table.

Each model runs as `evaluate` runs it, but granite and its student in bfloat16 where the hardware has it. Jobs are named
`DATA.MODEL.WAY`. The student is that of `training.recipes.students`, and is converted if --runs lacks it.

Usage: python -m training.evaluation.search [--only PATTERN] [--documents N] [--minutes N]
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from transposer_hf import export
from transposer_hf.distill.teacher import use_fastest_attention
from transposer_hf.reports.tables import Rows, markdown_table
from transposer_hf.runtime.embedder import Embedder
from transposer_hf.tasks.retrieval import Query
from transposer_hf.workflows.evaluate_retrieval import Searcher, search_bm25

from ..jobs import CARDS, ROOT, TEACHER, Job, fill, parser, record, run_jobs
from ..recipes.students import conversion, student_of, teacher_of
from ..sources import load
from .control import half_precision
from .suite import QMSUM_MEETINGS, search_set

RESULTS, PAGE = CARDS / "search", ROOT / "docs" / "search.md"
MODELS = {"mini": "mini", "nano": "nano", "nano-int8": "nano", "MiniLM": TEACHER}
GRANITES = {"granite": teacher_of, "granite-student": student_of}
PASSAGE_TOKENS = 200
WAYS = {"whole": None, "passages": PASSAGE_TOKENS}
DOCUMENTS = {"qmsum": QMSUM_MEETINGS, "summscreen": 100, "squad": 48}  # a sample of episodes, and all articles
TITLES = {"qmsum": "QMSum", "summscreen": "SummScreen", "squad": "SQuAD"}

type Article = dict[str, list[str]]  # the paragraphs in their order, each with its questions


def squad_articles(split: str, root: Path | None) -> list[Article]:
    articles: dict[str, Article] = defaultdict(dict)
    for row in load("squad", root)[split].to_list():
        articles[row["title"]].setdefault(row["context"], []).append(row["question"])
    return list(articles.values())


def paragraph_search(articles: Sequence[Article]) -> tuple[list[Query], list[str]]:
    """The questions, each of which should find its own paragraph, and the paragraphs of all the articles."""
    paragraphs = [item for article in articles for item in article.items()]
    queries = [Query(question, {row: 1}) for row, (_, questions) in enumerate(paragraphs) for question in questions]
    return queries, [text for text, _ in paragraphs]


def search_data(name: str, options: argparse.Namespace) -> tuple[list[Query], list[str]]:
    count = options.documents or DOCUMENTS[name]
    if name == "squad":
        return paragraph_search(squad_articles("validation", options.data_root)[:count])
    queries, documents, relevance = search_set(name, "test", options.data_root, count)
    relevant = [{int(column): float(row[column]) for column in np.flatnonzero(row)} for row in relevance]
    return list(map(Query, queries, relevant, strict=True)), documents


def saved_model(name: str, options: argparse.Namespace) -> str | Path:
    """The model of that name, which is converted or exported first if it has to be."""
    folder = options.runs / "search" / name
    if name in GRANITES:
        return GRANITES[name]("granite-r2", options)
    if name.endswith("int8"):
        if not (folder / "export.json").exists():
            export(MODELS[name], folder, int8=True)
        return folder
    return MODELS[name]


def run(data: str, model: str, way: str, options: argparse.Namespace) -> dict[str, Any]:
    """Times are left out, since jobs may share a device. `benchmarks.fastest` measures the speed on passages."""
    queries, documents = search_data(data, options)
    if model == "BM25":
        _, found = search_bm25(queries, documents)
    else:
        embedder = Embedder(saved_model(model, options), "evaluate")
        if model in GRANITES:
            use_fastest_attention(embedder.network)
        with half_precision() if model in GRANITES else nullcontext():
            _, found = Searcher(embedder, documents, WAYS[way]).search(queries)
    result = {"scores": found["scores"], "cut": found["cut"], "queries": len(queries), "documents": len(documents)}
    if model == "granite-student":  # its budget is in minutes, so how much it learns depends on the hardware
        converted = conversion("granite-r2", options)
        result["conversion"] = {key: converted[key] for key in ("budget", "device", "stages", "agreement")}
    return result


def table(results: dict[str, Any]) -> Rows:
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for job, result in results.items():
        data, model, way = job.split(".")
        title = f"{model}, by passages" if way == "passages" else f"{model}, {'cut' if model == 'MiniLM' else way}"
        cells[title][data] = f"{100 * result['scores']['ndcg_at_10']:.1f}"
    rows = [[title, *(cells[title].get(data, "") for data in TITLES)] for title in sorted(cells, key=str.lower)]
    return [["nDCG@10", *TITLES.values()], *rows]


def publish(name: str, results: dict[str, Any], make_table: Callable[[dict[str, Any]], Rows]) -> None:
    """Add the results to model_cards/search/NAME.json, and put the table of all that are there into the page."""
    if results:
        record(path := RESULTS / f"{name}.json", results)
        fill(PAGE, {name: markdown_table(make_table(json.loads(path.read_text())))})


def search_parser(description: str | None) -> argparse.ArgumentParser:
    command = parser(description)
    command.add_argument("--documents", type=int, metavar="N", help="search only N documents, for a quick try")
    return command


def main() -> None:
    command = search_parser(__doc__)
    command.add_argument("--minutes", type=float, metavar="N", help="to convert granite, in place of its budget")
    options = command.parse_args()
    rows = [*((model, way) for model in MODELS for way in WAYS), *((model, "whole") for model in (*GRANITES, "BM25"))]
    rows.remove(("nano-int8", "whole"))
    jobs: dict[str, Job] = {
        f"{data}.{model}.{way}": partial(run, data, model, way, options) for model, way in rows for data in DOCUMENTS
    }
    publish("scores", run_jobs(jobs, "search", options), table)


if __name__ == "__main__":
    main()
