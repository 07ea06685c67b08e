"""A BERT's weights under a Transposer's names, and a student's first weights from those."""

import re
from collections.abc import Collection
from typing import cast

import numpy as np
import torch
from transformers import PreTrainedModel

from ..model import TransposerConfig, TransposerModel, modeling_transposer
from ..model.mixers_transposer import Transposition

FAMILIES = {"bert": "BERT and MiniLM", "distilbert": "DistilBERT", "roberta": "RoBERTa", "xlm-roberta": "XLM-RoBERTa"}

# A module of any family, without its base model's prefix, and its name here. The first match counts.
ENCODER_MODULES = {
    r"embeddings\.word_embeddings": "embeddings.words",
    r"embeddings\.token_type_embeddings": "embeddings.types",
    r"embeddings\.position_embeddings": "embeddings.positions",
    r"embeddings\.LayerNorm": "embeddings.norm",
    r"pooler\.dense|pre_classifier|classifier\.dense": "pooler.0",
    **{
        rf"\w+\.layer\.(\d+)\.(?:{theirs})": rf"layers.\1.{ours}"
        for theirs, ours in {
            r"attention\.(self\.query|q_lin)": "mixer.query",
            r"attention\.(self\.key|k_lin)": "mixer.key",
            r"attention\.(self\.value|v_lin)": "mixer.value",
            r"attention\.(output\.dense|out_lin)": "mixer.output",
            r"attention\.output\.LayerNorm|sa_layer_norm": "mixer_norm",
            r"intermediate\.dense|ffn\.lin1": "up",
            r"output\.dense|ffn\.lin2": "down",
            r"output\.LayerNorm|output_layer_norm": "norm",
        }.items()
    },
}
HEAD_MODULES = {
    r"classifier|classifier\.out_proj|qa_outputs": "classifier",
    r"cls\.predictions\.transform\.dense|lm_head\.dense|vocab_transform": "transform.0",
    r"cls\.predictions\.transform\.LayerNorm|lm_head\.layer_norm|vocab_layer_norm": "transform.2",
    r"cls\.predictions\.decoder|lm_head\.decoder|vocab_projector": "decoder",
}
KEPT_FIELDS = (
    "vocab_size",
    "pad_token_id",
    "tie_word_embeddings",
    "id2label",
    "label2id",
    "problem_type",
    "columns",  # that `finetune` trained on
    "sentence_transformers",  # this and the next hold a cross-encoder's activation
    "sbert_ce_default_activation_function",
)


def as_transposer(bert: PreTrainedModel, head: str | None, pooling: str | None) -> PreTrainedModel:
    """The same function as `bert`, as a Transposer with attention in every layer."""
    source, prefix = bert.config, "model." if head else ""
    names = {pattern: prefix + name for pattern, name in ENCODER_MODULES.items()} | HEAD_MODULES
    weights = {}
    for key, weight in bert.state_dict().items():
        module, _, kind = key.removeprefix(f"{bert.base_model_prefix}.").rpartition(".")
        for pattern, name in names.items():
            if match := re.fullmatch(pattern, module):
                weights[f"{match.expand(name)}.{kind}"] = weight
                break
    table = f"{prefix}embeddings.positions.weight"
    if "roberta" in source.model_type:  # it counts positions from after the padding id
        weights[table] = weights[table][source.pad_token_id + 1 :]

    distilled = source.model_type == "distilbert"
    pooler = ("relu" if distilled else "tanh") if f"{prefix}pooler.0.weight" in weights else None
    config = TransposerConfig(
        hidden_size=source.hidden_size,
        num_hidden_layers=source.num_hidden_layers,
        intermediate_size=source.hidden_dim if distilled else source.intermediate_size,
        num_heads=source.num_attention_heads,
        num_slots=source.hidden_size // source.num_attention_heads,  # a slot for each feature of a key
        **{field: getattr(source, field) for field in KEPT_FIELDS if hasattr(source, field)},
        mixers="attention",
        hidden_act=source.activation if distilled else source.hidden_act,
        hidden_dropout_prob=source.dropout if distilled else source.hidden_dropout_prob,
        attention_probs_dropout_prob=source.attention_dropout if distilled else source.attention_probs_dropout_prob,
        layer_norm_eps=1e-12 if distilled else source.layer_norm_eps,
        type_vocab_size=0 if distilled else source.type_vocab_size,
        positions="learned",
        num_positions=len(weights[table]),
        pooling=pooling or ("first" if pooler else "mean"),
        pooler_activation=pooler,
    )
    with torch.device("meta"):
        twin = getattr(modeling_transposer, f"TransposerFor{head}" if head else "TransposerModel")(config)
    twin.load_state_dict(weights, assign=True)  # strict, so that no weight stays unset; shared with `bert`
    return twin.eval().requires_grad_(False)


def first_student(twin: PreTrainedModel, layers: int, keep_attention: Collection[int]) -> PreTrainedModel:
    """Copies evenly spaced layers of `twin`. Each transposition block starts from the attention that it replaces."""
    mixers = ["attention" if layer in keep_attention else "transposition" for layer in range(layers)]
    config = TransposerConfig.from_dict(
        twin.config.to_dict() | {"num_hidden_layers": layers, "mixers": mixers[0] if len(set(mixers)) == 1 else mixers}
    )
    if "transposition" in mixers:
        config.positions = "none"
    if config.pooling == "first" or isinstance(twin, modeling_transposer.TransposerForQuestionAnswering):
        config.num_global_heads = config.num_heads  # the start of the text must be in reach of all of it
    student = type(twin)(config)
    ours, theirs = (cast(TransposerModel, model.base_model) for model in (student, twin))

    outside = {name: weight for name, weight in twin.state_dict().items() if "layers." not in name}
    if config.positions == "none":
        (name,) = (name for name in outside if "positions" in name)
        outside[name] = torch.stack([outside[name][0], outside[name][1:48].mean(0)])
    student.load_state_dict(outside, strict=False)
    chosen = np.linspace(0, len(theirs.layers) - 1, layers).astype(int)
    for layer, mixer, number in zip(ours.layers, mixers, chosen, strict=True):
        weights = theirs.layers[number].state_dict()
        if mixer == "transposition":
            weights |= {
                "mixer.write.weight": weights["mixer.key.weight"] / 2,
                "mixer.read.weight": weights["mixer.query.weight"] / 2,
                "mixer.read.bias": weights["mixer.query.bias"] / 2,
                "mixer.kernel": 0.15 * 0.5 ** cast(Transposition, layer.mixer).distances,  # a mean of neighbours
                "mixer.gates.weight": torch.zeros_like(layer.get_parameter("mixer.gates.weight")),
            }
        layer.load_state_dict(weights, strict=False)
    return student.eval()
