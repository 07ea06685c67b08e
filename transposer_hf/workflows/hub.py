"""Publishing a model."""

import json
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, get_token

from ..model.configuration_transposer import code_files
from .models import load_config, public_name, resolve_model
from .runs import WRITTEN

# What `save_pretrained` and sentence-transformers write.
MODEL_PATTERNS = ("README.md", "*config*.json", "tokenizer.json", "modules.json", "model*.safetensors*", "[0-9]_*/*")


def open_repository(repo: str, *, public: bool = False) -> str:
    """Create the repository before training, when a missing permission costs nothing. Returns its full id."""
    if get_token() is None:
        raise PermissionError(
            "Pushing to the Hub needs a token with write access. Run `hf auth login`, or set HF_TOKEN."
        )
    api = HfApi()
    repo = api.create_repo(repo, private=not public, exist_ok=True).repo_id
    if not public and not api.model_info(repo).private:
        raise PermissionError(f"{repo} exists and is public. Pass --public to push there, or choose another name.")
    return repo


def upload(folder: Path, repo: str) -> None:
    HfApi().upload_folder(repo_id=repo, folder_path=folder, commit_message="Upload model")


def push(model: str | Path, repo: str, *, public: bool = False) -> str:
    """Upload a saved model with its card, private unless `public`. Returns the repository's full id.

    Of a folder that a command wrote, only the files that it wrote are uploaded.
    """
    source, config = Path(resolve_model(model)), load_config(model)
    if not source.is_dir():
        raise FileNotFoundError(f"There is no folder {model}. Name mini or a saved model.")
    if (source / WRITTEN).exists():
        names = json.loads((source / WRITTEN).read_text(encoding="utf-8"))
    else:
        names = [path.relative_to(source).as_posix() for pattern in MODEL_PATTERNS for path in source.glob(pattern)]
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
