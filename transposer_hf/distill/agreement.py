"""A student beside the original teacher, on text that neither trained on here."""

from random import Random
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

from ..data.corpus import Corpus
from ..runtime.timing import sample_batches, speedup
from ..tasks import Embedding
from .batches import Lessons
from .losses import POOLED_HEADS, Recipe
from .teacher import Teacher

AGREEMENT_BATCHES = 16
TIMED_BATCHES = 3


def results_of(model: PreTrainedModel, batch: dict[str, Tensor], teacher: Teacher) -> Tensor:
    """What users take from a batch, with a row for each text, real token or masked token."""
    mask = batch["attention_mask"]
    if teacher.head is None:
        return Embedding(teacher.twin.config.pooling).select(model(**batch), mask)
    if teacher.head == "MaskedLM":  # logits for every token would take gigabytes
        states = model.base_model(**batch)[0][batch["input_ids"] == teacher.tokenizer.mask_token_id]
        return teacher.twin.decoder(teacher.twin.transform(states)).argmax(1, keepdim=True)
    if teacher.head == "MultipleChoice":
        batch = {name: tensor[:, None] for name, tensor in batch.items()}
    output = model(**batch)
    if teacher.head == "QuestionAnswering":
        return torch.cat(output[:2]).masked_fill(mask.repeat(2, 1) == 0, -torch.inf).argmax(1, keepdim=True)
    return output.logits if teacher.head in POOLED_HEADS else output.logits[mask.bool()]


def compare(ours: Tensor, theirs: Tensor, head: str | None, problem: str | None) -> tuple[str, Tensor]:
    """The name of the measure that suits the head, and the values whose mean it is."""
    if head is None:
        return "mean cosine of embeddings", F.cosine_similarity(ours, theirs)
    if head == "MaskedLM":
        return "share of masks filled alike", ours == theirs
    if head == "QuestionAnswering":
        return "share of answer starts and ends that agree", ours == theirs
    if ours.shape[1] == 1 or problem == "regression":
        return "correlation of scores", torch.stack([ours.flatten(), theirs.flatten()]).corrcoef()[0, 1].nan_to_num()
    if problem == "multi_label_classification":
        return "share of texts with the same labels", ((ours > 0) == (theirs > 0)).all(1)
    unit = "texts" if head in POOLED_HEADS else "tokens"
    return f"share of {unit} with the same label", ours.argmax(1) == theirs.argmax(1)


@torch.no_grad()
def agreement(student: PreTrainedModel, teacher: Teacher, held_back: Corpus, recipe: Recipe) -> dict[str, Any]:
    lessons = Lessons(held_back, teacher, recipe.without_joins().mix, tokens=recipe.tokens)
    batches = [{name: x.to(student.device) for name, x in lessons[i].items()} for i in range(AGREEMENT_BATCHES)]
    ours, theirs = (torch.cat([results_of(model, b, teacher) for b in batches]) for model in (student, teacher.model))
    measure, values = compare(ours, theirs, teacher.head, teacher.twin.config.problem_type)
    drawn = sum(len(batch["input_ids"]) for batch in batches)
    passages = sum(len(source.passages) for source in held_back.sources)  # drawing one again adds no evidence
    return {"measure": measure, "value": values.float().mean().item(), "texts": min(drawn, passages)}


def speed(student: PreTrainedModel, teacher: Teacher, held_back: Corpus) -> dict[str, float]:
    """How many times as fast as the teacher's encoder the student's is."""
    random = Random(0)
    sentences = [held_back.draw("sentence", random)[0] for _ in range(2048)]
    documents = [" ".join(part[: teacher.limit]) for part in (sentences, sentences[::-1])]  # a token or more each

    def ratio(texts: list[str], sort: bool = False) -> float:
        batches = sample_batches(teacher.tokenizer, texts, TIMED_BATCHES, sort=sort, limit=teacher.limit)
        return speedup(student.base_model, teacher.model.base_model, batches)

    return {
        "sentences, shuffled": ratio(sentences),
        "sentences, sorted by length": ratio(sentences, sort=True),
        f"{teacher.limit} tokens": ratio(documents),
    }
