"""Publishing a model."""

import re
from collections.abc import Mapping
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token

from .exports import EXPORT_RECORD, GRAPH_FILES
from .files import read_json
from .sentence_files import MODULES, sentence_file_names

SAVED = (  # what `save_pretrained` writes, besides the weights
    *("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("added_tokens.json", "vocab.txt", "vocab.json", "merges.txt", "sentencepiece.bpe.model", "spiece.model"),
    *("spm.model", "tokenizer.model", "chat_template.jinja"),
)
WEIGHTS = re.compile(
    r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|pytorch_model(-\d+-of-\d+)?\.bin(\.index\.json)?"
)
OTHER_MODEL_FILES = re.compile(  # a Transposer's code and scores, adapters, and the weights for other runtimes
    r"\w+_transposer\.py|results\.json|adapter_(config\.json|model\.(safetensors|bin))"
    r"|tf_model\.h5|flax_model\.msgpack|rust_model\.ot|onnx/model\w*\.onnx([._]data)?"
    r"|openvino/openvino_model\w*\.(xml|bin)"
)


def open_repository(repo: str, *, public: bool = False) -> str:
    """Create the repository and return its full id. Call it before training, to find a missing permission early."""
    if get_token() is None:
        raise PermissionError(
            "Pushing to the Hub needs a token with write access. Run `hf auth login`, or set HF_TOKEN."
        )
    api = HfApi()
    repo = api.create_repo(repo, private=not public, exist_ok=True).repo_id
    api.auth_check(repo, write=True)  # for an existing repository, `create_repo` also accepts a read-only token
    if not public and not api.model_info(repo).private:
        raise PermissionError(f"{repo} exists and is public. Pass --public to push there, or choose another name.")
    return repo


def upload(folder: Path, repo: str) -> None:
    """Replace the repository's model with all the files in `folder`."""
    replace_model(repo, {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()})


def replace_model(repo: str, files: Mapping[str, Path | bytes]) -> None:
    """In one commit, upload the files and delete those of an earlier model, which would be loaded with the new one."""
    stale = [name for name in model_files_in(repo) if name not in files]
    added = [CommitOperationAdd(name, content) for name, content in files.items()]
    HfApi().create_commit(repo, [*map(CommitOperationDelete, stale), *added], commit_message="Upload model")


def model_files_in(repo: str) -> list[str]:
    """The repository's files that belong to its present model. Its README and licence may be the owner's own."""
    names = [file.rfilename for file in HfApi().model_info(repo).siblings or []]
    modules = read_json(repo, MODULES) if MODULES in names else []
    known = {*SAVED, EXPORT_RECORD, *GRAPH_FILES, *sentence_file_names(modules)}
    return [name for name in names if name in known or WEIGHTS.fullmatch(name) or OTHER_MODEL_FILES.fullmatch(name)]
