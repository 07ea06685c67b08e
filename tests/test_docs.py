"""The Python lines of the docs."""

import re
from pathlib import Path
from unittest.mock import MagicMock

import datasets
import pytest
import torch
from transformers import AutoModel, PreTrainedModel, PreTrainedTokenizerBase

import transposer_hf

ROOT = Path(__file__).parent.parent


def run(page):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(code, names)
    return names


def test_the_readme_trains_and_pushes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reviews = datasets.Dataset.from_dict({"text": ["good " * 600, "bad"], "label": [1, 0]})
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: reviews)
    push = MagicMock()
    for owner in (PreTrainedModel, PreTrainedTokenizerBase):
        monkeypatch.setattr(owner, "push_to_hub", push)
    names, mini = run("README.md"), AutoModel.from_pretrained(transposer_hf.pretrained("mini"))
    assert len(names["rows"][0]["input_ids"]) == 602
    assert not torch.equal(names["model"].model.layers[0].mixer.kernel.cpu(), mini.layers[0].mixer.kernel)
    assert push.call_count == 2


def test_the_flow_between_tokens_sums_to_one():
    assert run("docs/inspecting.md")["flow"].sum(3).flatten().tolist() == pytest.approx([1] * 12 * 9, abs=1e-5)


def test_minis_card():
    assert run("transposer_hf/checkpoints/mini/README.md")["model"].get_embedding_dimension() == 384
