"""The baseline that a neural classifier has to beat: TF-IDF with logistic regression."""

import time
from typing import Any

from datasets import DatasetDict
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from ..tasks import Classification, Task


def applies(task: Task, splits: DatasetDict) -> bool:
    """A bag of words can classify one text, but cannot compare two."""
    return type(task) is Classification and "pair" not in splits["train"].column_names


def fit_tfidf(task: Task, splits: DatasetDict) -> dict[str, Any]:
    """Train on the words and word pairs of the training rows, and report as `fit` does."""
    words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True, max_features=100_000)
    classifier = LogisticRegression(C=10, max_iter=1000)
    pipeline = make_pipeline(words, classifier)
    start = time.perf_counter()
    pipeline.fit(splits["train"]["text"][:], splits["train"]["label"][:])
    trained = time.perf_counter()
    predictions = pipeline.predict(splits["test"]["text"][:]).tolist()
    texts_per_second = len(predictions) / (time.perf_counter() - trained)
    return {
        "name": "TF-IDF + logistic regression",
        "scores": task.score(predictions, splits["test"]["label"][:]),
        "parameters": classifier.coef_.size + classifier.intercept_.size,
        "train_seconds": trained - start,
        "texts_per_second": texts_per_second,
        "cut": dict.fromkeys(splits, 0),
    }
