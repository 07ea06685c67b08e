"""Making a model's probabilities mean what they say, by scaling its logits (Guo et al. 2017)."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

Decisions = tuple[np.ndarray, np.ndarray]  # logits [n, options], and the right options [n]
LOG_TEMPERATURE_BOUNDS = (-3.0, 3.0)


def temperature(rows: Iterable[Decisions]) -> float:
    """The divisor of the logits that minimises the cross-entropy of these rows. It changes no prediction."""
    by_width = defaultdict(list)
    for logits, right in rows:
        by_width[logits.shape[1]].append((logits, right))
    groups = [[np.concatenate(part) for part in zip(*group, strict=True)] for group in by_width.values()]
    count = sum(len(right) for _, right in groups)
    if not count:
        return 1.0
    # Label smoothing by Laplace's rule: a few rows that are all right must not push the probabilities to 1.
    smoothing = 1 / (count + 2)

    def loss(log_temperature: float) -> float:
        total = 0.0
        for logits, right in groups:
            logs = log_softmax(logits.astype(float) / np.exp(log_temperature), axis=1)
            chosen = logs[np.arange(len(right)), right]
            others = (logs.sum(1) - chosen) / max(logs.shape[1] - 1, 1)
            total -= ((1 - smoothing) * chosen + smoothing * others).sum()
        return total

    return float(np.exp(minimize_scalar(loss, bounds=LOG_TEMPERATURE_BOUNDS, options={"xatol": 1e-6}).x))
