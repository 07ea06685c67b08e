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
from ..storage.files import LICENCES, copy_files, find_file, write_json
from ..storage.heads import head_of
from ..storage.loading import load_config, load_tokenizer, load_weights, opening, resolve_model
from ..storage.sentence_files import SentenceFiles
from ..storage.tokenizer import save_unlimited_tokenizer
from ..tasks.embedding import POOLINGS
from .student import FAMILIES, as_transposer

# Older tokenizers keep their last call's truncation and padding under these names.
SAVED_CALL = ("max_length", "stride", "truncation_strategy", "pad_to_multiple_of", "pad_token_type_id", "max_len")
UNUSED_WEIGHTS = r"cls\.|lm_head\.|vocab_|.*position_ids"  # left over from pretraining


def check_family(model: str | Path) -> PreTrainedConfig:
    """The model's config, or an error if its architecture cannot be converted."""
    with opening(model, "config") as source:
        fields, _ = PreTrainedConfig.get_config_dict(source)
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
    twin: Any  # `model` rebuilt as a Transposer with attention: equal outputs, but a student's layout and no padding
    tokenizer: PreTrainedTokenizerBase
    head: str | None  # one of `HEADS`
    sentence_files: SentenceFiles

    @classmethod
    def open(cls, model: str | Path) -> Self:
        config, source = check_family(model), resolve_model(model)
        files = SentenceFiles.read(source, config)
        mode = files.pooling
        head = head_of(config, has_pooling=mode is not None)
        # The student keeps the pooling module itself. This pooling only steers its training.
        pooling = None if mode is None else POOLINGS.get(mode, "mean")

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
        return cls(source, bert.eval(), as_transposer(bert, head, pooling), load_tokenizer(model), head, files)

    def load_pair_teacher(self, model: str) -> Any:
        """Load a second teacher, for pairs. It must read the same batches, and match this one layer by layer."""
        other = self.open(model)
        fields = ("num_hidden_layers", "hidden_size", "type_vocab_size")
        same = all(getattr(other.twin.config, name) == getattr(self.twin.config, name) for name in fields)
        if not same or other.tokenizer.get_vocab() != self.tokenizer.get_vocab() or other.limit < self.limit:
            raise ValueError(f"{model} must have the teacher's vocabulary, depth, width, token types and length.")
        if self.twin.config.type_vocab_size < 2:
            raise ValueError("A `pair_teacher` needs models with two token types, since the second type marks a pair.")
        return other.twin

    @property
    def limit(self) -> int:
        """The longest text to learn from, in tokens."""
        return min(self.twin.config.num_positions, 512)

    @property
    def modules(self) -> list[dict[str, Any]]:
        """Its sentence-transformers modules, if it has any."""
        return self.sentence_files.modules

    @property
    def prompts(self) -> list[str]:
        return list(self.sentence_files.prompts.values())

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

        copy_files(self.source, [*self.sentence_files.names, *LICENCES], folder)
        for name, settings in self.sentence_files.without_length_limits().items():
            write_json(folder / name, settings)
