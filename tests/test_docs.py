"""The Python lines of the docs."""

import re
from pathlib import Path
from unittest.mock import MagicMock

import datasets
import pytest
import torch
from huggingface_hub import ModelCard
from transformers import AutoModel, PreTrainedModel, PreTrainedTokenizerBase

import transposer_hf
from training.pages import nano

from .model.tiny import build

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("model_cards/**/*.md")])


def run(page, **names):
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
    assert names["vectors"].shape == (2, 384)
    assert len(names["rows"][0]["input_ids"]) == 602
    assert not torch.equal(names["model"].model.layers[0].mixer.kernel.cpu(), mini.layers[0].mixer.kernel)
    assert push.call_count == 2


def test_the_readmes_figures_are_the_recorded_ones():
    assert nano.headline() in (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_flow_between_tokens_sums_to_one():
    assert run("docs/inspecting.md")["flow"].sum(3).flatten().tolist() == pytest.approx([1] * 12 * 9, abs=1e-5)


def test_search_goes_from_a_folder_to_a_trained_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pay = "Salaries reach your bank account on the last working day of each month."
    filler = "The kitchen is cleaned by whoever used it last, and the plants need water. " * 12  # nearly a passage
    Path("documents").mkdir()
    for name, text in {
        "garden": filler,
        "handbook": f"{filler}\n\n{pay}\n\n{filler}",
        "travel": "Take the train.",
    }.items():
        Path("documents", f"{name}.txt").write_text(text)
    pairs = [{"query": f"room {number}", "document": f"This is room {number}."} for number in range(30)]
    datasets.Dataset.from_list(pairs).to_csv("pairs.csv")
    names = run("docs/search.md")
    found = names["search"]("When do we get paid?")
    assert len(found) == 3 and found[0][0].stem == "handbook" and found[0][1][0].strip() == pay
    assert names["trained"]["scores"]["ndcg_at_10"] > 0.9 and names["vector"].shape == (384,)


def test_the_reference_builds_a_hybrid():
    layers = run("docs/reference.md")["model"].model.layers
    assert [type(layer.mixer).__name__ for layer in layers] == ["Transposition", "Attention"]


@pytest.mark.parametrize("name", ["mini", "nano"])
def test_a_packaged_models_card(name):
    assert run(f"transposer_hf/checkpoints/{name}/README.md")["model"].get_embedding_dimension() == 384


def test_generating(tmp_path, monkeypatch, word_tokenizer):
    monkeypatch.chdir(tmp_path)
    build(transposer_hf.TransposerForCausalLM).save_pretrained("small-decoder")
    word_tokenizer.save_pretrained("small-decoder")
    names = run("docs/generating.md")
    assert names["trainer"].state.global_step == 3
    assert names["ids"].shape[1] > 1


@pytest.mark.parametrize("name", sorted(path.parent.name for path in ROOT.glob("model_cards/*/README.md")))
def test_a_card_has_valid_metadata_and_its_lines_run(name, tmp_path, monkeypatch, word_tokenizer):
    page = f"model_cards/{name}/README.md"
    card = ModelCard.load(ROOT / page)
    assert card.data.library_name == "transformers"
    assert card.data.eval_results or name.startswith("3-")  # whose scores stand beside mini's
    names = [(score.dataset_name, score.metric_type) for score in card.data.eval_results or []]
    assert len(set(names)) == len(names)  # the scores of different data sets are not merged under one name
    monkeypatch.chdir(tmp_path)
    for folder in re.findall(r"'(runs/[^']+)'", card.text):  # in place of the weights, which are not distributed
        build(is_decoder=name == "language", decoder_start_token_id=1, vocab_size=len(word_tokenizer)).save_pretrained(
            folder
        )
        word_tokenizer.save_pretrained(folder)
    assert run(page)["model"] is not None


@pytest.mark.parametrize("page", ["README.md", *(str(path.relative_to(ROOT)) for path in PAGES)])
def test_links_lead_to_a_file_and_its_heading(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text(encoding="utf-8")):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
