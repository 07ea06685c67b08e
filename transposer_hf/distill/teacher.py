"""The checkpoint to convert: its model, its tokenizer, and the files around them that the student inherits."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from huggingface_hub import metadata_load
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.tokenization_utils_base import VERY_LARGE_INTEGER

from ..model.batching_transposer import ACCELERATOR_GROUP_MIN_SAVING, CPU_GROUP_MIN_SAVING, Batch, split_lengths
from ..model.configuration_transposer import HEADS, TransposerConfig
from ..storage.files import LICENCES, copy_files, find_file, find_files, write_json
from ..storage.heads import architecture, head_of
from ..storage.loading import load_config, load_tokenizer, load_weights, opening, resolve_model
from ..storage.sentence_files import MODEL_SETTINGS, SentenceFiles
from ..storage.tokenizer import save_unlimited_tokenizer
from ..tasks.embedding import POOLINGS
from .families import FAMILIES, Family

# Older tokenizers keep their last call's truncation and padding under these names.
SAVED_CALL = ("max_length", "stride", "truncation_strategy", "pad_to_multiple_of", "pad_token_type_id", "max_len")
UNUSED_WEIGHTS = r"cls\.|lm_head\.|vocab_|discriminator_|generator_|.*position_ids"  # left over from pretraining
KEPT_FIELDS = (
    *("vocab_size", "hidden_size", "num_hidden_layers", "pad_token_id", "tie_word_embeddings"),
    *("id2label", "label2id", "problem_type"),
    *("columns", "rare_labels"),  # from `finetune`
    *("sentence_transformers", "sbert_ce_default_activation_function"),  # these hold a cross-encoder's activation
)


def auto_class(head: str | None) -> Any:
    return getattr(transformers, f"AutoModelFor{head}" if head else "AutoModel")


def use_fastest_attention(network: Any) -> None:
    """A model of no known family, such as a Transposer, stays as it is."""
    family = FAMILIES.get(network.config.model_type)
    if family and family.fastest_attention:
        network.set_attn_implementation(family.fastest_attention)


def check_family(model: str | Path, keeps_attention: bool = False) -> PreTrainedConfig:
    """The model's config, or an error if it cannot be converted. This downloads nothing but the config."""
    with opening(model, "config") as source:
        fields, _ = PreTrainedConfig.get_config_dict(source)
    found = fields.get("model_type")
    family = FAMILIES.get(str(found))
    if family and fields.get("is_decoder"):
        found, family = f"{found} with a decoder's mask", None
    if family and not family.attention_needs and fields.get("position_embedding_type", "absolute") != "absolute":
        found, family = f"{found} with relative positions", None
    if family is None:
        kind = f"has the architecture {found}" if found else "has no config.json that names an architecture"
        titles = ", ".join(known.title for known in FAMILIES.values())
        raise ValueError(f"{model} {kind}. These can be converted: {titles}.")
    if keeps_attention and family.attention_needs:
        raise ValueError(
            f"--keep-attention is not possible for {family.title}: its attention has {family.attention_needs}, "
            "and a Transposer's has none. Leave the option out."
        )
    return load_config(model)


