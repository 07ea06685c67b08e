import sys

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics.pairwise import cosine_similarity

from benchmarks.meters import once
from transposer_hf.runtime import ranking
from transposer_hf.runtime.ranking import fuse, rank_by_bm25, rank_by_cosine, score_rankings

MEASURES = {"ndcg_at_10": "ndcg_cut_10", "recall_at_10": "recall_10", "recall_at_100": "recall_100"}


@settings(max_examples=50, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**32), documents=st.integers(1, 150))
def test_scores_equal_those_of_trec_eval(seed, documents):
    rng = np.random.default_rng(seed)

    def some_documents():
        return rng.permutation(documents)[: rng.integers(1, documents + 1)].tolist()

    rankings = [some_documents() for _ in range(4)]
    relevant = [{document: int(rng.integers(1, 4)) for document in some_documents()} for _ in rankings]
    qrels = {str(row): {str(d): grade for d, grade in grades.items()} for row, grades in enumerate(relevant)}
    run = {str(row): {str(d): -rank for rank, d in enumerate(found)} for row, found in enumerate(rankings)}
    by_query = pytrec_eval.RelevanceEvaluator(qrels, set(MEASURES.values())).evaluate(run).values()
    expected = {ours: np.mean([scores[theirs] for scores in by_query]) for ours, theirs in MEASURES.items()}
    assert score_rankings(rankings, relevant) == pytest.approx(expected)


def test_a_query_that_finds_nothing_scores_zero():
    assert set(score_rankings([[], [3]], [{0: 1}, {3: 2}]).values()) == {0.5}


@pytest.mark.parametrize("max_scores", [1, 2000, 2**25])
def test_a_document_ranks_as_its_best_passage(monkeypatch, max_scores):
    monkeypatch.setattr(ranking, "MAX_SCORES", max_scores)
    rng = np.random.default_rng(0)
    queries, vectors = rng.normal(size=(7, 8)), rng.normal(size=(500, 8)) * rng.uniform(0.1, 9, (500, 1))
    owners, cosines = 2 * rng.integers(0, 150, 500), cosine_similarity(queries, vectors)
    expected = [list(dict.fromkeys(owners[np.argsort(-row)]))[:100] for row in cosines]
    assert rank_by_cosine(queries, vectors, owners) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
def test_ranking_never_holds_all_scores():
    """Those of 2,500 queries for 100,000 passages would take 1 GB, and their maxima by document as much again."""
    vectors = np.random.default_rng(0).normal(size=(100_000, 8)).astype(np.float32)
    rankings = []
    used = once(lambda: rankings.extend(rank_by_cosine(vectors[:2500], vectors, np.arange(100_000))))
    assert used["peak_mib"] < 700
    assert [found[0] for found in rankings] == list(range(2500))


def test_bm25_finds_only_documents_with_a_word_of_the_query():
    documents = ["The cat sat on a very long woollen mat", "A dog", "", "Cat and dog"]
    assert rank_by_bm25(["CAT", "dog cat", "the", "zebra"], documents) == [[3, 0], [3, 1, 0], [], []]
    assert rank_by_bm25(["cat"], ["a", "the"]) == [[]]


def test_fusion_prefers_what_both_rankings_found():
    assert fuse([1, 2, 3], [4, 3]) == [3, 1, 4, 2]
