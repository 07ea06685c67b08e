"""A student's first weights: from its teacher, or from an earlier conversion of that teacher."""

import re
from collections.abc import Collection
from pathlib import Path

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..model import TransposerConfig
from ..model.mixers_transposer import Transposition
from ..storage.heads import head_of
from ..storage.loading import load_config, load_model
from .layer_map import LayerMap
from .teacher import Teacher, auto_class

TYPICAL_POSITIONS = slice(1, 48)  # their mean stands in for every position but the first


def student_config(teacher: Teacher, layers: int, keep_attention: Collection[int]) -> TransposerConfig:
    mixers = ["attention" if layer in keep_attention else "transposition" for layer in range(layers)]
    fields = {"num_hidden_layers": layers, "mixers": mixers[0] if len(set(mixers)) == 1 else mixers}
    if "transposition" in mixers:
        fields["positions"] = "none"
    if teacher.config.pooling == "first" or teacher.head == "QuestionAnswering":
        fields["num_global_heads"] = teacher.config.num_heads  # the start of the text must be in reach of all of it
    return TransposerConfig.from_dict(teacher.config.to_dict() | fields)


def first_student(teacher: Teacher, layers: int, keep_attention: Collection[int] = ()) -> PreTrainedModel:
    """Copy evenly spaced layers of the teacher. Each transposition block starts from the attention that it replaces."""
    student = auto_class(teacher.head).from_config(student_config(teacher, layers, keep_attention))
    copied, weights = LayerMap(teacher.config.num_hidden_layers, layers).copied, teacher.family.weights(teacher.model)
    table = weights.get("embeddings.positions.weight")
    if table is not None:
        table = table[-teacher.limit :]  # some families never use the first rows
        if student.config.positions == "none":
            table = torch.stack([table[0], table[TYPICAL_POSITIONS].mean(0)])
        weights["embeddings.positions.weight"] = table
    for layer, number in zip(student.base_model.layers, copied, strict=True):
        if isinstance(layer.mixer, Transposition):
            weights |= transposition_weights(layer.mixer, weights, f"layers.{number}.mixer.")

    for name, weight in student.state_dict().items():
        source = re.sub(r"(?<=^layers\.)\d+", lambda match: str(copied[int(match[0])]), name.removeprefix("model."))
        if source not in weights and source.endswith((".bias", "positions.weight")):
            weight.zero_()  # the teacher does without it
        else:
            weight.copy_(weights[source])
    return student.eval()


def transposition_weights(mixer: Transposition, weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The block's weights that attention lacks. Attention's are those in `weights` that start with `prefix`."""
    new = dict(mixer.named_parameters(recurse=False)) | {
        "write.weight": weights[f"{prefix}key.weight"] / 2,
        "read.weight": weights[f"{prefix}query.weight"] / 2,
        "read.bias": weights.get(f"{prefix}query.bias", torch.zeros(())) / 2,
        "kernel": 0.15 * 0.5**mixer.distances,  # a weighted mean of the neighbours
        "same_scale": torch.zeros(()),
        "gates.weight": torch.zeros(()),
    }
    return {prefix + name: weight.detach() for name, weight in new.items()}


def saved_shape(student: str | Path) -> tuple[int, list[int]]:
    """A saved student's number of layers, and those with attention."""
    config = load_config(student)
    if not isinstance(config, TransposerConfig):
        raise ValueError(f"--student is {student}, a {config.model_type}. Name a model that `convert` made.")
    return config.num_hidden_layers, [number for number, name in enumerate(config.layer_mixers) if name == "attention"]


def load_student(teacher: Teacher, path: str | Path) -> PreTrainedModel:
    """Open an earlier student of this teacher. It is recognised by the weights that `convert` never changes."""
    if head_of(load_config(path)) == teacher.head:
        student, weights = load_model(auto_class(teacher.head), path), teacher.family.weights(teacher.model)
        saved = {name.removeprefix("model."): weight for name, weight in student.state_dict().items()}
        fixed = [name for name in weights if name.startswith(("embeddings.words", "classifier"))]
        if all(is_close(saved[name], weights[name]) for name in fixed):
            return student.eval()
    raise ValueError(
        f"{path} has other word embeddings or another head than the teacher. "
        "Name a student that was converted from this teacher, and not fine-tuned since."
    )


def is_close(saved: Tensor, original: Tensor) -> bool:
    """Allows for weights that were stored in float16."""
    return saved.shape == original.shape and saved.allclose(original.cpu(), rtol=1e-3, atol=1e-6)
