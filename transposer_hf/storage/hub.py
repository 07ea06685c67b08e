"""Publishing a model."""

import re
from pathlib import Path

from huggingface_hub import HfApi, get_token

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
