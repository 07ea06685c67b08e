import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
import transformers
from peft import LoraConfig, get_peft_model
from torch.testing import assert_close
from transformers import AutoModel, BertTokenizer, Trainer, TrainingArguments, pipeline

import transposer_hf
from transposer_hf import TransposerForMaskedLM, TransposerForSequenceClassification
from transposer_hf.model.configuration_transposer import GENERATORS, HEADS

from .tiny import MIXERS, VOCABULARY, build, config, pad, texts

every_head = pytest.mark.parametrize("head", HEADS)


def build_head(head, **options):
    return build(getattr(transposer_hf, f"TransposerFor{head}"), num_labels=3, **options)


def labelled_batch(head):
    batch = pad(texts(5, 12, 9, 3, 12, 7, 2, 10))
    rows = torch.arange(8)
    if head == "MultipleChoice":
        return {name: torch.stack([x, x.roll(1, 0)], 1) for name, x in batch.items()} | {"labels": rows % 2}
    if head == "QuestionAnswering":
        return batch | {"start_positions": rows % 2, "end_positions": rows * 0 + 1}
    if head == "SequenceClassification":
        return batch | {"labels": rows % 3}
    return batch | {"labels": (batch["input_ids"] % 3).masked_fill(batch["attention_mask"] == 0, -100)}


def trained(model, batch, folder, **options):
    rows = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    args = TrainingArguments(folder, use_cpu=True, save_strategy="no", disable_tqdm=True, **options)
    return Trainer(model, args, train_dataset=rows).train().training_loss


@every_head
def test_the_loss_is_cross_entropy(head):
    batch = labelled_batch(head)
    output = build_head(head)(**batch)
    if head == "QuestionAnswering":
        losses = [F.cross_entropy(output[f"{end}_logits"], batch[f"{end}_positions"]) for end in ("start", "end")]
        assert_close(output.loss, sum(losses) / 2)
    else:
        assert_close(output.loss, F.cross_entropy(output.logits.flatten(0, -2), batch["labels"].flatten()))


@pytest.mark.parametrize(("labels", "loss"), [(1, F.mse_loss), (3, F.binary_cross_entropy_with_logits)])
def test_regression_and_multi_label_losses(labels, loss):
    target = torch.rand(2, labels)
    output = build(TransposerForSequenceClassification, num_labels=labels)(**pad(texts(4, 7)), labels=target)
    assert_close(output.loss, loss(output.logits, target))


