"""Scores of a saved model, without training. Each is a fraction, and higher is better."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import ndcg_score
from sklearn.preprocessing import normalize

from transposer_hf import evaluate
from transposer_hf.runtime.batches import length_limit
from transposer_hf.runtime.predictor import Predictor

from ..sources import STS_YEARS, load

QUERIES, CANDIDATES = 100, 20  # a reranker's sample of queries, and the documents that it sees for each


class Scorer(Predictor):
    """A saved model, as `predict` runs it, with texts cut at `limit` tokens or else at the end of its positions."""

    def __init__(self, model: str, root: Path | None, limit: int | None = None) -> None:
        super().__init__(model)
        self.root, self.limit = root, limit or length_limit(self.config, self.tokenizer)

    def run(self, texts: Sequence[Any], pairs: Sequence[str] | None = None) -> list[Any]:
        return [outputs[0] for outputs in self(list(zip_longest(texts, pairs or [])))]

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return normalize(self.run(texts))

    def similarity(self, name: str = "stsb") -> float:
        """Spearman's correlation of cosines with the human scores, on the test split."""
        rows = load(name, self.root)["test"][:]
        cosines = (self.embed(rows["sentence1"]) * self.embed(rows["sentence2"])).sum(1)
        return spearmanr(cosines, rows.get("score") or rows["label"]).statistic

    def similarity_by_year(self) -> float:
        return float(np.mean([self.similarity(name) for name in STS_YEARS]))

    def retrieval(self) -> float:
        """SciFact nDCG@10, by the cosine of each test query with every document."""
        queries, documents, relevant = scifact(self.root)
        return ndcg_score(relevant, self.embed(queries) @ self.embed(documents).T, k=10)

    def translations(self) -> float:
        """How often a Multi30k test sentence's nearest neighbour in the other language is its translation."""
        rows = load("multi30k", self.root)["test"][:]
        cosines = self.embed(rows["en"]) @ self.embed(rows["de"]).T
        return float(np.mean([cosines.argmax(axis) == np.arange(len(cosines)) for axis in (0, 1)]))

    def head(self, name: str, split: str, text: str, label: str, metric: str) -> float:
        """A score of the model's own head, on data with the same label names."""
        results = evaluate(self.model, load(name, self.root)[split], text=[text], label=label)
        return results["models"]["model"]["scores"][metric]

    def reranking(self) -> float:
        """SciFact nDCG@10 after reranking TF-IDF's best documents for a seeded sample of the test queries."""
        queries, documents, relevant = scifact(self.root)
        chosen = np.random.default_rng(0).permutation(len(queries))[:QUERIES]
        queries, relevant = [queries[row] for row in chosen], relevant[chosen]
        tfidf = TfidfVectorizer(sublinear_tf=True).fit(documents)
        matches = (tfidf.transform(queries) @ tfidf.transform(documents).T).toarray()
        rows, columns = np.repeat(range(len(queries)), CANDIDATES), np.argsort(-matches)[:, :CANDIDATES].ravel()
        scores = np.full(matches.shape, -1e6)
        scores[rows, columns] = self.run([queries[row] for row in rows], [documents[column] for column in columns])
        return ndcg_score(relevant, scores, k=10)


def scifact(root: Path | None) -> tuple[list[str], list[str], np.ndarray]:
    """The test queries, all documents, and which document is relevant to which query."""
    wanted = defaultdict(set)
    for row in load("scifact_qrels", root)["test"]:
        wanted[str(row["query-id"])].add(str(row["corpus-id"]))
    queries = [row for row in load("scifact_queries", root)["train"] if row["_id"] in wanted]
    documents = load("scifact_corpus", root)["train"].to_list()
    relevant = np.array([[row["_id"] in wanted[query["_id"]] for row in documents] for query in queries])
    return [row["text"] for row in queries], [f"{row['title']} {row['text']}" for row in documents], relevant
