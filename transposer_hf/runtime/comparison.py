"""How closely one model's results follow those of a reference model."""

import torch
import torch.nn.functional as F
from torch import Tensor

NEIGHBOURS = 10
MOST_EMBEDDINGS = 2000  # every pair of them is compared


def compare(ours: Tensor, reference: Tensor, head: str | None, problem_type: str | None) -> tuple[str, float]:
    """The name and the value of the measure that suits the head. It is 1 for equal results.

    Both tensors have a row for each text or token: an embedding, logits, or the chosen token or position.
    """
    if head is None:
        return "share of nearest neighbours kept", neighbour_overlap(ours, reference)
    if head == "MaskedLM":
        measure, values = "share of masks filled alike", ours == reference
    elif head == "QuestionAnswering":
        measure, values = "share of answer starts and ends that agree", ours == reference
    elif ours.shape[1] == 1 or problem_type == "regression":
        measure, values = "correlation of scores", torch.stack([ours.flatten(), reference.flatten()]).corrcoef()[0, 1]
    elif problem_type == "multi_label_classification":
        measure, values = "share of texts with the same labels", ((ours > 0) == (reference > 0)).all(1)
    else:
        unit = "tokens" if head == "TokenClassification" else "texts"
        measure, values = f"share of {unit} with the same label", ours.argmax(1) == reference.argmax(1)
    return measure, float(values.float().mean().nan_to_num())


def neighbour_overlap(ours: Tensor, reference: Tensor) -> float:
    """The mean share of a text's nearest neighbours in `reference`, by cosine, that are also its nearest in `ours`.

    The cosine between the two would flatter: many models put all texts in a narrow cone, where a constant vector
    scores 0.9. With under 100 texts, a tenth of them count as neighbours, so that chance stays near 0.1.
    """
    ours, reference = (F.normalize(x[:MOST_EMBEDDINGS].cpu().double(), dim=1) for x in (ours, reference))
    # Drop repeated texts, which any model finds next to each other.
    distinct = ~(reference @ reference.T > 1 - 1e-9).tril(-1).any(1)
    if (texts := int(distinct.sum())) < 3:
        return 0.0  # there is no choice of neighbours to get right
    count = min(max(texts // 10, 1), NEIGHBOURS)
    found, expected = (
        (x[distinct] @ x[distinct].T).fill_diagonal_(-torch.inf).topk(count).indices for x in (ours, reference)
    )
    return float((found[:, :, None] == expected[:, None]).any(2).double().mean())