@dataclass
class Teacher:
    source: str  # a folder or a Hub id
    model: PreTrainedModel
    family: Family
    config: TransposerConfig  # the model's shape, as that of a Transposer with attention in every layer
    tokenizer: PreTrainedTokenizerBase
    head: str | None  # one of `HEADS`
    sentence_files: SentenceFiles
    prompts: dict[str, str]  # by name
    cut: int  # the tokens of a text that it reads as its users run it, which may be fewer than `limit`
    inherited: dict[str, str]  # by name, the local paths of the files that the student gets a copy of

    @classmethod
    def open(cls, model: str | Path, prompts: dict[str, str] | None = None) -> Self:
        """`prompts` are added to those that the model declares."""
        config, source = check_family(model), resolve_model(model)
        family, files = FAMILIES[config.model_type], SentenceFiles.read(source, config)
        mode = files.pooling
        is_bare = architecture(config) in family.bare_architectures
        head = None if is_bare else head_of(config, has_pooling=mode is not None)
        fields = {name: copy.deepcopy(getattr(config, name)) for name in KEPT_FIELDS if hasattr(config, name)}
        fields |= family.fields(config, head)
        tokenizer = load_tokenizer(model)

        network, loading = load_weights(auto_class(head), model)
        missing = sorted(loading["missing_keys"])
        if head is None and (mode is not None or any("pooler" in name for name in missing)):
            network.pooler, missing = None, [name for name in missing if "pooler" not in name]
        if missing:
            raise ValueError(f"{model} lacks weights that a {type(network).__name__} needs, such as {missing[0]}.")
        lost = [name for name in loading["unexpected_keys"] if not re.match(UNUSED_WEIGHTS, name)]
        if lost and head is None and mode is None:
            raise ValueError(
                f"{model} has weights of an unknown head, such as {min(lost)}, which would be lost. "
                f'Set "architectures" in its config.json to a class that ends in one of: {", ".join(HEADS)}.'
            )

        if "pooler.0.weight" in family.weights(network):
            fields |= {"pooling": "first", "pooler_activation": family.pooler_activation}
        if mode is not None:  # the student keeps the pooling module itself, and this only steers its training
            fields["pooling"] = POOLINGS.get(mode, "mean")
        heads = config.num_attention_heads
        slots = config.hidden_size // heads  # one for each feature of a key
        shape = TransposerConfig(mixers="attention", positions="learned", num_heads=heads, num_slots=slots, **fields)
        cut = min(files.max_length or tokenizer.model_max_length, shape.num_positions)
        network.eval().requires_grad_(False)
        use_fastest_attention(network)
        prompts, inherited = files.prompts | (prompts or {}), find_files(source, [*files.names, *LICENCES])
        return cls(source, network, family, shape, tokenizer, head, files, prompts, cut, inherited)

    def load_pair_teacher(self, model: str) -> Self:
        """Load a second teacher, for pairs. It must read the same batches, and match this one layer by layer."""
        other = self.open(model)
        fields = ("num_hidden_layers", "hidden_size", "type_vocab_size")
        same = all(getattr(other.config, name) == getattr(self.config, name) for name in fields)
        if not same or other.tokenizer.get_vocab() != self.tokenizer.get_vocab() or other.limit < self.limit:
            raise ValueError(f"{model} must have the teacher's vocabulary, depth, width, token types and length.")
        if self.config.type_vocab_size < 2:
            raise ValueError("A `pair_teacher` needs models with two token types, since the second type marks a pair.")
        return other

    @property
    def limit(self) -> int:
        """The most tokens that it has positions for."""
        return self.config.num_positions

    def inputs(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """The batch without its token types, if the model has none."""
        return {name: x for name, x in batch.items() if name != "token_type_ids" or self.config.type_vocab_size}

    @torch.no_grad()
    def states(self, inputs: dict[str, Tensor], layers: Sequence[int], batch: Batch) -> list[Tensor]:
        """The chosen `hidden_states`, each [N, D] in the order of the student's `batch`.

        The `inputs` are padded on the right, and the batch holds the same tokens, perhaps in fewer rows. Texts of
        similar length run together, since the teacher pays for padding.
        """
        ids, inputs = inputs["input_ids"], self.inputs(inputs)
        lengths, order = inputs["attention_mask"].sum(1).sort(descending=True, stable=True)
        saving = CPU_GROUP_MIN_SAVING if ids.is_cpu else ACCELERATOR_GROUP_MIN_SAVING
        groups = split_lengths(lengths.tolist(), saving, None)
        parts, places, start = [], torch.zeros_like(ids), 0  # `places` are the tokens' rows among all the parts
        for group, rows in zip(groups, order.split(list(map(len, groups))), strict=True):
            count, length = len(group), max(group[0], 1)
            part = {name: x[rows, :length] for name, x in inputs.items()}
            hidden = self.model.base_model(**part, output_hidden_states=True, return_dict=True).hidden_states
            parts.append([hidden[layer].flatten(0, 1) for layer in layers])
            places[rows, :length] = torch.arange(start, start + count * length, device=ids.device).view(count, length)
            start += count * length
        places = batch.pack(places.view(*batch.mask.shape, 1))[:, 0]
        return [torch.cat(states).index_select(0, places) for states in zip(*parts, strict=True)]

    @property
    def card(self) -> dict[str, Any]:
        """The metadata of its model card."""
        path = find_file(self.source, "README.md")
        return (path and metadata_load(path)) or {}

    def save_tokenizer_and_modules(self, student: PreTrainedModel, folder: Path) -> None:
        """Save the tokenizer and any sentence-transformers modules, with no length limit but the student's own."""
        limited = student.config.positions == "learned"
        self.tokenizer.model_max_length = student.config.num_positions if limited else VERY_LARGE_INTEGER
        self.tokenizer.backend_tokenizer.no_truncation()  # or the last call's truncation would be saved
        self.tokenizer.backend_tokenizer.no_padding()
        for name in SAVED_CALL:
            self.tokenizer.init_kwargs.pop(name, None)
        save_unlimited_tokenizer(self.tokenizer, folder)

        copy_files(self.inherited, folder)
        for name, settings in self.sentence_files.without_length_limits().items():
            write_json(folder / name, settings)
        if self.sentence_files.modules and self.prompts != self.sentence_files.prompts:
            settings = self.sentence_files.settings.get(MODEL_SETTINGS, {})
            write_json(folder / MODEL_SETTINGS, settings | {"prompts": self.prompts})
