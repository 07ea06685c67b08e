"""ELECTRA: a BERT whose embeddings may have another width than its layers."""

from typing import Any

from . import bert
from .base import Family

MODULES = {
    "embeddings_project": "embeddings.project",
    "sequence_summary.summary": "pooler.0",
    "generator_predictions.dense": "transform.0",
    "generator_predictions.LayerNorm": "transform.2",
    "generator_lm_head": "decoder",
}
USUAL_SUMMARY = {"summary_type": "first", "summary_use_proj": True, "summary_activation": "gelu"}


def fields(config: Any, head: str | None) -> dict[str, Any]:
    for name, usual in USUAL_SUMMARY.items():
        if head == "MultipleChoice" and (found := getattr(config, name)) != usual:
            raise ValueError(f"The teacher has {name}={found!r}. ELECTRA can be converted only with {usual!r}.")
    size = config.embedding_size if config.embedding_size != config.hidden_size else None
    return bert.fields(config, head) | bert.masked_head_with_gelu(config, head) | {"embedding_size": size}


ELECTRA = Family(
    "ELECTRA", fields, bert.MODULES | MODULES, pooler_activation="gelu", bare_architectures=("ElectraForPreTraining",)
)
