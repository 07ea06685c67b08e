"""Publishing a finished run."""

from pathlib import Path

from huggingface_hub import HfApi, get_token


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


def push(folder: Path, repo: str) -> None:
    HfApi().upload_folder(repo_id=repo, folder_path=folder, commit_message="Upload model")
