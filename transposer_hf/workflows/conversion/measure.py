"""A student beside the original teacher, on text that neither trained on here."""

from random import Random
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel

from ...data.corpus import Corpus
from ...tasks import Embedding
from ..timing import sample_batches, speedup
from .distil import POOLED_HEADS, Recipe
from .lessons import Lessons
from .teacher import Teacher

AGREEMENT_BATCHES = 16
TIMED_BATCHES = 3


def results_of(model: nn.Module, batch: dict[str, Tensor], teacher: Teacher) -> Tensor:
    """What users take from a batch, with a row for each text or each real token."""
    mask, output = batch["attention_mask"], model.base_model(**batch) if teacher.head in (None, "MaskedLM") else None
    if teacher.head is None:
        return Embedding(teacher.twin.config.pooling).select(output, mask)
    if teacher.head == "MaskedLM":
        return output[0][mask.bool()]  # type: ignore[index]
    if teacher.head == "MultipleChoice":
        batch = {name: tensor[:, None] for name, tensor in batch.items()}
    output = model(**batch)
    if teacher.head == "QuestionAnswering":
        return torch.cat(output[:2]).masked_fill(mask.repeat(2, 1) == 0, -torch.inf).argmax(1, keepdim=True)
    return output.logits if teacher.head in POOLED_HEADS else output.logits[mask.bool()]


@torch.no_grad()
def agreement(student: PreTrainedModel, teacher: Teacher, held_back: Corpus, recipe: Recipe) -> dict[str, Any]:
    lessons = Lessons(
        held_back, teacher.tokenizer, recipe.mix, limit=teacher.limit, tokens=recipe.tokens, prompts=teacher.prompts
    )
    batches = [{name: x.to(student.device) for name, x in lessons[i].items()} for i in range(AGREEMENT_BATCHES)]
    ours, theirs = (torch.cat([results_of(model, b, teacher) for b in batches]) for model in (student, teacher.model))
    config = student.config
    if teacher.head in (None, "MaskedLM"):
        measure, value = (
            f"mean cosine of {'token states' if teacher.head else 'embeddings'}",
            F.cosine_similarity(ours, theirs),
        )
    elif teacher.head == "QuestionAnswering":
        measure, value = "share of answer starts and ends that agree", ours == theirs
    elif ours.shape[1] == 1 or config.problem_type == "regression":
        measure, value = (
            "correlation of scores",
            torch.stack([ours.flatten(), theirs.flatten()]).corrcoef()[0, 1].nan_to_num(),
        )
    elif config.problem_type == "multi_label_classification":
        measure, value = "share of texts with the same labels", ((ours > 0) == (theirs > 0)).all(1)
    else:
        unit = "texts" if teacher.head in POOLED_HEADS else "tokens"
        measure, value = f"share of {unit} with the same label", ours.argmax(1) == theirs.argmax(1)
    return {
        "measure": measure,
        "value": value.float().mean().item(),
        "texts": sum(len(b["input_ids"]) for b in batches),
    }


def speed(student: PreTrainedModel, teacher: Teacher, held_back: Corpus) -> dict[str, float]:
    """How many times as fast as the teacher's encoder the student's is."""
    random = Random(0)
    sentences = [held_back.draw("sentence", random)[0] for _ in range(2048)]
    documents = [" ".join(held_back.draw("document", random)[0] for _ in range(4)) for _ in range(2)]

    def ratio(texts: list[str], sort: bool = False) -> float:
        batches = sample_batches(teacher.tokenizer, texts, TIMED_BATCHES, sort=sort, limit=teacher.limit)
        return speedup(student.base_model, teacher.model.base_model, batches)

    return {
        "sentences, shuffled": ratio(sentences),
        "sentences, sorted by length": ratio(sentences, sort=True),
        f"{teacher.limit} tokens": ratio(documents),
    }
