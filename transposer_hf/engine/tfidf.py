"""The baseline that a neural classifier has to beat: a linear model on TF-IDF features."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from datasets import DatasetDict
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from tqdm.auto import tqdm

from ..tasks import Classification, Task

# Multinomial logistic regression needs about 190 bytes for each weight (measured: 5.6 GB for 300 classes and 100,000
# features), and less for each row's score of each class. This many of either stay below 1 GB.
MULTINOMIAL_MAX_WEIGHTS = 4_000_000


def applies(task: Task, splits: DatasetDict) -> bool:
    """A bag of words can classify one text, but cannot compare two."""
    return type(task) is Classification and "pair" not in splits["train"].column_names


def one_against_the_rest(features: Any, targets: np.ndarray) -> Iterator[LinearSVC]:
    """A classifier for each class in turn, so that memory does not grow with the number of classes."""
    for target in tqdm(range(targets.max() + 1), desc="TF-IDF", unit="class", delay=2):
        yield LinearSVC(dual=True, tol=0.1, random_state=0).fit(features, targets == target)  # LIBLINEAR's own `tol`


def fit_tfidf(task: Task, splits: DatasetDict) -> dict[str, Any]:
    """Train on the words and word pairs of the training rows, and report as `fit` does."""
    words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True, max_features=100_000)
    start = time.perf_counter()
    train = words.fit_transform(splits["train"]["text"][:])
    classes, targets = np.unique(splits["train"]["label"][:], return_inverse=True)
    test_start = time.perf_counter()
    test = words.transform(splits["test"]["text"][:])
    test_seconds = time.perf_counter() - test_start

    if len(classes) * max(train.shape) <= MULTINOMIAL_MAX_WEIGHTS:
        name, classifier = "logistic regression", LogisticRegression(alpha=0.1, max_iter=1000).fit(train, targets)
        test_start = time.perf_counter()
        chosen, outputs = classifier.predict(test), len(classifier.coef_)
        test_seconds += time.perf_counter() - test_start
    else:
        name, outputs = "linear SVM", len(classes)
        chosen, best = np.zeros(test.shape[0], int), np.full(test.shape[0], -np.inf)
        for target, classifier in enumerate(one_against_the_rest(train, targets)):
            test_start = time.perf_counter()
            margins = classifier.decision_function(test)
            chosen[margins > best], best = target, np.maximum(margins, best)
            test_seconds += time.perf_counter() - test_start
    train_seconds = time.perf_counter() - start - test_seconds
    return {
        "name": f"TF-IDF + {name}",
        "scores": task.score(classes[chosen].tolist(), splits["test"]["label"][:]),
        "parameters": outputs * (train.shape[1] + 1),
        "train_seconds": train_seconds,
        "texts_per_second": len(chosen) / test_seconds,
        "cut": dict.fromkeys(splits, 0),
    }
