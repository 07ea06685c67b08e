"""Score encoders on queries and documents, beside BM25."""

import logging
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.tables import splits_to_score
from ..runtime.embedder import Embedder
from ..runtime.passages import long_text_advice
from ..runtime.ranking import Ranking, fuse, rank_by_bm25, rank_by_cosine, score_rankings
from ..storage.loading import public_name
from ..tasks.retrieval import RETRIEVAL, Collection, Query

logger = logging.getLogger(__name__)


class Searcher:
    """An encoder's search of some documents. Each is embedded once, so a searcher is valid until the weights change."""

    def __init__(self, embedder: Embedder, documents: Sequence[str], passages: int | None = None) -> None:
        self.documents, self.passages, self.name = documents, passages, public_name(embedder.model)
        self.for_queries, self.for_documents = embedder.with_prompt("query"), embedder.with_prompt("document")
        self.vectors, self.owners = embedder.embed([]), np.empty(0, np.int64)  # and the document of each vector
        self.seconds = 0.0  # spent on the documents

    def index(self, indices: np.ndarray) -> None:
        start, new = time.perf_counter(), np.setdiff1d(indices, self.owners)
        texts = [self.documents[index] for index in new]
        if self.passages is None:
            vectors = self.for_documents.embed(texts, self.name)
        else:
            found = self.for_documents.embed_passages(texts, self.passages, self.name)
            vectors, new = found.embedding, new[found.row]
        self.vectors = np.concatenate([self.vectors, vectors]) if len(self.vectors) else vectors
        self.owners = np.concatenate([self.owners, new])
        self.seconds += time.perf_counter() - start

    def search(self, queries: Sequence[Query], among: np.ndarray | None = None) -> tuple[list[Ranking], dict[str, Any]]:
        """Each query's ranking of all documents, or of those `among` these indices, and the figures for them."""
        self.index(np.arange(len(self.documents)) if among is None else among)
        rows = slice(None) if among is None else np.isin(self.owners, among)
        start, self.for_queries.cut = time.perf_counter(), 0
        vectors = self.for_queries.embed([query.text for query in queries], self.name)
        rankings = rank_by_cosine(vectors, self.vectors[rows], self.owners[rows])
        seconds, cut = self.seconds + time.perf_counter() - start, self.for_queries.cut + self.for_documents.cut
        return rankings, figures(self.name, rankings, queries, len(np.unique(self.owners)), seconds, cut)


def figures(
    name: str, rankings: list[Ranking], queries: Sequence[Query], documents: int, seconds: float, cut: int = 0
) -> dict[str, Any]:
    scores = score_rankings(rankings, [query.relevant for query in queries])
    rate = (documents + len(queries)) / seconds
    return {"name": name, "scores": scores, "seconds": seconds, "texts_per_second": rate, "cut": cut}


def search_bm25(queries: Sequence[Query], documents: Sequence[str]) -> tuple[list[Ranking], dict[str, Any]]:
    start = time.perf_counter()
    rankings = rank_by_bm25([query.text for query in queries], documents)
    return rankings, figures("BM25", rankings, queries, len(documents), time.perf_counter() - start)


def evaluate_retrieval(
    embedders: Sequence[Embedder], collection: Collection, source: str, passages: int | None
) -> dict[str, Any]:
    """The results of `evaluate` for a model and perhaps a baseline."""
    split = splits_to_score(collection.splits)[0]
    queries, documents = collection.splits[split], collection.documents
    if passages is None and (advice := long_text_advice(embedders[0].tokenizer, documents)):
        logger.warning(advice)
    rankings, models = {}, {}
    for role, embedder in zip(("model", "baseline"), embedders, strict=False):
        rankings[role], models[role] = Searcher(embedder, documents, passages).search(queries)
    rankings["bm25"], models["bm25"] = search_bm25(queries, documents)
    fused, model = list(map(fuse, rankings["model"], rankings["bm25"], strict=True)), models["model"]
    seconds = model["seconds"] + models["bm25"]["seconds"]
    models["hybrid"] = figures(f"{model['name']} + BM25", fused, queries, len(documents), seconds, model["cut"])
    return {
        "task": RETRIEVAL,
        "data": source,
        "split": split if len(collection.splits) > 1 or split != "train" else None,
        "columns": collection.columns,
        "queries": len(queries),
        "documents": len(documents),
        "passages": passages,
        "skipped": collection.count_skipped(split),
        "models": models,
    }
