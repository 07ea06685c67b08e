"""Saved checkpoints must open and give the same outputs in every later version. Never rewrite those in checkpoints/."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from datasets import Dataset
from peft import PeftModel
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from torch.testing import assert_close

import transposer_hf
from transposer_hf.runtime.exported import Exported
from transposer_hf.runtime.predictor import Predictor

FOLDER = Path(__file__).parent / "checkpoints"


def assert_saved_outputs(model, name):
    saved = load_file(FOLDER / name / "outputs.safetensors")
    inputs = {key: saved.pop(key) for key in list(saved) if key.endswith(("_ids", "_mask"))}
    assert_close(dict(model(**inputs)), saved, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", sorted(path.parent.name for path in FOLDER.glob("*/config.json")))
def test_a_saved_checkpoint_opens_whole_and_gives_its_outputs(name):
    (architecture,) = json.loads((FOLDER / name / "config.json").read_text())["architectures"]
    model, loading = getattr(transposer_hf, architecture).from_pretrained(FOLDER / name, output_loading_info=True)
    assert not any(loading.values())
    assert_saved_outputs(model, name)


@pytest.mark.parametrize("way", ["peft", "transformers", "merged"])
def test_a_lora_adapter_from_release_0_1_0_gives_its_outputs(way):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(FOLDER / "finetuned")
    if way == "transformers":
        model.load_adapter(str(FOLDER / "lora"))
    else:
        model = PeftModel.from_pretrained(model, FOLDER / "lora")
    assert_saved_outputs(model.merge_and_unload() if way == "merged" else model, "lora")


def test_an_export_from_release_0_1_0_still_runs_as_its_graph():
    graph = Predictor(FOLDER / "export").network
    assert isinstance(graph, Exported)
    assert_saved_outputs(graph, "export")


@pytest.mark.parametrize("name", ["finetuned", "export"])
def test_a_saved_result_of_finetune_still_knows_its_columns_and_classes(tmp_path, name):
    """The outputs were saved for these two texts."""
    table = Dataset.from_dict({"text": ["a decoy"] * 2, "remark": ["good w1 ada", "w2 bad"]})
    transposer_hf.predict(FOLDER / name, table, tmp_path / "out.json")
    rows, logits = (
        json.loads((tmp_path / "out.json").read_text()),
        load_file(FOLDER / "finetuned/outputs.safetensors")["logits"],
    )
    assert [row["prediction"] for row in rows] == ["good", "bad"]
    assert [row["score"] for row in rows] == pytest.approx(logits.softmax(1).amax(1).tolist(), abs=1e-4)


@pytest.mark.parametrize(("name", "most_bytes"), [("mini", 50e6), ("nano", 32e6)])
def test_a_packaged_model_is_small_free_of_attention_and_loads_as_float32(name, most_bytes):
    path = Path(transposer_hf.pretrained(name))
    assert sum(file.stat().st_size for file in path.rglob("*")) <= most_bytes
    assert not list(path.glob("*.py"))
    model = transformers.AutoModel.from_pretrained(path)
    assert (model.dtype, set(model.config.layer_mixers)) == (torch.float32, {"transposition"})
    assert not any(hasattr(module, "kernel_layer_name") for module in model.modules())  # none is fetched from the Hub
    with pytest.raises(ValueError, match="mini"):
        transposer_hf.pretrained("maxi")


@pytest.mark.parametrize(("name", "least_cosine"), [("mini", 0.95), ("nano", 0.85)])
def test_a_packaged_model_gives_its_teachers_embeddings_and_cuts_nothing(name, least_cosine):
    """The teacher's embeddings were saved from sentence-transformers."""
    model, teacher = (
        SentenceTransformer(transposer_hf.pretrained(name)),
        json.loads((FOLDER / "teacher.json").read_text()),
    )
    cosines = model.similarity_pairwise(model.encode(list(teacher)), torch.tensor(list(teacher.values())))
    assert cosines.min() > least_cosine
    assert len(model.encode("word " * 3000, output_value="token_embeddings")) == 3002
