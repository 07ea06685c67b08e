"""Publishing a finished run."""

import json
from pathlib import Path

from huggingface_hub import HfApi, get_token

from .runs import WRITTEN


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


def push(out: Path, repo: str) -> None:
    """Upload the files that the run wrote, and nothing else that the folder holds."""
    written = json.loads((out / WRITTEN).read_text(encoding="utf-8"))
    HfApi().upload_folder(repo_id=repo, folder_path=out, allow_patterns=written, commit_message="Upload model")