def test_token_types_tell_a_pair_from_one_text():
    model, ids = build_head("SequenceClassification"), texts(8)[0][None]
    assert_close(model(ids).logits, model(ids, token_type_ids=torch.zeros_like(ids)).logits)
    assert not torch.allclose(model(ids).logits, model(ids, token_type_ids=torch.arange(8)[None] // 4).logits)


@every_head
def test_ignored_labels_give_no_loss(head):
    model, batch = build_head(head), labelled_batch(head)
    for name in batch.keys() - {"input_ids", "attention_mask"}:
        batch[name] = torch.full_like(batch[name], -100 if name == "labels" else 99)
    loss = model(**batch).loss
    loss.backward()
    assert loss == 0
    assert all(not p.grad.any() for p in model.parameters())


def test_the_answer_loss_ignores_padding():
    model, targets = (
        build_head("QuestionAnswering"),
        {"start_positions": torch.tensor([1]), "end_positions": torch.tensor([3])},
    )
    assert_close(model(**pad(texts(6), extra=9), **targets).loss, model(**pad(texts(6)), **targets).loss)


@every_head
@pytest.mark.parametrize("options", [*MIXERS.values(), {"pooler_activation": "tanh"}], ids=[*MIXERS, "pooler"])
def test_saving_and_loading_keep_the_outputs(head, options, tmp_path):
    model, batch = build_head(head, **options), labelled_batch(head)
    model.save_pretrained(tmp_path)
    loaded = getattr(transformers, f"AutoModelFor{head}").from_pretrained(tmp_path)
    assert_close(loaded(**batch).to_tuple(), model(**batch).to_tuple(), atol=0, rtol=0)


@every_head
def test_a_saved_encoder_loads_under_any_head(head, tmp_path):
    encoder = build()
    encoder.save_pretrained(tmp_path)
    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(tmp_path, num_labels=3)
    assert_close(model.base_model.state_dict(), encoder.state_dict(), atol=0, rtol=0)
    assert model(**labelled_batch(head)).loss < 20  # the new head was initialised


def test_a_checkpoint_opens_without_the_package(tmp_path):
    encoder, batch = build(), pad(texts(4, 90))
    encoder.save_pretrained(tmp_path / "saved")
    torch.save((batch, encoder(**batch)[0].detach()), tmp_path / "expected.pt")
    generated = {}
    for auto, head in GENERATORS.items():
        model = build(getattr(transposer_hf, f"TransposerFor{head}"), decoder_start_token_id=1)
        model.save_pretrained(tmp_path / f"AutoModelFor{auto}")
        generated[f"AutoModelFor{auto}"] = model.generate(batch["input_ids"], max_new_tokens=3)
    torch.save(generated, tmp_path / "generated.pt")
    script = f"""
import sys
sys.modules["transposer_hf"] = None
import torch, transformers
batch, expected = torch.load("expected.pt")
for name in ["AutoModel", *("AutoModelFor" + head for head in {HEADS})]:
    getattr(transformers, name).from_pretrained("saved", trust_remote_code=True).save_pretrained(name)
    model = getattr(transformers, name).from_pretrained(name, trust_remote_code=True)
    assert type(model).__name__ == name.replace("AutoModelFor", "TransposerFor").replace("Auto", "Transposer")
    torch.testing.assert_close(model.base_model(**batch)[0], expected)
for name, expected in torch.load("generated.pt").items():
    model = getattr(transformers, name).from_pretrained(name, trust_remote_code=True)
    assert model.generate(batch["input_ids"], max_new_tokens=3).equal(expected)
"""
    environment = os.environ | {"HF_MODULES_CACHE": str(tmp_path / "modules")}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)


def test_a_subclass_keeps_its_loss_and_its_source(tmp_path):
    class Mine(TransposerForSequenceClassification):
        pass

    model, batch = build(Mine, num_labels=3), labelled_batch("SequenceClassification")
    model.save_pretrained(tmp_path)
    assert_close(model(**batch).loss, build_head("SequenceClassification")(**batch).loss)
    assert all(path.stem.endswith("_transposer") for path in tmp_path.glob("*.py"))
    assert_close(AutoModel.from_pretrained(tmp_path).state_dict(), model.base_model.state_dict())


def test_resized_embeddings_stay_tied_and_keep_old_logits(tmp_path):
    model, batch = build(TransposerForMaskedLM), pad(texts(6))
    before = model(**batch).logits
    model.resize_token_embeddings(VOCABULARY + 5, mean_resizing=False)
    model.save_pretrained(tmp_path)
    model = TransposerForMaskedLM.from_pretrained(tmp_path)
    assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert_close(model(**batch).logits[..., :VOCABULARY], before)
    assert model(torch.tensor([[VOCABULARY + 4]])).logits.shape == (1, 1, VOCABULARY + 5)


def test_pipelines_give_the_models_answers(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{i}" for i in range(VOCABULARY - 5))]
    tokenizer = BertTokenizer({word: i for i, word in enumerate(words)})
    text = "w1 [MASK] w2 w1"

    def run(task, head):
        model = build_head(head) if head else build()
        model.save_pretrained(tmp_path / task)
        tokenizer.save_pretrained(tmp_path / task)
        answer = pipeline(task, str(tmp_path / task), device="cpu")([text, "w3 [MASK]"], batch_size=2)[0]
        return answer, model(**tokenizer(text, return_tensors="pt"))[0][0].detach()

    answer, logits = run("text-classification", "SequenceClassification")
    assert answer == {
        "label": f"LABEL_{logits.argmax()}",
        "score": pytest.approx(logits.softmax(0).max().item(), abs=1e-5),
    }
    answer, logits = run("token-classification", "TokenClassification")
    assert [word["entity"] for word in answer] == [f"LABEL_{logits[word['index']].argmax()}" for word in answer] != []
    answer, logits = run("fill-mask", "MaskedLM")
    assert answer[0]["token"] == logits[2].argmax()
    answer, states = run("feature-extraction", None)
    assert_close(torch.tensor(answer[0]), states, atol=1e-5, rtol=0)


def test_lora_adapts_every_projection_and_merges():
    model, batch = build_head("SequenceClassification"), pad(texts(9, 20))
    before = model(**batch).logits
    model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS", target_modules="all-linear", init_lora_weights=False))
    with torch.no_grad():
        adapted = model(**batch).logits
        assert not torch.allclose(adapted, before, atol=0.01)
        assert_close(model.merge_and_unload()(**batch).logits, adapted, atol=1e-4, rtol=0)


def test_stock_trainer_learns_word_order(tmp_path):
    ids = torch.stack(texts(*[2] * 400))
    ids = ids[ids[:, 0] % 2 != ids[:, 1] % 2]
    ids, labels = F.pad(ids, (1, 0), value=1), ids[:, 0] % 2  # a bag of words cannot tell which one is first
    torch.manual_seed(0)
    model = TransposerForSequenceClassification(config(initializer_range=0.2))
    trained(
        model,
        {"input_ids": ids[40:], "labels": labels[40:]},
        tmp_path,
        max_steps=150,
        learning_rate=5e-3,
        per_device_train_batch_size=32,
    )
    assert (model.eval()(ids[:40]).logits.argmax(1) == labels[:40]).float().mean() >= 0.95


@every_head
def test_gradient_accumulation_equals_one_large_batch(head, tmp_path):
    def train(parts):
        model = build_head(head)
        sizes = {"per_device_train_batch_size": 8 // parts, "gradient_accumulation_steps": parts}
        loss = trained(
            model, labelled_batch(head), tmp_path, max_steps=2, optim="sgd", learning_rate=0.1, max_grad_norm=0, **sizes
        )
        return loss, model.state_dict()

    assert_close(train(4), train(1), atol=1e-5, rtol=0)
