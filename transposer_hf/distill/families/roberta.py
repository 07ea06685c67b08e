"""RoBERTa, and the two families that differ from it only in their vocabulary."""

from dataclasses import replace
from typing import Any

from . import bert
from .base import Family

MASKED_HEAD = {"lm_head.dense": "transform.0", "lm_head.layer_norm": "transform.2", "lm_head.decoder": "decoder"}


def fields(config: Any, head: str | None) -> dict[str, Any]:
    positions = config.max_position_embeddings - config.pad_token_id - 1  # they are counted from after the padding id
    return bert.fields(config, head) | bert.masked_head_with_gelu(config, head) | {"num_positions": positions}


ROBERTA = Family("RoBERTa", fields, bert.MODULES | MASKED_HEAD, dropped="lm_head.bias")  # the decoder's, again
XLM_ROBERTA = replace(ROBERTA, title="XLM-RoBERTa")
CAMEMBERT = replace(ROBERTA, title="CamemBERT")
