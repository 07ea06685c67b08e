import shutil

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoModelForSequenceClassification

from transposer_hf.distill.teacher import check_family
from transposer_hf.storage.loading import load_config, load_model, load_tokenizer, public_name, resolve_model


def test_names_of_models(tmp_path):
    assert resolve_model("owner/name") == public_name("owner/name") == "owner/name"
    assert public_name(tmp_path) == tmp_path.name
    for missing in (str(tmp_path / "missing"), "./missing", "~/missing", "a/b/c", "my model", "models\\reviews"):
        with pytest.raises(FileNotFoundError, match="no folder"):
            resolve_model(missing)


@pytest.mark.parametrize("name", ["modles/reviews", "reviews-modle"])
@pytest.mark.parametrize("load", [load_config, load_tokenizer, check_family])
def test_offline_a_mistyped_folder_is_named_as_missing(monkeypatch, name, load):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(FileNotFoundError, match=f"There is no folder {name}"):
        load(name)


def test_half_precision_weights_load_in_float32(tmp_path, bert_folder):
    AutoModel.from_pretrained(bert_folder).half().save_pretrained(tmp_path)
    assert load_model(AutoModel, tmp_path).dtype == torch.float32


def test_no_kernel_is_fetched_from_the_hub(bert_folder):
    assert not load_model(AutoModel, bert_folder).use_kernels


def test_a_models_own_code_does_not_run(tmp_path):
    auto_map = '{"AutoConfig": "own.Config", "AutoModel": "own.Model"}'
    (tmp_path / "config.json").write_text(f'{{"model_type": "own", "auto_map": {auto_map}}}')
    (tmp_path / "own.py").write_text("raise SystemExit('ran')")
    with pytest.raises(ValueError, match="custom code"):
        load_model(AutoModel, tmp_path)


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "tokenizer_config.json", "config.json"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_torn_file_is_refused_with_the_models_name(tmp_path, transposer_folder, name, kept):
    folder = shutil.copytree(transposer_folder, tmp_path / "torn")
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(OSError, match="torn"):
        load_tokenizer(folder), load_model(AutoModel, folder)


def test_a_missing_vocabulary_is_refused(tmp_path, bert_folder):
    folder = shutil.copytree(bert_folder, tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer.json", "vocab*"))
    with pytest.raises(FileNotFoundError, match="no vocabulary"):
        load_tokenizer(folder)


def test_only_a_new_head_may_be_random(tmp_path, transposer_folder):
    assert load_model(AutoModelForSequenceClassification, transposer_folder, new_head=True).num_labels == 2
    with pytest.raises(ValueError, match=r"classifier\.bias"):
        load_model(AutoModelForSequenceClassification, transposer_folder)

    folder = shutil.copytree(transposer_folder, tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    for damaged in ({"layers.1.up.bias": torch.zeros(3)}, {}):
        del weights["layers.1.up.bias"]
        weights |= damaged
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        with pytest.raises(ValueError, match=r"layers\.1\.up\.bias"):
            load_model(AutoModelForSequenceClassification, folder, new_head=True)
