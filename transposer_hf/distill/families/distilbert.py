"""DistilBERT: a BERT under other names, without token types."""

from typing import Any

from . import bert
from .base import Family, in_each_layer

LAYER = {
    "attention.q_lin": "mixer.query",
    "attention.k_lin": "mixer.key",
    "attention.v_lin": "mixer.value",
    "attention.out_lin": "mixer.output",
    "sa_layer_norm": "mixer_norm",
    "ffn.lin1": "up",
    "ffn.lin2": "down",
    "output_layer_norm": "norm",
}
MODULES = {
    **bert.EMBEDDINGS,
    **in_each_layer("transformer.layer", LAYER),
    "pre_classifier": "pooler.0",
    "classifier|qa_outputs": "classifier",
    "vocab_transform": "transform.0",
    "vocab_layer_norm": "transform.2",
    "vocab_projector": "decoder",
}


def fields(config: Any, head: str | None) -> dict[str, Any]:
    return {
        "intermediate_size": config.hidden_dim,
        "hidden_act": config.activation,
        "hidden_dropout_prob": config.dropout,
        "attention_probs_dropout_prob": config.attention_dropout,
        "type_vocab_size": 0,
        "num_positions": config.max_position_embeddings,
    }


DISTILBERT = Family("DistilBERT", fields, MODULES, pooler_activation="relu")
