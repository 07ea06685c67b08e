"""Opening a model that a user names: in float32, without running its code, and only if it is whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerBase

from .packaged import CHECKPOINTS, pretrained

EXPORTED = "export.json"  # marks a folder from `export`
GENERATING = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
DAMAGE = (SafetensorError, JSONDecodeError, UnpicklingError, UnicodeDecodeError, EOFError)


def resolve_model(model: str | Path) -> str:
    """What `from_pretrained` takes for `mini`, a folder or a Hub id. A folder called mini is `./mini`."""
    if model in CHECKPOINTS:
        return pretrained(str(model))
    path = Path(model).expanduser()
    if path.exists():
        return str(path)
    if isinstance(model, Path) or model.startswith((".", "/", "~")) or model.count("/") > 1:
        raise FileNotFoundError(f"There is no folder {model}. A model is mini, a folder or a Hub id.")
    return model


def is_on_hub(model: str | Path) -> bool:
    return not Path(resolve_model(model)).exists()


def public_name(source: str | Path) -> str:
    """A model's or data set's name as a card may show it: a Hub id whole, a local path by its last part."""
    path = Path(source).expanduser()
    return path.resolve().name if path.exists() else str(source)


@contextmanager
def opening(model: str | Path, part: str) -> Iterator[str]:
    try:
        yield resolve_model(model)
    except DAMAGE as error:
        raise OSError(f"The {part} of {model} cannot be read ({error}). Copy or download the model again.") from error


def load_config(model: str | Path) -> PreTrainedConfig:
    with opening(model, "config") as source:
        return AutoConfig.from_pretrained(source, trust_remote_code=False)


def as_encoder(config: PreTrainedConfig, command: str) -> PreTrainedConfig:
    """Refuses a model that generates text, which the command would otherwise use without its head."""
    generates = any(name.endswith(GENERATING) for name in config.architectures or [])
    if generates or getattr(config, "is_decoder", False):
        raise ValueError(f"The model is a decoder, and `{command}` takes encoders. For text from it, call `generate`.")
    return config


def load_tokenizer(model: str | Path) -> PreTrainedTokenizerBase:
    with opening(model, "tokenizer") as source:
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if not tokenizer.is_fast:
        raise ValueError(f"{model} has a Python-only {type(tokenizer).__name__}. Choose a model with a tokenizer.json.")
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # without its files, it would turn every word into [UNK]
        raise FileNotFoundError(f"The tokenizer of {model} has no vocabulary. Copy or download the model again.")
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer


def load_weights(auto_class: Any, model: str | Path, **options: Any) -> tuple[Any, dict[str, Any]]:
    """The model and what loading it found. It is float32, since Adam cannot train half-precision weights."""
    # Left alone, transformers fetches kernels from the Hub once the model trains on a GPU, and fails offline.
    with opening(model, "weights") as source:
        return auto_class.from_pretrained(
            source, dtype=torch.float32, trust_remote_code=False, use_kernels=False, output_loading_info=True, **options
        )


def load_model(auto_class: Any, model: str | Path, *, new_head: bool = False, **options: Any) -> Any:
    """Refuses a checkpoint that lacks weights, which would be left random. Only a pooler or a `new_head` may."""
    network, loading = load_weights(auto_class, model, ignore_mismatched_sizes=new_head, **options)
    absent = [*loading["missing_keys"], *(name for name, *_ in loading["mismatched_keys"])]
    if new_head:
        absent = [name for name in absent if name.startswith(f"{network.base_model_prefix}.")]
    if new_head or network.base_model is network:
        absent = [name for name in absent if "pooler" not in name]
    if absent:
        raise ValueError(f"{model} lacks weights that a {type(network).__name__} needs, such as {min(absent)}.")
    return network
