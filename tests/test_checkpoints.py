"""Saved checkpoints must open and give the same outputs in every later version. Never rewrite those in checkpoints/."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from datasets import Dataset
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from torch.testing import assert_close

import transposer_hf

FOLDER = Path(__file__).parent / "checkpoints"


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.iterdir() if path.is_dir()))
def test_a_saved_checkpoint_opens_whole_and_gives_its_outputs(name):
    (architecture,) = json.loads((FOLDER / name / "config.json").read_text())["architectures"]
    model, loading = getattr(transposer_hf, architecture).from_pretrained(FOLDER / name, output_loading_info=True)
    assert not any(loading.values())
    saved = load_file(FOLDER / name / "outputs.safetensors")
    inputs = {key: saved.pop(key) for key in list(saved) if key.endswith(("_ids", "_mask"))}
    assert_close(dict(model(**inputs)), saved, atol=1e-4, rtol=0)


def test_a_saved_result_of_finetune_still_knows_its_columns_and_classes(tmp_path):
    """The outputs were saved for these two texts."""
    table = Dataset.from_dict({"text": ["a decoy"] * 2, "remark": ["good w1 ada", "w2 bad"]})
    transposer_hf.predict(FOLDER / "finetuned", table, tmp_path / "out.json")
    rows, logits = (
        json.loads((tmp_path / "out.json").read_text()),
        load_file(FOLDER / "finetuned/outputs.safetensors")["logits"],
    )
    assert [row["prediction"] for row in rows] == ["good", "bad"]
    assert [row["score"] for row in rows] == pytest.approx(logits.softmax(1).amax(1).tolist(), abs=1e-4)


def test_mini_is_small_free_of_attention_and_loads_as_float32():
    path = Path(transposer_hf.pretrained("mini"))
    assert sum(file.stat().st_size for file in path.rglob("*")) <= 50e6
    assert not list(path.glob("*.py"))
    model = transformers.AutoModel.from_pretrained(path)
    assert (model.dtype, set(model.config.layer_mixers)) == (torch.float32, {"transposition"})
    assert not any(hasattr(module, "kernel_layer_name") for module in model.modules())  # none is fetched from the Hub
    with pytest.raises(ValueError, match="mini"):
        transposer_hf.pretrained("maxi")


def test_mini_gives_its_teachers_embeddings_and_cuts_nothing():
    """The teacher's embeddings were saved from sentence-transformers."""
    model, teacher = (
        SentenceTransformer(transposer_hf.pretrained("mini")),
        json.loads((FOLDER / "teacher.json").read_text()),
    )
    cosines = model.similarity_pairwise(model.encode(list(teacher)), torch.tensor(list(teacher.values())))
    assert cosines.min() > 0.95
    assert len(model.encode("word " * 3000, output_value="token_embeddings")) == 3002
