"""Upload a saved model to the Hub."""

from pathlib import Path

from ..engine.scope import command_scope
from ..model.configuration_transposer import code_files
from ..storage.exports import EXPORT_RECORD, GRAPH_FILES, changed_since_export
from ..storage.files import CARD, LICENCES, WRITTEN, read_json
from ..storage.hub import SAVED, WEIGHTS, open_repository, replace_model
from ..storage.loading import load_config, public_name, resolve_model
from ..storage.packaged import CHECKPOINTS
from ..storage.sentence_files import SentenceFiles


def own_files(folder: Path, sentence_files: SentenceFiles) -> list[str]:
    """The files that the folder's run wrote, or else those with a model's usual names, less a stale graph."""
    export_files = (EXPORT_RECORD, *GRAPH_FILES)
    if (names := read_json(str(folder), WRITTEN)) is None:
        weights = [path.name for path in folder.iterdir() if WEIGHTS.fullmatch(path.name)]
        names = [*weights, *SAVED, *CARD, *LICENCES, *sentence_files.names, *export_files]
    record = read_json(str(folder), EXPORT_RECORD)
    if record is None or changed_since_export(str(folder), sentence_files, record):
        names = [name for name in names if name not in export_files]
    return [name for name in names if (folder / name).is_file()]


@command_scope()
def push(model: str | Path, repo: str, *, public: bool = False) -> str:
    """Upload a saved model with its card, private unless `public`. Returns the repository's full id.

    Only the model's own files are uploaded, whatever else its folder holds. They replace those of any earlier model
    in the repository, and its other files stay.
    """
    source, advice = Path(resolve_model(model)), f"Name {', '.join(CHECKPOINTS)} or a saved model."
    if not source.is_dir():
        raise FileNotFoundError(f"There is no folder {model}. {advice}")
    config = load_config(model)
    names = own_files(source, SentenceFiles.read(str(source), config))
    if not any(map(WEIGHTS.fullmatch, names)):
        raise FileNotFoundError(f"{model} holds no weights. {advice}")
    repo = open_repository(repo, public=public)
    files: dict[str, Path | bytes] = {name: source / name for name in names}
    if config.model_type == "transposer":
        files |= {path.name: path for path in code_files()}
    if "README.md" in files:  # its usage lines name the folder, and should name the repository
        card = (source / "README.md").read_text(encoding="utf-8")
        for local in (f"transposer_hf.pretrained({str(model)!r})".replace("'", '"'), repr(public_name(source))):
            card = card.replace(local, repr(repo))
        files["README.md"] = card.encode()
    replace_model(repo, files)
    return repo
