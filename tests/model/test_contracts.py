"""What PyTorch promises of any module, and the tools that rely on it."""

import copy
from pathlib import Path

import pytest
import torch
from captum.attr import LayerIntegratedGradients
from torch.testing import assert_close
from transformers import AutoModel, AutoTokenizer, BertTokenizer, Trainer, TrainingArguments

import transposer_hf
from transposer_hf import TransposerForSequenceClassification
from transposer_hf.model import batching_transposer
from transposer_hf.model.configuration_transposer import code_files

from .tiny import MIXERS, build, pad, texts

BATCHES = {"unpadded": (9, 9), "ragged": (3, 50, 9), "windows": (150, 20), "pieces": (5000, 7, 300)}
every_batch = pytest.mark.parametrize("lengths", BATCHES.values(), ids=BATCHES)


@every_batch
@pytest.mark.parametrize("options", MIXERS.values(), ids=MIXERS)
@torch.no_grad()
def test_every_hook_fires_and_what_it_saw_stays_intact(options, lengths):
    model, seen = build(TransposerForSequenceClassification, num_positions=5000, **options), []

    def keep(module, inputs, output):
        seen.extend((module, x, x.clone()) for x in (*inputs, output) if isinstance(x, torch.Tensor))

    for module in model.modules():
        module.register_forward_hook(keep)
    model(**pad(texts(*lengths)))
    containers = {model, model.model, model.model.layers}  # a head calls the encoder's `encode`
    assert {module for module, _, _ in seen} >= set(model.modules()) - containers
    assert all(x.equal(then) for _, x, then in seen)


@every_batch
@torch.no_grad()
def test_a_hook_can_replace_the_mixers_output(lengths):
    model, batch = build(), pad(texts(*lengths))
    silenced = copy.deepcopy(model)
    for weight in silenced.layers[0].mixer.output.parameters():
        weight.zero_()
    model.layers[0].mixer.register_forward_hook(lambda _, __, output: output * 0)
    assert_close(model(**batch)[0], silenced(**batch)[0])


@every_batch
@torch.no_grad()
def test_the_embeddings_see_batch_and_length(lengths):
    model, batch, shapes = build(), pad(texts(*lengths)), []
    for module in (model.get_input_embeddings(), model.embeddings):
        module.register_forward_hook(lambda _, __, output: shapes.append(output.shape))
    model(**batch)
    assert shapes == [(*batch["input_ids"].shape, 24)] * 2


def test_a_large_batch_that_is_mostly_padding_embeds_only_its_tokens(monkeypatch):
    model, batch, shapes = build(), pad(texts(400, 3, 5, 4), "left"), []
    expected = model(**batch)[0]
    monkeypatch.setattr(batching_transposer, "LARGE_BATCH_TOKENS", 1000)
    model.get_input_embeddings().register_forward_hook(lambda _, __, output: shapes.append(output.shape))
    assert_close(model(**batch)[0], expected)
    assert len(shapes) == 1 and shapes[0][1] < 420


def test_neftune_adds_noise_to_training(tmp_path):
    def loss(alpha):
        rows = [{"input_ids": row, "label": 1} for row in texts(9, 9)]
        args = TrainingArguments(tmp_path, max_steps=1, neftune_noise_alpha=alpha, use_cpu=True, save_strategy="no")
        return Trainer(build(TransposerForSequenceClassification), args, train_dataset=rows).train().training_loss

    assert loss(None) == pytest.approx(loss(1e-6), abs=1e-4) != loss(20)


@pytest.mark.parametrize("layer", ["model.embeddings", "model.embeddings.words"])
def test_captums_integrated_gradients_add_up_to_the_change_in_the_logit(layer):
    model = build(TransposerForSequenceClassification).double()
    # `same` follows the ids, which Captum does not move, so no word repeats in a text or in its baseline.
    ids, mask = torch.arange(1, 19).view(2, 9), pad(texts(9, 4))["attention_mask"]
    explainer = LayerIntegratedGradients(lambda *inputs: model(*inputs).logits[:, 0], model.get_submodule(layer))
    found = explainer.attribute(ids, ids + 18, additional_forward_args=mask, n_steps=100)
    assert found.shape == (2, 9, 24) and not found[1, 4:].any()
    change = model(ids, mask).logits[:, 0] - model(ids + 18, mask).logits[:, 0]
    assert_close(found.sum((1, 2)), change, atol=1e-3, rtol=0)


@every_batch
@torch.no_grad()
def test_layers_offloaded_to_disk_give_the_same_states(lengths, tmp_path):
    model, batch = build(), pad(texts(*lengths))
    model.save_pretrained(tmp_path)
    places = {"embeddings": "cpu", "layers": "disk"}
    offloaded = AutoModel.from_pretrained(tmp_path, device_map=places, offload_folder=tmp_path / "disk")
    assert offloaded.layers[0].mixer.kernel.is_meta
    assert_close(offloaded(**batch)[0], model(**batch)[0], atol=1e-5, rtol=0)


def test_truncating_to_the_tokenizers_own_limit_cuts_nothing(tmp_path):
    path = transposer_hf.pretrained("mini")
    AutoTokenizer.from_pretrained(path).save_pretrained(tmp_path)
    pair = ("Crème brûlée, 東京 " * 500, "A second [MASK] text.")
    expected = BertTokenizer.from_pretrained(path)(*pair)
    for tokenizer in map(AutoTokenizer.from_pretrained, (path, tmp_path)):
        assert tokenizer(*pair, truncation=True, max_length=tokenizer.model_max_length) == expected
        assert tokenizer(*pair, truncation=True, padding="max_length") == expected
        assert len(tokenizer(*pair, truncation=True, max_length=20).input_ids) == 20


def test_checkpoints_carry_no_private_operator():
    assert not any(word in Path(file).read_text() for file in code_files() for word in ("torch.ops", "torch._"))
