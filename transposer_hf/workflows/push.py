"""Upload a saved model to the Hub."""

import json
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi

from ..engine.scope import command_scope
from ..model.configuration_transposer import code_files
from ..storage.files import CARD, WRITTEN, module_files
from ..storage.hub import SAVED, WEIGHTS, open_repository
from ..storage.loading import load_config, public_name, resolve_model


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
