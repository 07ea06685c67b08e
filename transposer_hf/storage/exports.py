"""The files that `export` adds to a model, and the checksums that tie its graph to that model."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .files import find_file, read_json
from .sentence_files import SentenceFiles

EXPORT_RECORD = "export.json"
GRAPH_FILES = ("model.onnx", "model.onnx.data")  # the second holds the weights of a graph above 1.5 GB
# Editing these fields of config.json leaves the graph's outputs as they are.
DESCRIPTIVE_FIELDS = {
    *("id2label", "label2id", "rare_labels", "columns", "problem_type"),
    *("auto_map", "transformers_version"),
}


def weight_files(source: str) -> list[str]:
    """The names of the files that `from_pretrained` takes the weights from."""
    for name in ("model.safetensors", "pytorch_model.bin"):
        if find_file(source, name):
            return [name, "adapter_model.safetensors"]
        if index := read_json(source, f"{name}.index.json"):
            return [*sorted(set(index["weight_map"].values())), "adapter_model.safetensors"]
    return []


def checksum(source: str, names: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for path in filter(None, (find_file(source, name) for name in names)):
        with Path(path).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def checksums(source: str, files: SentenceFiles) -> dict[str, str]:
    """Checksums of the graph and of all that it was made from. The tokenizer is not part of a graph."""
    config = {name: value for name, value in read_json(source, "config.json").items() if name not in DESCRIPTIVE_FIELDS}
    settings = json.dumps([config, files.kinds, files.pooling, files.truncate_dim], sort_keys=True)
    found = {"graph": checksum(source, GRAPH_FILES), "settings": hashlib.sha256(settings.encode()).hexdigest()}
    if names := weight_files(source):  # a folder for serving may leave them out
        found["weights"] = checksum(source, names)
    return found


def changed_since_export(source: str, files: SentenceFiles, record: dict[str, Any]) -> list[str]:
    """Which of the graph, the settings and the weights differ from the `record`. Release 0.1.0 recorded none."""
    if find_file(source, GRAPH_FILES[0]) is None:
        return ["graph"]
    if "checksums" not in record:
        return []
    return [part for part, value in checksums(source, files).items() if record["checksums"].get(part) != value]
