"""The tokenizer of a model that has no length limit."""

import json
import sys
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase, TokenizersBackend
from transformers.tokenization_utils_base import TruncationStrategy
from transformers.utils import PaddingStrategy

from .files import write_json


class TransposerTokenizer(TokenizersBackend):
    """Runs a `tokenizer.json` as the library's own class does, which opens it where this package is not imported.

    The library writes "no limit" as a `model_max_length` of 1e30, but fails when that is given as `max_length`.
    A smaller number is no remedy, since `padding="max_length"` would then pad that far.
    """

    def set_truncation_and_padding(
        self, padding_strategy: Any, truncation_strategy: Any, max_length: Any, *args: Any, **kwargs: Any
    ) -> None:
        if max_length is not None and max_length > sys.maxsize:
            truncation_strategy = TruncationStrategy.DO_NOT_TRUNCATE
            if padding_strategy == PaddingStrategy.MAX_LENGTH:
                padding_strategy = PaddingStrategy.DO_NOT_PAD
        super().set_truncation_and_padding(padding_strategy, truncation_strategy, max_length, *args, **kwargs)


def save_unlimited_tokenizer(tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """Save a Transposer's tokenizer so that it opens as a `TransposerTokenizer`."""
    tokenizer.save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    ours = {"tokenizer_class": TransposerTokenizer.__name__, "model_input_names": tokenizer.model_input_names}
    write_json(path, json.loads(path.read_text(encoding="utf-8")) | ours)
