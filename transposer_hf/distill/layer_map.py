"""Which of the teacher's layers each layer of a student starts from and imitates."""

from itertools import pairwise

import numpy as np


class LayerMap:
    """Student layer i starts as a copy of the teacher's layer `copied[i]`, and stands in for the layers nearest to it.

    That is, it learns to turn the teacher's `hidden_states[bounds[i]]` into `hidden_states[bounds[i + 1]]`.
    """

    def __init__(self, teacher_layers: int, student_layers: int) -> None:
        self.copied: list[int] = np.linspace(0, teacher_layers - 1, student_layers).round().astype(int).tolist()
        self.bounds = [0, *((low + high) // 2 + 1 for low, high in pairwise(self.copied)), teacher_layers]
