import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.neighbors import NearestNeighbors

from transposer_hf.runtime.comparison import compare


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def overlap(ours, reference):
    return compare(ours, reference, None, None)[1]


@pytest.mark.parametrize("seed", range(5))
def test_the_overlap_of_neighbours_equals_scikit_learns(seed):
    reference = noise(150, 12, seed=seed)
    ours = reference + 0.2 * seed * noise(150, 12, seed=9)
    search = NearestNeighbors(n_neighbors=10, metric="cosine")
    found, expected = (search.fit(x.double()).kneighbors(return_distance=False) for x in (ours, reference))
    shares = [len(set(a) & set(b)) / 10 for a, b in zip(found, expected, strict=True)]
    assert overlap(ours, reference) == pytest.approx(np.mean(shares))


@pytest.mark.parametrize("texts", [1, 2, 20, 60, 300])
def test_a_constant_vector_fails_despite_its_cosine(texts):
    reference = 3 + noise(texts, 32)
    constant = reference.mean(0).expand_as(reference)
    assert F.cosine_similarity(constant, reference).mean() > 0.9
    assert overlap(constant, reference) < 0.25


def test_repeated_texts_earn_nothing():
    ours, reference = noise(100, 8, seed=1), noise(100, 8)
    assert overlap(ours.repeat(11, 1), reference.repeat(11, 1)) == overlap(ours, reference) < 0.2
