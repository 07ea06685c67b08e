"""What a Transposer does with one text: its states layer by layer, its slots, and the words behind a decision."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModel, BatchEncoding, PreTrainedModel

from ..data.writers import replacing
from ..engine.scope import command_scope
from ..model.batching_transposer import Batch
from ..model.mixers_transposer import Transposition
from ..reports.inspection import FORMATS, Decision, Inspection, Layer, Slot, Word
from ..runtime.batches import CPU_TOKENS
from ..storage.loading import as_encoder, load_config, load_model, load_tokenizer, public_name, resolve_model
from ..storage.sentence_files import SentenceFiles
from ..tasks import Embedding, Task, encode, task_of
from ..tasks.embedding import POOLINGS

MOST_TOKENS = 16_384
STEPS = 12  # of the integrated gradients
TOP_WORDS = 5  # of a slot


def words_of(texts: list[str], inputs: Any) -> list[Word]:
    """The tokens, joined into the tokenizer's words, with their characters in the texts joined by a line break."""
    words: list[Word] = []
    owners = list(zip(inputs.sequence_ids(), inputs.word_ids(), strict=True))
    for place, (token, (part, number)) in enumerate(zip(inputs.tokens(), owners, strict=True)):
        if part is None or number is None:
            words.append(Word(token, slice(place, place + 1), None))
        elif place == 0 or (part, number) != owners[place - 1]:
            start, end = inputs.word_to_chars(number, sequence_index=part)
            tokens, shift = slice(*inputs.word_to_tokens(number, sequence_index=part)), part * (len(texts[0]) + 1)
            words.append(Word(texts[part][start:end].strip(), tokens, slice(start + shift, end + shift)))
    return words


def slots_of(weights: Tensor, words: list[Word]) -> list[Slot]:
    """From a layer's weights [2, H, L, K]. All occurrences of a word count as one."""
    names = {name: number for number, name in enumerate(dict.fromkeys(word.text.lower() for word in words))}
    index = torch.tensor([names[w.text.lower()] for w in words for _ in range(w.tokens.start, w.tokens.stop)])
    gather, read = weights.new_zeros(*weights.shape[:2], len(names), weights.shape[3]).index_add_(2, index, weights)
    gather, read = gather / gather.sum(1, keepdim=True), read / index.bincount()[:, None]  # [H, words, K] each
    spelling, shares = list(names), weights[1].mean(1)

    def top(values: Tensor) -> list[tuple[str, float]]:
        best = values.topk(min(TOP_WORDS, len(values)))
        return [(spelling[word], value) for value, word in zip(best[0].tolist(), best[1].tolist(), strict=True)]

    return [
        Slot(head, slot, float(shares[head, slot]), top(gather[head, :, slot]), top(read[head, :, slot]))
        for head, slot in np.ndindex(*shares.shape)
    ]


@torch.no_grad()
def layers_of(encoder: Any, inputs: BatchEncoding, words: list[Word]) -> list[Layer]:
    batch, layers = Batch(inputs["input_ids"], None, encoder.config, encoder.dtype), []
    states = encoder(**inputs, output_hidden_states=True).hidden_states
    for name, layer, (x,) in zip(encoder.config.layer_mixers, encoder.layers, states, strict=False):
        read = layer.mixer_input(x)
        slots = slots_of(layer.mixer.weights(read, batch)[0], words) if isinstance(layer.mixer, Transposition) else []
        layers.append(Layer(name, x.numpy(), layer.mixer(read, batch).numpy(), slots))
    return layers


def evidence(logits: Tensor, task: Task, chosen: int) -> Tensor:
    """The log odds of the chosen output, or a regressor's value: [B, outputs] -> [B]"""
    if task.problem_type != "single_label_classification":
        return logits[:, chosen]
    return logits[:, chosen] - logits.index_fill(1, torch.tensor(chosen), -torch.inf).logsumexp(1)


