"""A student's agreement with its teacher and its speed beside it, on text that was held back from training."""

from random import Random
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..data.corpus import Corpus
from ..runtime.comparison import compare
from ..runtime.timing import sample_batches, speedup
from ..tasks import Embedding
from .batches import DistillationBatches
from .losses import POOLED_HEADS, Recipe
from .teacher import Teacher

AGREEMENT_BATCHES = 16
TIMED_BATCHES = 3
ENOUGH_SENTENCES = 100  # from this many held-back passages, embeddings are compared on sentences alone


def results_of(model: PreTrainedModel, batch: dict[str, Tensor], teacher: Teacher) -> Tensor:
    """The model's results as `compare` takes them, with a row for each text, real token or masked token."""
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


@torch.no_grad()
def agreement(student: PreTrainedModel, teacher: Teacher, held_back: Corpus, recipe: Recipe) -> dict[str, Any]:
    passages = sum(len(source.passages) for source in held_back.sources)
    # Documents and pairs repeat each other's sentences, which makes them easy neighbours for any model.
    only_sentences = teacher.head is None and passages >= ENOUGH_SENTENCES
    mix = {"sentence": 1.0} if only_sentences else recipe.without_joins().mix
    source = DistillationBatches(held_back, teacher, mix, tokens=recipe.tokens)
    batches = [{name: x.to(student.device) for name, x in source[i].items()} for i in range(AGREEMENT_BATCHES)]
    ours, theirs = (torch.cat([results_of(model, b, teacher) for b in batches]) for model in (student, teacher.model))
    measure, value = compare(ours, theirs, teacher.head, teacher.twin.config.problem_type)
    drawn = sum(len(batch["input_ids"]) for batch in batches)
    return {"measure": measure, "value": value, "texts": min(drawn, passages)}  # a passage drawn twice counts once


def speed(student: PreTrainedModel, teacher: Teacher, held_back: Corpus) -> dict[str, float]:
    """The speed of the student's encoder as a multiple of the teacher's, on three kinds of text."""
    random = Random(0)
    sentences = [held_back.draw("sentence", random)[0] for _ in range(2048)]
    # A sentence has at least one token, so these documents reach the limit.
    documents = [" ".join(part[: teacher.limit]) for part in (sentences, sentences[::-1])]

    def ratio(texts: list[str], sort: bool = False) -> float:
        batches = sample_batches(teacher.tokenizer, texts, TIMED_BATCHES, sort=sort, limit=teacher.limit)
        return speedup(student.base_model, teacher.model.base_model, batches)

    return {
        "sentences, shuffled": ratio(sentences),
        "sentences, sorted by length": ratio(sentences, sort=True),
        f"{teacher.limit} tokens": ratio(documents),
    }
