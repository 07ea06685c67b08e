"""MPNet: a RoBERTa without token types, whose attention adds a bias for each distance."""

from typing import Any

from . import bert, roberta
from .base import Family, in_each_layer

ATTENTION = {
    "attention.attn.q": "mixer.query",
    "attention.attn.k": "mixer.key",
    "attention.attn.v": "mixer.value",
    "attention.attn.o": "mixer.output",
    "attention.LayerNorm": "mixer_norm",
}


def fields(config: Any, head: str | None) -> dict[str, Any]:
    return roberta.fields(config, head) | {"type_vocab_size": 0}


MPNET = Family(
    "MPNet",
    fields,
    bert.MODULES | in_each_layer("encoder.layer", ATTENTION) | roberta.MASKED_HEAD,
    dropped="encoder.relative_attention_bias.weight|lm_head.bias",
    attention_needs="relative position biases",
)
