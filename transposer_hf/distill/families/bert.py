"""BERT, whose names most other families share."""

from typing import Any

from .base import Family, in_each_layer

SAME_FIELDS = (
    *("intermediate_size", "hidden_act", "layer_norm_eps", "type_vocab_size"),
    *("hidden_dropout_prob", "attention_probs_dropout_prob"),
)
EMBEDDINGS = {
    "embeddings.word_embeddings": "embeddings.words",
    "embeddings.token_type_embeddings": "embeddings.types",
    "embeddings.position_embeddings": "embeddings.positions",
    "embeddings.LayerNorm": "embeddings.norm",
}
LAYER = {
    "attention.self.query": "mixer.query",
    "attention.self.key": "mixer.key",
    "attention.self.value": "mixer.value",
    "attention.output.dense": "mixer.output",
    "attention.output.LayerNorm": "mixer_norm",
    "intermediate.dense": "up",
    "output.dense": "down",
    "output.LayerNorm": "norm",
}
MODULES = {
    **EMBEDDINGS,
    **in_each_layer("encoder.layer", LAYER),
    "pooler.dense|classifier.dense": "pooler.0",
    "classifier|classifier.out_proj|qa_outputs": "classifier",
}
MASKED_HEAD = {
    "cls.predictions.transform.dense": "transform.0",
    "cls.predictions.transform.LayerNorm": "transform.2",
    "cls.predictions.decoder": "decoder",
}


def fields(config: Any, head: str | None) -> dict[str, Any]:
    same = {name: getattr(config, name) for name in SAME_FIELDS if hasattr(config, name)}
    return same | {"num_positions": config.max_position_embeddings}


def masked_head_with_gelu(config: Any, head: str | None) -> dict[str, Any]:
    """For the families whose masked head uses GELU, whatever their layers use."""
    return {"head_activation": "gelu"} if head == "MaskedLM" and config.hidden_act != "gelu" else {}


BERT = Family("BERT and MiniLM", fields, MODULES | MASKED_HEAD, dropped="cls.predictions.bias")  # the decoder's, again
