"""A shallow student's first weights, cut from `mini`'s."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from transposer_hf import TransposerConfig, TransposerModel, pretrained

TABLE_SCALE = 0.05  # the spread of BERT's word table, which fine-tuning's learning rates are made for


@dataclass(frozen=True)
class Shape:
    layers: tuple[int, ...] = (4, 5)  # of `mini`. The word table stands in for those before the first
    slots: int = 16
    inner: int = 1536  # the feed-forward network's width


def strongest(weights: Tensor, count: int) -> Tensor:
    """The places of the `count` rows with the largest norms: [..., rows, D] -> [..., count]"""
    return weights.norm(dim=-1).topk(count).indices.sort().values


def narrowed(layer: Any, shape: Shape) -> dict[str, Tensor]:
    """The layer's weights, with only its strongest slots and inner features."""
    weights, heads = layer.state_dict(), layer.mixer.heads
    by_head = weights["mixer.write.weight"].unflatten(0, (heads, -1))
    slots = (strongest(by_head, shape.slots) + by_head.shape[1] * torch.arange(heads)[:, None]).flatten()
    inner = strongest(weights["up.weight"] * weights["down.weight"].norm(dim=0)[:, None], shape.inner)
    weights |= {name: weights[name][slots] for name in ("mixer.write.weight", "mixer.read.weight", "mixer.read.bias")}
    weights |= {name: weights[name][inner] for name in ("up.weight", "up.bias")}
    return weights | {"down.weight": weights["down.weight"][:, inner]}


@torch.no_grad()
def first_student(shape: Shape) -> TransposerModel:
    mini = AutoModel.from_pretrained(pretrained("mini"))
    sizes = {"num_hidden_layers": len(shape.layers), "num_slots": shape.slots, "intermediate_size": shape.inner}
    student: Any = TransposerModel(TransposerConfig.from_dict(mini.config.to_dict() | sizes))
    student.embeddings.load_state_dict(mini.embeddings.state_dict())
    for layer, number in zip(student.layers, shape.layers, strict=True):
        layer.load_state_dict(narrowed(mini.layers[number], shape))
    if first := shape.layers[0]:  # each word starts as `mini`'s state at that layer, when the word is a whole text
        tokenizer, norm = AutoTokenizer.from_pretrained(pretrained("mini")), mini.layers[first - 1].norm
        texts = torch.tensor([[tokenizer.cls_token_id, word, tokenizer.sep_token_id] for word in range(len(tokenizer))])
        states = torch.cat([mini(part, output_hidden_states=True).hidden_states[first] for part in texts.split(1024)])
        table = states[:, 1].clone()
        table[[tokenizer.cls_token_id, tokenizer.sep_token_id]] = states[:, [0, 2]].mean(0)
        student.embeddings.words.weight.copy_((table - norm.bias) / norm.weight * TABLE_SCALE)
        student.embeddings.norm.load_state_dict(norm.state_dict())
        student.embeddings.types.weight -= student.embeddings.types.weight[0].clone()
        student.embeddings.positions.weight.zero_()
    return student.eval()
