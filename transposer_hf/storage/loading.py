"""Opening a model that a user names: in float32, without running its code, and only if it is whole."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from json import JSONDecodeError
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from huggingface_hub.errors import GatedRepoError, HFValidationError, LocalEntryNotFoundError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerBase

from .heads import generates_text
from .packaged import CHECKPOINTS, pretrained

DAMAGED_FILE_ERRORS = (SafetensorError, JSONDecodeError, UnpicklingError, UnicodeDecodeError, EOFError)


def resolve_model(model: str | Path) -> str:
    """What `from_pretrained` takes for a packaged checkpoint's name, a folder or a Hub id.

    A packaged name wins over a folder of that name, which is written `./NAME`.
    """
    if model in CHECKPOINTS:
        return pretrained(str(model))
    path = Path(model).expanduser()
    if path.exists():
        return str(path)
    if isinstance(model, str):
        with suppress(HFValidationError):
            validate_repo_id(model)
            return model
    raise missing_model(model)


def missing_model(model: str | Path, on_the_hub: str = "") -> FileNotFoundError:
    return FileNotFoundError(
        f"There is no folder {model}{on_the_hub}. A model is {', '.join(CHECKPOINTS)}, a folder or a Hub id."
    )


def is_on_hub(model: str | Path) -> bool:
    return not Path(resolve_model(model)).exists()


def public_name(source: str | Path) -> str:
    """A model's or data set's name as a card may show it: a Hub id whole, a local path by its last part."""
    path = Path(source).expanduser()
    return path.resolve().name if path.exists() else str(source)


@contextmanager
def opening(model: str | Path, part: str) -> Iterator[str]:
    """Yield the resolved model, and turn the libraries' errors for a damaged or missing one into plain messages."""
    try:
        yield resolve_model(model)
    except DAMAGED_FILE_ERRORS as error:
        raise OSError(f"The {part} of {model} cannot be read ({error}). Copy or download the model again.") from error
    except OSError as error:
        # A mistyped folder, such as modles/reviews, is a valid Hub id, and transformers speaks only of the Hub.
        cause = error.__cause__
        status = getattr(getattr(cause and cause.__cause__, "response", None), "status_code", None)
        if status == 404 or (isinstance(cause, RepositoryNotFoundError) and not isinstance(cause, GatedRepoError)):
            raise missing_model(model, ", and the Hub has no such model that you can read") from error
        if isinstance(cause, LocalEntryNotFoundError):
            raise missing_model(model, f", and its {part} cannot be fetched from the Hub") from error
        raise


def load_config(model: str | Path) -> PreTrainedConfig:
    with opening(model, "config") as source:
        return AutoConfig.from_pretrained(source, trust_remote_code=False)


def as_encoder(config: PreTrainedConfig, command: str) -> PreTrainedConfig:
    """Refuse a model that generates text, which the command would otherwise use without its head."""
    if generates_text(config):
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
    """The model and its `output_loading_info`. It is float32, since Adam cannot train half-precision weights."""
    # By default, transformers fetches kernels from the Hub once the model trains on a GPU, and fails offline.
    with opening(model, "weights") as source:
        return auto_class.from_pretrained(
            source, dtype=torch.float32, trust_remote_code=False, use_kernels=False, output_loading_info=True, **options
        )


def load_model(auto_class: Any, model: str | Path, *, new_head: bool = False, **options: Any) -> Any:
    """Load a model, and refuse it if weights are missing, except those of an unused pooler or a `new_head`."""
    network, loading = load_weights(auto_class, model, ignore_mismatched_sizes=new_head, **options)
    absent = [*loading["missing_keys"], *(name for name, *_ in loading["mismatched_keys"])]
    if new_head:
        absent = [name for name in absent if name.startswith(f"{network.base_model_prefix}.")]
    if new_head or network.base_model is network:
        absent = [name for name in absent if "pooler" not in name]
    if absent:
        raise ValueError(f"{model} lacks weights that a {type(network).__name__} needs, such as {min(absent)}.")
    return network
