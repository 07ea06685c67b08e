"""`predict` and `export` give what sentence-transformers gives for a model that it saved, or they refuse."""

import json

import numpy as np
import pytest
import torch
from datasets import Dataset
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from transposer_hf import embed, export
from transposer_hf.data import Columns
from transposer_hf.runtime.exported import Exported
from transposer_hf.runtime.predictor import Predictor
from transposer_hf.storage.sentence_files import SentenceFiles

TEXTS = ["good w1", "w2 w3 w4 w5 w6 w7 w8 bad w9 w10 w11", "ada " * 9 + "paris " * 30]
SHAPES = {
    "bert": {"model_type": "bert", "num_attention_heads": 2, "max_position_embeddings": 24},
    "transposer": {"model_type": "transposer", "num_heads": 2, "num_slots": 4},
    "learned": {"model_type": "transposer", "num_heads": 2, "positions": "learned", "num_positions": 24},
}


@pytest.fixture
def save(tmp_path, word_tokenizer):
    def save(family, **attributes):
        torch.manual_seed(0)
        sizes = {"vocab_size": len(word_tokenizer), "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
        AutoModel.from_config(AutoConfig.for_model(**SHAPES[family], **sizes)).save_pretrained(tmp_path / "bare")
        word_tokenizer.save_pretrained(tmp_path / "bare")
        encoder = SentenceTransformer(modules=[Transformer(str(tmp_path / "bare")), Pooling(16), Normalize()])
        for name, value in attributes.items():
            setattr(encoder, name, value)
        encoder.save(str(tmp_path / "model"), create_model_card=False)
        return tmp_path / "model"

    return save


def assert_same_embeddings(folder):
    predictor = Predictor(folder)
    predictor.check_lengths(Dataset.from_dict({"text": TEXTS}), Columns(("text",)), "the table")
    ours = [embedding for (embedding,) in predictor([(text, None) for text in TEXTS])]
    np.testing.assert_allclose(ours, SentenceTransformer(str(folder), device="cpu").encode(TEXTS), atol=1e-5)
    return predictor


@pytest.mark.parametrize(
    ("family", "attributes", "limit"),
    [
        ("transposer", {}, None),
        ("transposer", {"truncate_dim": 4}, None),
        ("bert", {"truncate_dim": 40}, 24),
        ("bert", {"prompts": {"q": "w1 "}, "default_prompt_name": "q"}, 24),
        *((family, {"max_seq_length": 6}, 6) for family in SHAPES),
    ],
)
def test_saved_attributes_are_followed(save, family, attributes, limit):
    assert assert_same_embeddings(save(family, **attributes)).limit == limit


@pytest.mark.parametrize("family", ["bert", "transposer"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("bert", {"max_seq_length": 9}),
        ("roberta", {"max_seq_length": 9}),
        ("bert", {"max_seq_length": 4, "tokenizer_args": {"model_max_length": 9}}),
        ("bert", {"max_seq_length": 4, "processing_kwargs": {"text": {"max_length": 9, "truncation": True}}}),
        ("bert", {"processing_kwargs": {"text": {"max_length": 5}, "common": {"max_length": 9}}}),
    ],
)
def test_a_limit_in_the_settings_overrides_the_tokenizers(save, family, name, settings):
    folder = save(family, max_seq_length=6)
    (folder / "sentence_bert_config.json").unlink()
    (folder / f"sentence_{name}_config.json").write_text(json.dumps(settings))
    assert assert_same_embeddings(folder).limit != 6


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("sentence_bert_config.json", {"do_lower_case": True}, "do_lower_case"),
        ("sentence_bert_config.json", {"config_args": {"hidden_act": "relu"}}, "hidden_act"),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {"add_special_tokens": False}}}, "add_special"),
        ("2_Normalize/config.json", {"module_input_name": "token_embeddings"}, "Normalize"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(tmp_path, save, name, settings, message):
    folder = save("transposer")
    (folder / name).write_text(json.dumps(settings))
    for command in (Predictor, lambda model: export(model, tmp_path / "out")):
        with pytest.raises(ValueError, match=message):
            command(folder)


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_prompts_are_applied_as_the_library_does(save, include_prompt, pooling):
    folder = save("transposer", prompts={"query": "where w0 ", "document": "w1 ", "other": "w2 "})
    options = json.loads((folder / "1_Pooling/config.json").read_text())
    options |= {"include_prompt": include_prompt, "pooling_mode": pooling}
    (folder / "1_Pooling/config.json").write_text(json.dumps(options))
    reference = SentenceTransformer(str(folder), device="cpu")
    expected = {
        None: reference.encode(TEXTS),
        "query": reference.encode_query(TEXTS),
        "document": reference.encode_document(TEXTS),
        "other": reference.encode(TEXTS, prompt_name="other"),
        "ada bad ": reference.encode(TEXTS, prompt="ada bad "),
    }
    for prompt, vectors in expected.items():
        np.testing.assert_allclose(embed(folder, TEXTS, prompt=prompt), vectors, atol=1e-5)
        rows = Predictor(folder, prompt=prompt)([(text, None) for text in TEXTS])
        np.testing.assert_allclose([vector for (vector,) in rows], vectors, atol=1e-5)
    np.testing.assert_allclose(embed(folder, TEXTS, passages=100).embedding, expected["document"], atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "query", "document"),
    [
        ({}, "", ""),
        ({"prompts": {"query": "q: ", "document": "", "passage": "p: "}}, "q: ", "p: "),
        ({"prompts": {"query": "", "all": "a: "}, "default_prompt_name": "all"}, "", "a: "),
    ],
)
def test_query_and_document_name_a_prompt_of_every_model(settings, query, document):
    files = SentenceFiles(settings={"config_sentence_transformers.json": settings})
    assert (files.resolve_prompt("query"), files.resolve_prompt("document")) == (query, document)
    assert files.resolve_prompt("") == ""


def test_an_export_keeps_the_limit_and_the_dimensions(tmp_path, save):
    export(save("transposer", max_seq_length=6, truncate_dim=4), tmp_path / "out")
    predictor = assert_same_embeddings(tmp_path / "out")
    assert isinstance(predictor.network, Exported)
    assert predictor.network(**predictor.tokenizer(["ada"], return_tensors="pt"))["sentence_embedding"].shape == (1, 4)
    assert len(Tokenizer.from_file(str(tmp_path / "out/tokenizer.json")).encode(TEXTS[2])) == 6


def test_a_cross_encoders_limit_is_followed(tmp_path, save, word_tokenizer):
    AutoModelForSequenceClassification.from_pretrained(save("transposer"), num_labels=1).save_pretrained(tmp_path / "a")
    word_tokenizer.save_pretrained(tmp_path / "a")
    reranker, pairs = CrossEncoder(str(tmp_path / "a"), max_length=8, device="cpu"), [("where", t) for t in TEXTS]
    reranker.save(str(tmp_path / "b"), create_model_card=False)
    expected = reranker.predict(pairs, activation_fn=torch.nn.Identity())
    np.testing.assert_allclose([score for (score,) in Predictor(tmp_path / "b")(pairs)], expected, atol=1e-5)
