"""The files that lie beside a model's weights, in its folder or its Hub repository."""

import json
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import get_cached_repo_tree, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import CachedRepoTreeNotFoundError, EntryNotFoundError

CARD = ("README.md", "shares.png")  # the model card, and the figure that a packaged checkpoint's card shows
LICENCES = ("LICENSE", "NOTICE")
WRITTEN = ".written.json"  # lists the files of the finished run, which are the only ones that `overwrite` may delete


def find_file(model: str, name: str) -> str | None:
    """The local path of a file in a folder or a Hub repository, or None if there is no such file.

    An unreachable Hub is an error unless the cache has the answer, because the file might change the result.
    """
    if Path(model).is_dir():
        return str(Path(model, name)) if Path(model, name).is_file() else None
    try:
        return hf_hub_download(model, name)
    except EntryNotFoundError as error:
        response = getattr(error.__cause__, "response", None)
        if getattr(response, "status_code", None) == 404 or is_cached_as_absent(model, name):
            return None
        raise ConnectionError(
            f"The Hub cannot be reached to see whether {model} has {name}. Repeat the command with a connection, "
            "or name a folder that holds the whole model."
        ) from error


def is_cached_as_absent(repo: str, name: str) -> bool:
    with suppress(CachedRepoTreeNotFoundError):
        return all(file.path != name for file in get_cached_repo_tree(repo))
    # The download has failed, so any answer from the cache is its marker for a missing file.
    return try_to_load_from_cache(repo, name) is not None


def read_json(model: str, name: str) -> Any:
    path = find_file(model, name)
    return path and json.loads(Path(path).read_text(encoding="utf-8"))


def find_files(model: str, names: Iterable[str]) -> dict[str, str]:
    """The local paths of those files that the model has. Call it before training, so that saving needs no network."""
    return {name: path for name in names if (path := find_file(model, name))}


def copy_files(files: Mapping[str, str], folder: Path) -> None:
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)


def write_json(path: Path, content: Any) -> None:
    """Write the whole file or none of it."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    partial.replace(path)