def influences(
    model: PreTrainedModel, measure: Callable[[Any], Tensor], inputs: BatchEncoding, words: list[Word]
) -> list[float]:
    """What each word adds to the `measure`, by integrated gradients (Sundararajan et al. 2017) from padding."""
    table, (ids,) = model.get_input_embeddings(), inputs["input_ids"]
    is_special = torch.tensor([number is None for number in inputs.word_ids()])
    blank = table(ids.where(is_special, model.config.pad_token_id or 0))
    change, total = table(ids) - blank, torch.zeros(len(ids))
    for shares in ((torch.arange(STEPS) + 0.5) / STEPS).split(max(CPU_TOKENS // len(ids), 1)):
        path = (blank + shares[:, None, None] * change).requires_grad_()
        output = model(inputs_embeds=path, token_type_ids=inputs.get("token_type_ids"))
        (gradients,) = torch.autograd.grad(measure(output).sum(), path)
        total += (gradients * change).sum((0, 2)) / STEPS
    return [float(total[word.tokens].sum()) for word in words]


def embedding_influences(
    model: PreTrainedModel, embedding: Embedding, inputs: BatchEncoding, words: list[Word]
) -> list[float]:
    """What each word adds to the cosine with the text's own vector, which is 1 when all words are there."""

    def vectors(output: Any) -> Tensor:
        return embedding.select(output, torch.ones(output[0].shape[:2]))

    own = vectors(model(**inputs))
    return influences(model, lambda output: F.cosine_similarity(vectors(output), own), inputs, words)


def examine(model: str | Path, text: str, pair: str | None = None) -> Inspection:
    config, tokenizer = as_encoder(load_config(model), "inspect"), load_tokenizer(model)
    if config.model_type != "transposer":
        raise ValueError(f"{model} is a {config.model_type}, and only a Transposer can be inspected. Convert it first.")
    if getattr(config, "columns", {}).get("pair") and not pair:
        raise ValueError(f"{model} was trained on pairs of texts. Give the second with --pair.")
    texts = [text, pair] if pair else [text]
    inputs = tokenizer(*(part[: 100 * MOST_TOKENS] for part in texts), return_tensors="pt", verbose=False)
    if len(inputs.tokens()) > MOST_TOKENS or max(map(len, texts)) > 100 * MOST_TOKENS:
        raise ValueError(f"The text has more than {MOST_TOKENS:,} tokens, the limit for inspection. Give a part of it.")
    words = words_of(texts, inputs)
    if not any(word.characters for word in words):
        raise ValueError("The text has no words. Give one in quotes.")

    head, decision, weights = task_of(config), None, []
    task = head if head and head.problem_type else None  # a decision about the whole text
    network = load_model(task.auto_class if task else AutoModel, model).requires_grad_(False)
    if task:
        (logits,) = network(**inputs).logits
        outputs, chosen = task.decode(next(encode(tokenizer, [text])), logits.numpy()), int(logits.argmax())
        decision = Decision(dict(zip(task.outputs, outputs, strict=True)), task.labels[chosen])
        weights = influences(network, lambda output: evidence(output.logits, task, chosen), inputs, words)
    elif head is None and (files := SentenceFiles.read(resolve_model(model), config)).pooling in (None, *POOLINGS):
        weights = embedding_influences(network, Embedding.from_saved(config, files), inputs, words)
    layers = layers_of(network.base_model, inputs, words)
    return Inspection(public_name(model), "\n".join(texts), inputs.tokens(), words, layers, decision, weights)


@command_scope()
def inspect(
    model: str | Path, text: str, out: str | Path, *, pair: str | None = None, overwrite: bool = False
) -> Inspection:
    """Draw what `model` does with `text`, as a self-contained `.html` page or a `.png`, and return its data."""
    out = Path(out).expanduser()
    if out.suffix.lower() not in FORMATS:
        raise ValueError(f"{out} has no known format. End its name in {' or '.join(FORMATS)}.")
    if out.exists() and not overwrite:
        raise FileExistsError(f"{out} exists. Choose another --out, or pass --overwrite.")
    inspection = examine(model, text, pair)
    content = FORMATS[out.suffix.lower()](inspection)
    with replacing(out) as draft:
        draft.write_bytes(content)
    return inspection
