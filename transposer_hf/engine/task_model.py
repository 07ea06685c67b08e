"""The model that fine-tuning starts from: an encoder under a task's head."""

from pathlib import Path

import torch
from datasets import DatasetDict
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.tokenization_utils_base import VERY_LARGE_INTEGER

from ..runtime.limits import check_lengths
from ..storage.heads import logits_layer
from ..storage.loading import as_encoder, load_config, load_model, load_tokenizer
from ..tasks import Task


def default_pooling(splits: DatasetDict) -> str:
    """For a new sequence head. A mean dilutes one decisive sentence in a long text, but compares two texts better."""
    return "mean" if "pair" in splits["train"].column_names else "max"


def load_for_task(
    task: Task,
    model: str | Path,
    *,
    config: PreTrainedConfig | None = None,
    layers: int | None = None,
    pooling: str | None = None,
    new_pooling: str = "max",
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """Load `model` under the task's head, with its tokenizer. Given `config`, build random weights from that instead.

    Without `pooling`, a classifier keeps its own, and any other Transposer gets `new_pooling`.
    """
    from_scratch, tokenizer = config is not None, load_tokenizer(model)
    config = config or load_config(model)
    options = task.head_options()
    if layers is not None:
        if not 1 <= layers <= config.num_hidden_layers:
            raise ValueError(
                f"--layers is {layers}, and the model has {config.num_hidden_layers}. Choose at most that."
            )
        options["num_hidden_layers"] = layers
    if config.model_type == "transposer":
        as_encoder(config, "finetune")
        has_head = any(name.endswith("ForSequenceClassification") for name in config.architectures or [])
        if task.problem_type is not None:
            options["pooling"] = pooling or (config.pooling if has_head else new_pooling)
        options["mixers"] = config.layer_mixers[:layers]
        tokenizer.model_max_length = VERY_LARGE_INTEGER  # another model's tokenizer comes with that model's limit
    elif pooling is not None:
        raise ValueError(f"Only a Transposer's pooling can be chosen, and the model is a {config.model_type}.")

    if from_scratch:
        options |= {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    keeps_head = task.suits_head(config)
    config = type(config).from_dict(config.to_dict() | options)
    if from_scratch:
        return task.auto_class.from_config(config, dtype=torch.float32, trust_remote_code=False), tokenizer
    network = load_model(task.auto_class, model, config=config, new_head=True)
    if not keeps_head:  # a saved head of the same size has loaded, even if its classes are different
        for name, weight in logits_layer(network).named_parameters():
            torch.nn.init.normal_(weight, std=0.02 if name == "weight" else 0)
    return network, tokenizer


def check_split_lengths(config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase, splits: DatasetDict) -> None:
    """Refuse a text that is too long for the model, in any split, before training."""
    for split, table in splits.items():
        texts = (table[column][:] for column in ("text", "pair") if column in table.column_names)
        check_lengths(config, tokenizer, zip(*texts, strict=True), split == "train", table["origin"].__getitem__)
