"""Making a model's probabilities mean what they say, by scaling its logits (Guo et al. 2017)."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

Decisions = tuple[np.ndarray, np.ndarray]  # logits [n, options], and the right options [n]
LOG_RANGE = (-3.0, 3.0)


def temperature(rows: Iterable[Decisions]) -> float:
    """What to divide the logits by, so that the right options are likeliest. It changes no prediction."""
    by_width = defaultdict(list)
    for logits, right in rows:
        by_width[logits.shape[1]].append((logits, right))
    groups = [[np.concatenate(part) for part in zip(*group, strict=True)] for group in by_width.values()]
    count = sum(len(right) for _, right in groups)
    if not count:
        return 1.0
    doubt = 1 / (count + 2)  # Laplace's rule: a few rows that are all right do not prove certainty

    def loss(log_temperature: float) -> float:
        total = 0.0
        for logits, right in groups:
            logs = log_softmax(logits.astype(float) / np.exp(log_temperature), axis=1)
            chosen = logs[np.arange(len(right)), right]
            others = (logs.sum(1) - chosen) / max(logs.shape[1] - 1, 1)
            total -= ((1 - doubt) * chosen + doubt * others).sum()
        return total

    return float(np.exp(minimize_scalar(loss, bounds=LOG_RANGE, options={"xatol": 1e-6}).x))
