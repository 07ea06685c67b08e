"""What people use with BERT, against the real libraries."""

import pytest
import torch
from datasets import Dataset
from peft import AutoPeftModelForSequenceClassification, LoraConfig, PeftModel, get_peft_model
from sentence_transformers import (
    CrossEncoder,
    CrossEncoderTrainer,
    CrossEncoderTrainingArguments,
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from sentence_transformers.sentence_transformer.losses import CosineSimilarityLoss
from torch.testing import assert_close
from transformers import AutoModelForSequenceClassification, BertTokenizer, set_seed

from transposer_hf import TransposerForSequenceClassification

from .tiny import build, pad, texts

PAIRS = Dataset.from_dict(
    {"first": ["a b", "a b", "c", "c"], "second": ["d", "e f", "e f", "d"], "label": [1.0, 0, 1, 0]}
)
QUICK = {"num_train_epochs": 40, "learning_rate": 1e-2, "save_strategy": "no", "report_to": "none", "use_cpu": True}


@pytest.fixture
def folder(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdef"]
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(tmp_path / "encoder")
    build().save_pretrained(tmp_path / "encoder")
    set_seed(0)
    return str(tmp_path / "encoder")


def test_a_sentence_transformer_trains_saves_and_reads_long_text_whole(tmp_path, folder):
    model, args = SentenceTransformer(folder), SentenceTransformerTrainingArguments(tmp_path, **QUICK)
    SentenceTransformerTrainer(model, args, PAIRS, loss=CosineSimilarityLoss(model)).train()
    model.save(str(tmp_path / "saved"), create_model_card=False)
    model = SentenceTransformer(str(tmp_path / "saved"))
    cosines = model.similarity_pairwise(model.encode(PAIRS["first"][:]), model.encode(PAIRS["second"][:]))
    assert cosines.round().abs().tolist() == PAIRS["label"]
    assert len(model.encode("a " * 3000, output_value="token_embeddings")) == 3002


def test_a_cross_encoder_trains(tmp_path, folder):
    model = CrossEncoder(folder, num_labels=1)
    CrossEncoderTrainer(model, CrossEncoderTrainingArguments(tmp_path, **QUICK), PAIRS).train()
    assert model.predict(list(zip(PAIRS["first"], PAIRS["second"], strict=True))).round().tolist() == PAIRS["label"]


def test_lora_trains_saves_and_merges(tmp_path):
    batch, labels = pad(texts(9, 40, 5, 5000)), torch.tensor([0, 1, 1, 0])  # long enough to run in pieces
    model = get_peft_model(
        build(TransposerForSequenceClassification), LoraConfig(task_type="SEQ_CLS", target_modules="all-linear")
    )
    optimizer, losses = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], 1e-2), []
    for _ in range(8):
        optimizer.zero_grad()
        losses.append(model(**batch, labels=labels).loss)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2
    assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)

    expected = model.eval()(**batch).logits
    model.save_pretrained(tmp_path)
    loaded = PeftModel.from_pretrained(build(TransposerForSequenceClassification), tmp_path)
    with torch.no_grad():
        assert_close(loaded(**batch).logits, expected, atol=1e-4, rtol=0)
        assert_close(loaded.merge_and_unload()(**batch).logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("way", ["PeftModel", "AutoPeftModel", "transformers", "merged"])
def test_an_adapter_brings_the_pooling_that_its_head_was_trained_on(way, folder, tmp_path):
    base, batch = AutoModelForSequenceClassification.from_pretrained(folder, pooling="max"), pad(texts(9, 40))
    model = get_peft_model(base, LoraConfig(task_type="SEQ_CLS", target_modules="all-linear", init_lora_weights=False))
    model.save_pretrained(adapter := tmp_path / "adapter")
    if way == "AutoPeftModel":
        loaded = AutoPeftModelForSequenceClassification.from_pretrained(adapter)
    elif way == "transformers":
        loaded = AutoModelForSequenceClassification.from_pretrained(adapter)
    else:
        loaded = PeftModel.from_pretrained(AutoModelForSequenceClassification.from_pretrained(folder), adapter)
    if way == "merged":
        loaded.merge_and_unload().save_pretrained(tmp_path / "merged")
        loaded = AutoModelForSequenceClassification.from_pretrained(tmp_path / "merged")
    assert_close(loaded(**batch).logits, model.eval()(**batch).logits, atol=1e-4, rtol=0)


def test_each_of_two_adapters_keeps_its_pooling(folder, tmp_path):
    batch, expected = pad(texts(9, 40)), {}
    for pooling in ("max", "first"):
        base = AutoModelForSequenceClassification.from_pretrained(folder, pooling=pooling)
        model = get_peft_model(base, LoraConfig(task_type="SEQ_CLS", target_modules="all-linear")).eval()
        model.save_pretrained(tmp_path / pooling)
        expected[pooling] = model(**batch).logits
    model = PeftModel.from_pretrained(
        AutoModelForSequenceClassification.from_pretrained(folder), tmp_path / "max", "max"
    )
    model.load_adapter(tmp_path / "first", "first")
    for pooling in ("first", "max"):
        model.set_adapter(pooling)
        assert_close(model(**batch).logits, expected[pooling])
