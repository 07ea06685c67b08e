"""Publishing a model."""

import json
import re
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, get_token

from ..model.configuration_transposer import code_files
from ..tasks.model_files import CARD, module_files
from .models import load_config, public_name, resolve_model
from .runs import WRITTEN
from .scope import command_scope

SAVED = (  # what `save_pretrained` writes, besides the weights
    *("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("added_tokens.json", "vocab.txt", "vocab.json", "merges.txt", "sentencepiece.bpe.model", "spiece.model"),
)
WEIGHTS = re.compile(
    r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|pytorch_model(-\d+-of-\d+)?\.bin(\.index\.json)?"
)


def open_repository(repo: str, *, public: bool = False) -> str:
    """Create the repository before training, when a missing permission costs nothing. Returns its full id."""
    if get_token() is None:
        raise PermissionError(
            "Pushing to the Hub needs a token with write access. Run `hf auth login`, or set HF_TOKEN."
        )
    api = HfApi()
    repo = api.create_repo(repo, private=not public, exist_ok=True).repo_id
    api.auth_check(repo, write=True)  # a repository that exists is "created" with any token that can read it
    if not public and not api.model_info(repo).private:
        raise PermissionError(f"{repo} exists and is public. Pass --public to push there, or choose another name.")
    return repo


def upload(folder: Path, repo: str) -> None:
    HfApi().upload_folder(repo_id=repo, folder_path=folder, commit_message="Upload model")


@command_scope()
def push(model: str | Path, repo: str, *, public: bool = False) -> str:
    """Upload a saved model with its card, private unless `public`. Returns the repository's full id.

    Only the model's own files are uploaded, whatever else its folder holds.
    """
    source, config = Path(resolve_model(model)), load_config(model)
    if not source.is_dir():
        raise FileNotFoundError(f"There is no folder {model}. Name mini or a saved model.")
    if (source / WRITTEN).exists():
        names = json.loads((source / WRITTEN).read_text(encoding="utf-8"))
    else:
        weights = [path.name for path in source.iterdir() if WEIGHTS.fullmatch(path.name)]
        names = [*weights, *SAVED, *CARD, *module_files(str(source))]
    names = [name for name in names if (source / name).is_file()]
    if not any(map(WEIGHTS.fullmatch, names)):
        raise FileNotFoundError(f"{model} holds no weights. Name mini or a saved model.")
    repo = open_repository(repo, public=public)
    files: dict[str, Path | bytes] = {name: source / name for name in names}
    if config.model_type == "transposer":
        files |= {path.name: path for path in code_files()}
    if "README.md" in files:  # its usage lines name the folder
        card = (source / "README.md").read_text(encoding="utf-8")
        for local in (f"transposer_hf.pretrained({str(model)!r})".replace("'", '"'), repr(public_name(source))):
            card = card.replace(local, repr(repo))
        files["README.md"] = card.encode()
    operations = [CommitOperationAdd(name, content) for name, content in files.items()]
    HfApi().create_commit(repo, operations, commit_message="Upload model")
    return repo
