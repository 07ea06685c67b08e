"""Ranking documents by vectors, by BM25 or by both, and scoring the rankings as trec_eval does."""

from collections import Counter
from collections.abc import Mapping, Sequence

import bm25s
import numpy as np
import torch
import torch.nn.functional as F

Ranking = list[int]  # the indices of the best documents, best first

DEPTH = 100
MAIN_METRIC = "ndcg_at_10"
MAX_SCORES = 2**25  # that are held at a time: 128 MB
FUSION_CONSTANT = 60  # the usual one of reciprocal rank fusion


def rank_by_cosine(queries: np.ndarray, vectors: np.ndarray, owners: np.ndarray) -> list[Ranking]:
    """`owners` gives the document of each of the `vectors`. A document scores as the best of its own."""
    documents, columns = map(torch.from_numpy, np.unique(owners, return_inverse=True))
    keys = torch.from_numpy(vectors)
    norms, rankings = keys.norm(dim=1).clamp(min=1e-12), []
    for block in torch.from_numpy(queries).split(max(MAX_SCORES // max(len(vectors), 1), 1)):
        scores = (F.normalize(block, dim=1) @ keys.T).div_(norms)  # [Q, vectors]
        best = scores.new_full((len(block), len(documents)), -torch.inf)
        best.scatter_reduce_(1, columns.expand_as(scores), scores, "amax")
        rankings += documents[best.topk(min(DEPTH, len(documents))).indices].tolist()
    return rankings


def rank_by_bm25(queries: Sequence[str], documents: Sequence[str]) -> list[Ranking]:
    """With the defaults of bm25s, which drops English stop words. A document with no word of the query is not found."""
    corpus, index, rankings = bm25s.tokenize(list(documents), show_progress=False), bm25s.BM25(), []
    if not corpus.vocab:
        return [[] for _ in queries]
    index.index(corpus, show_progress=False)
    for words in bm25s.tokenize(list(queries), return_ids=False, show_progress=False):
        scores = torch.from_numpy(index.get_scores_from_ids(index.get_tokens_ids(words)))
        best = scores.topk(min(DEPTH, len(scores)))
        rankings.append(best.indices[best.values > 0].tolist())
    return rankings


def fuse(*rankings: Ranking) -> Ranking:
    """Reciprocal rank fusion of one query's rankings."""
    scores: Counter[int] = Counter()
    for ranking in rankings:
        scores.update({document: 1 / (FUSION_CONSTANT + rank) for rank, document in enumerate(ranking, 1)})
    return [document for document, _ in scores.most_common(DEPTH)]


def score_rankings(rankings: Sequence[Ranking], relevant: Sequence[Mapping[int, float]]) -> dict[str, float]:
    """The means over the queries. `relevant` has each query's documents with their grades, which are above 0."""
    discounts, rows = 1 / np.log2(np.arange(2, 12)), []
    for ranking, grades in zip(rankings, relevant, strict=True):
        gains = np.array([grades.get(document, 0) for document in ranking])
        found, ideal = gains[:10], sorted(grades.values(), reverse=True)[:10]
        ndcg = discounts[: len(found)] @ found / (discounts[: len(ideal)] @ ideal)
        rows.append([ndcg, *(np.count_nonzero(gains[:depth]) / len(grades) for depth in (10, 100))])
    return dict(zip((MAIN_METRIC, "recall_at_10", "recall_at_100"), np.mean(rows, 0).tolist(), strict=True))
