import random
import tracemalloc

import pytest
from datasets import Dataset, DatasetDict
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from transposer_hf.engine import tfidf
from transposer_hf.tasks import Classification


def data(classes, rows, noise):
    """Texts of random words, and one that names the class, or with probability `noise` a random class."""
    draw = random.Random(0)

    def row(label):
        cue = draw.randrange(classes) if draw.random() < noise else label
        return {"text": " ".join([f"c{cue}", *(f"w{draw.randrange(50)}" for _ in range(6))]), "label": str(label)}

    splits = {split: Dataset.from_list([row(at % classes) for at in range(rows)]) for split in ("train", "test")}
    return Classification([str(label) for label in range(classes)]), DatasetDict(splits)


@pytest.mark.parametrize(
    ("limit", "classifier"),
    [(10**6, LogisticRegression(alpha=0.1, max_iter=1000)), (0, LinearSVC(dual=True, tol=1e-4, random_state=0))],
)
def test_the_score_is_scikit_learns(monkeypatch, limit, classifier):
    monkeypatch.setattr(tfidf, "MULTINOMIAL_MAX_WEIGHTS", limit)
    task, splits = data(classes=5, rows=500, noise=0.3)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    train, test = (splits[split][:].values() for split in ("train", "test"))
    expected = make_pipeline(words, classifier).fit(*train).score(*test)
    assert tfidf.fit_tfidf(task, splits)["scores"]["accuracy"] == pytest.approx(expected, abs=0.01)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_many_classes_never_hold_all_their_weights():
    task, splits = data(classes=1000, rows=2000, noise=0)
    task.score(["0"], ["0"])  # its imports are not part of the measure
    tracemalloc.start()
    result = tfidf.fit_tfidf(task, splits)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result["scores"]["accuracy"] > 0.95
    assert peak < 8 * result["parameters"]
