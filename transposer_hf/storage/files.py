"""The files that lie beside a model's weights, in its folder or its Hub repository."""

import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import get_cached_repo_tree, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import CachedRepoTreeNotFoundError, EntryNotFoundError

CARD = ("README.md", "shares.png")  # with the picture in mini's


def find_file(model: str, name: str) -> str | None:
    """The file, or None if the model has none. A Hub out of reach is an error: the file may change the result."""
    if Path(model).is_dir():
        return str(Path(model, name)) if Path(model, name).is_file() else None
    try:
        return hf_hub_download(model, name)
    except EntryNotFoundError as error:
        response = getattr(error.__cause__, "response", None)
        if getattr(response, "status_code", None) == 404 or is_cached_as_absent(model, name):
            return None
        raise OSError(
            f"The Hub cannot be reached to see whether {model} has {name}. Repeat the command with a connection, "
            "or name a folder that holds the whole model."
        ) from error


def is_cached_as_absent(repo: str, name: str) -> bool:
    with suppress(CachedRepoTreeNotFoundError):
        return all(file.path != name for file in get_cached_repo_tree(repo))
    return try_to_load_from_cache(repo, name) is not None  # it is no path, or the download would have given it


def read_json(model: str, name: str) -> Any:
    path = find_file(model, name)
    return path and json.loads(Path(path).read_text(encoding="utf-8"))


def module_files(model: str) -> list[str]:
    """The names that sentence-transformers' files and the licence may have in this model."""
    names = ["modules.json", "config_sentence_transformers.json", "sentence_bert_config.json", "LICENSE", "NOTICE"]
    for path in filter(None, (module["path"] for module in read_json(model, "modules.json") or [])):
        if Path(path).is_absolute() or ".." in Path(path).parts:
            raise ValueError(f'modules.json of {model} names "{path}", which is outside the model.')
        names += [f"{path}/{name}" for name in ("config.json", "model.safetensors", "pytorch_model.bin")]
    return names


def copy_files(model: str, names: Iterable[str], folder: Path) -> None:
    """Those of them that the model has."""
    for name in names:
        if found := find_file(model, name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(found, folder / name)


WRITTEN = ".written.json"  # the files of the finished run, which are the only ones that `overwrite` may delete


def write_json(path: Path, content: Any) -> None:
    """Write the whole file or none of it."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    partial.replace(path)
