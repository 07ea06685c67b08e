from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from huggingface_hub import constants
from huggingface_hub.errors import LocalEntryNotFoundError

from transposer_hf.storage import files as model_files
from transposer_hf.storage.files import read_json

COMMIT = "0" * 40


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """The cache of me/model, with one file, and no Hub."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    folder = tmp_path / "models--me--model"
    for name, content in {"refs/main": COMMIT, f"snapshots/{COMMIT}/config.json": "[1]"}.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(content)
    return folder


def test_offline_a_file_is_absent_only_if_the_cache_says_so(cached, monkeypatch):
    assert read_json("me/model", "config.json") == [1]
    with pytest.raises(OSError, match=r"cannot be reached to see whether me/model has modules\.json"):
        read_json("me/model", "modules.json")

    (cached / ".no_exist" / COMMIT).mkdir(parents=True)
    (cached / ".no_exist" / COMMIT / "modules.json").touch()
    assert read_json("me/model", "modules.json") is None

    monkeypatch.setattr(model_files, "get_cached_repo_tree", lambda _: [SimpleNamespace(path="listed.json")])
    assert read_json("me/model", "unlisted.json") is None
    with pytest.raises(OSError, match="cannot be reached"):
        read_json("me/model", "listed.json")


def test_a_mirrors_plain_404_means_absent(cached, monkeypatch):
    error = LocalEntryNotFoundError("not fetched")
    error.__cause__ = OSError()
    error.__cause__.response = SimpleNamespace(status_code=404)
    monkeypatch.setattr(model_files, "hf_hub_download", Mock(side_effect=error))
    assert read_json("me/model", "modules.json") is None
    error.__cause__.response.status_code = 503
    with pytest.raises(OSError, match="cannot be reached"):
        read_json("me/model", "modules.json")
