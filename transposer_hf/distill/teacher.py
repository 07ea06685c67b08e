"""The checkpoint to convert: its model, its tokenizer, and the files around them that the student inherits."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import transformers
from huggingface_hub import metadata_load
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.tokenization_utils_base import VERY_LARGE_INTEGER

from ..model.configuration_transposer import HEADS
from ..storage.files import copy_files, find_file, module_files, read_json, write_json
from ..storage.heads import head_of
from ..storage.loading import load_config, load_tokenizer, load_weights, resolve_model
from ..tasks.embedding import POOLINGS, pooling_mode
from .student import FAMILIES, as_transposer

# Older tokenizers keep their last call's truncation and padding under these names.
SAVED_CALL = ("max_length", "stride", "truncation_strategy", "pad_to_multiple_of", "pad_token_type_id", "max_len")
UNUSED_WEIGHTS = r"cls\.|lm_head\.|vocab_|.*position_ids"  # left over from pretraining


def check_family(model: str | Path) -> PreTrainedConfig:
    fields, _ = PreTrainedConfig.get_config_dict(resolve_model(model))
    found = fields.get("model_type")
    if found in FAMILIES and (
        fields.get("is_decoder") or fields.get("position_embedding_type", "absolute") != "absolute"
    ):
        found = f"{found} with a decoder's mask or relative positions"
    if found not in FAMILIES:
        kind = f"has the architecture {found}" if found else "has no config.json that names an architecture"
        raise ValueError(f"{model} {kind}. These can be converted: {', '.join(FAMILIES.values())}.")
    return load_config(model)


@dataclass
class Teacher:
    source: str  # a folder or a Hub id
    model: PreTrainedModel
    twin: Any  # the same function as a Transposer, which shares a student's layout and skips padding
    tokenizer: PreTrainedTokenizerBase
    head: str | None  # one of `HEADS`
    modules: list[dict[str, Any]]  # of sentence-transformers

    @classmethod
    def open(cls, model: str | Path) -> Self:
        head, source = head_of(check_family(model)), resolve_model(model)
        modules = read_json(source, "modules.json") or []
        pooling, mode = None, pooling_mode(source)
        if mode is not None:  # the student keeps the module itself; this pooling only steers its training
            head, pooling = None, POOLINGS.get(mode, "mean")

        auto_class = getattr(transformers, f"AutoModelFor{head}" if head else "AutoModel")
        bert, loading = load_weights(auto_class, model)
        missing = sorted(loading["missing_keys"])
        if head is None and (mode is not None or any("pooler" in name for name in missing)):
            bert.pooler, missing = None, [name for name in missing if "pooler" not in name]
        if missing:
            raise ValueError(f"{model} lacks weights that a {type(bert).__name__} needs, such as {missing[0]}.")
        lost = [name for name in loading["unexpected_keys"] if not re.match(UNUSED_WEIGHTS, name)]
        if lost and head is None and mode is None:
            raise ValueError(
                f"{model} has weights of an unknown head, such as {min(lost)}, which would be lost. "
                f'Set "architectures" in its config.json to a class that ends in one of: {", ".join(HEADS)}.'
            )
        return cls(source, bert.eval(), as_transposer(bert, head, pooling), load_tokenizer(model), head, modules)

    def companion(self, model: str) -> Any:
        """Another model's twin, which can read the same batches and be matched layer by layer."""
        other = self.open(model)
        fields = ("num_hidden_layers", "hidden_size", "type_vocab_size")
        same = all(getattr(other.twin.config, name) == getattr(self.twin.config, name) for name in fields)
        if not same or other.tokenizer.get_vocab() != self.tokenizer.get_vocab() or other.limit < self.limit:
            raise ValueError(f"{model} must have the teacher's vocabulary, depth, width, token types and length.")
        if self.twin.config.type_vocab_size < 2:
            raise ValueError("A `pair_teacher` needs models with two token types, which tell a batch of pairs.")
        return other.twin

    @property
    def limit(self) -> int:
        """The longest text to learn from, in tokens."""
        return min(self.twin.config.num_positions, 512)

    @property
    def prompts(self) -> list[str]:
        return list((read_json(self.source, "config_sentence_transformers.json") or {}).get("prompts", {}).values())

    @property
    def card(self) -> dict[str, Any]:
        """The metadata of its model card."""
        path = find_file(self.source, "README.md")
        return (path and metadata_load(path)) or {}

    def save_around(self, student: PreTrainedModel, folder: Path) -> None:
        """Save the tokenizer and any sentence-transformers modules, with no length limit but the student's own."""
        limited = student.config.positions == "learned"
        self.tokenizer.model_max_length = student.config.num_positions if limited else VERY_LARGE_INTEGER
        self.tokenizer.backend_tokenizer.no_truncation()  # the last call's would be saved
        self.tokenizer.backend_tokenizer.no_padding()
        for name in SAVED_CALL:
            self.tokenizer.init_kwargs.pop(name, None)
        self.tokenizer.save_pretrained(folder)

        copy_files(self.source, module_files(self.source), folder)
        if (settings := read_json(self.source, "sentence_bert_config.json")) is not None:
            for name in ("max_seq_length", "query_length", "document_length"):
                settings.pop(name, None)
            for options in (settings.get("processing_kwargs") or {}).values():
                options.pop("max_length", None)
            write_json(folder / "sentence_bert_config.json", settings)
