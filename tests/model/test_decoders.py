"""The causal model and the encoder-decoder."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    DataCollatorForSeq2Seq,
    DataCollatorWithFlattening,
    DynamicCache,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    Trainer,
    TrainingArguments,
)

from transposer_hf import TransposerForCausalLM, TransposerForConditionalGeneration, TransposerModel
from transposer_hf.model.decoding_transposer import CausalBatch

from . import reference
from .tiny import MIXERS, MODERN, VOCABULARY, build, config, pad, texts

DECODERS = {name: options for name, options in MIXERS.items() if name != "paper"}
CLASSIC = {
    **dict.fromkeys(("mixers", "cross_mixer"), "attention"),
    "positions": "sinusoidal",
    "hidden_act": "relu",
    "embedding_norm": False,
    "scale_embedding": True,
    "final_norm": True,
    "type_vocab_size": 0,
    "layer_norm_eps": 1e-5,
}
TRANSLATORS = {"pure": {}, "hybrid": {"cross_mixer": "attention"}, "classic": CLASSIC, "modern": MODERN}
TRANSLATORS["attention, then slots"] = CLASSIC | {"cross_mixer": "transposition"}
SEARCHES = {"greedy": {}, "beams": {"num_beams": 3}}
every_decoder = pytest.mark.parametrize("options", DECODERS.values(), ids=DECODERS)
every_translator = pytest.mark.parametrize("options", TRANSLATORS.values(), ids=TRANSLATORS)
every_search = pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)


def causal(**options):
    return build(TransposerForCausalLM, **options).double()


def translator(**options):
    return build(TransposerForConditionalGeneration, decoder_start_token_id=1, **options).double()


def to(batch, device):
    return {name: tensor.to(device) for name, tensor in batch.items()}


@pytest.mark.parametrize("side", ["left", "right", "inside"])
def test_the_causal_block_equals_the_reference(side, device):
    model, rows = build(TransposerForCausalLM).model, texts(1, 5, 32, 75)
    expected = [torch.tensor(reference.encoder(model, row)).float() for row in rows]
    batch = to(pad(rows, side, extra=2), device)
    states = model.to(device)(**batch)[0][batch["attention_mask"].bool()]
    assert_close(states.cpu(), torch.cat(expected), atol=2e-3 if device == "cuda" else 1e-4, rtol=0)


def test_a_long_text_with_large_write_logits_stays_finite_and_right():
    model, (ids,) = build(TransposerForCausalLM, num_hidden_layers=1), texts(1500)
    model.model.layers[0].mixer.write.weight.data *= 60  # most logits are then past the clamp, on both sides
    assert_close(
        model.model(ids[None])[0][0], torch.tensor(reference.encoder(model.model, ids)).float(), atol=1e-3, rtol=0
    )
    (ids,) = texts(50_000)
    for precision in (torch.bfloat16, torch.float16):
        with torch.no_grad(), torch.autocast("cpu", precision):
            assert model(ids[None]).logits.isfinite().all()
    model(ids[None], labels=ids[None]).loss.backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@every_decoder
@settings(max_examples=10, deadline=None, derandomize=True)
@given(length=st.integers(2, 100), share=st.floats(0, 1))
def test_no_output_depends_on_a_later_token(options, length, share):
    model, (ids, other), cut = causal(**options), texts(length, length), 1 + int(share * (length - 2))
    changed = torch.cat([ids[:cut], other[cut:]])
    assert_close(model(ids[None]).logits[0, :cut], model(changed[None]).logits[0, :cut], atol=1e-12, rtol=0)
    words = model.get_input_embeddings()(ids[None]).detach().requires_grad_()
    model(inputs_embeds=words).logits[0, cut - 1].sum().backward()
    assert words.grad[0, cut:].abs().max() == 0 < words.grad[0, :cut].abs().sum(1).min()


@every_decoder
@pytest.mark.parametrize("side", [None, "left", "right", "inside"])
@torch.no_grad()
def test_cached_parts_equal_the_full_pass(options, side, device):
    model, batch = causal(**options).to(device), to(pad(texts(70, 3, 41), side or "left"), device)
    ids, mask = batch["input_ids"], batch["attention_mask"] if side else None
    cache, parts, start = None, [], 0
    for end in (2, 3, 4, 45, 46, 49, 70):
        output = model(ids[:, start:end], None if mask is None else mask[:, :end], cache=cache, use_cache=True)
        cache, start = output.cache, end
        parts.append(output.logits)
    assert_close(torch.cat(parts, 1), model(ids, mask).logits)


def test_the_cache_does_not_grow():
    def size(length):
        layers = causal()(texts(length)[0][None], use_cache=True).cache.layers
        return sum(layer.conv_states[0].numel() + layer.recurrent_states[0].numel() for layer in layers)

    assert size(1) == size(3000) == 2 * (24 * 7 + 3 * 5 * (8 + 1))


@every_decoder
@every_search
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_batch_generates_what_each_prompt_does_alone_and_without_a_cache(options, search, side, device):
    model, rows = causal(tie_word_embeddings=False, **options).to(device), texts(1, 9, 40)
    together = model.generate(**to(pad(rows, side), device), max_new_tokens=8, **search)[:, -8:]
    assert len(together.unique()) > 3
    for row, found in zip(rows, together, strict=True):
        assert model.generate(row[None].to(device), max_new_tokens=8, use_cache=False, **search)[0, -8:].equal(found)


def test_sampling_and_a_continued_cache():
    model, ids = causal(tie_word_embeddings=False), texts(6)[0][None]

    def sample(**options):
        torch.manual_seed(0)
        return model.generate(ids, do_sample=True, max_new_tokens=9, num_return_sequences=2, **options)

    assert sample().equal(sample(use_cache=False)) and not torch.equal(*sample())
    first = model.generate(ids, max_new_tokens=3, return_dict_in_generate=True)
    longer = torch.cat([first.sequences, ids], 1)
    assert model.generate(longer, cache=first.cache, max_new_tokens=4).equal(model.generate(longer, max_new_tokens=4))


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("assisted", {"prompt_lookup_num_tokens": 2}),
        ("static", {"cache_implementation": "static"}),
        ("model.config", {"cache": DynamicCache()}),
        ("output_attentions", {"output_attentions": True}),
    ],
)
def test_what_generation_cannot_do_is_refused(message, options):
    with pytest.raises(ValueError, match=message):
        causal(**DECODERS["hybrid"]).generate(texts(6)[0][None], max_new_tokens=4, **options)


def test_packed_texts_are_refused():
    with pytest.raises(ValueError, match="packed"):
        causal(positions="sinusoidal")(**DataCollatorWithFlattening()([{"input_ids": [3, 4]}, {"input_ids": [5, 6]}]))


def test_a_translator_keeps_its_role_and_its_start(tmp_path):
    shared = config(decoder_start_token_id=1)
    first, model = TransposerForCausalLM(shared), TransposerForConditionalGeneration(shared)
    assert (first.config.is_decoder, model.config.is_decoder, shared.is_decoder) == (True, False, False)
    model.save_pretrained(tmp_path)
    loaded, ids = AutoModelForSeq2SeqLM.from_pretrained(tmp_path, decoder_start_token_id=9), texts(5)[0][None]
    assert loaded.generate(ids, max_new_tokens=2, prefill_chunk_size=2)[0, 0] == 9
    loaded.config.output_hidden_states = True
    assert len(loaded(ids, labels=ids).decoder_hidden_states) == 3
    with pytest.raises(ValueError, match="Seq2SeqLM"):
        AutoModelForCausalLM.from_pretrained(tmp_path)


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_loss_is_that_of_each_next_token(side):
    model, rows = causal(), texts(4, 11)
    batch = pad(rows, side)
    logits = torch.cat([model(row[None]).logits[0, :-1] for row in rows])
    loss = model(**batch, labels=batch["input_ids"].where(batch["attention_mask"] == 1, -100)).loss
    assert_close(loss, F.cross_entropy(logits, torch.cat([row[1:] for row in rows])).float())


def test_label_smoothing_still_predicts_the_next_token(tmp_path):
    model, ids = causal(), texts(9)[0][None]
    trainer = Trainer(model, TrainingArguments(tmp_path, label_smoothing_factor=0.1, use_cpu=True))
    expected = F.cross_entropy(model(ids).logits[0, :-1], ids[0, 1:], label_smoothing=0.1)
    assert_close(trainer.compute_loss(model, {"input_ids": ids, "labels": ids}).double(), expected, atol=1e-5, rtol=0)


def test_with_attention_everywhere_it_is_torchs_transformer():
    model, size = translator(**CLASSIC), 24
    theirs = torch.nn.Transformer(size, 3, 2, 2, 32, dropout=0.0, batch_first=True, dtype=torch.float64)
    weights = {}
    for side, stack in {"encoder": model.model, "decoder": model.decoder}.items():
        norms = ("mixer_norm", "cross_norm", "norm") if side == "decoder" else ("mixer_norm", "norm")
        mixers = {"self_attn": "mixer"} | ({"multihead_attn": "cross_mixer"} if side == "decoder" else {})
        names = {"linear1": "up", "linear2": "down"} | {f"norm{n}": name for n, name in enumerate(norms, 1)}
        names |= {f"{theirs}.out_proj": f"{ours}.output" for theirs, ours in mixers.items()}
        for kind in ("weight", "bias"):
            weights[f"{side}.norm.{kind}"] = getattr(stack.norm, kind)
            for number, layer in enumerate(stack.layers):
                ours, prefix = layer.state_dict(), f"{side}.layers.{number}"
                weights |= {f"{prefix}.{name}.{kind}": ours[f"{own}.{kind}"] for name, own in names.items()}
                for name, own in mixers.items():
                    parts = [ours[f"{own}.{part}.{kind}"] for part in ("query", "key", "value")]
                    weights[f"{prefix}.{name}.in_proj_{kind}"] = torch.cat(parts)
    theirs.load_state_dict(weights)

    def embed(ids):
        feature = torch.arange(size)
        angles = torch.arange(ids.shape[1])[:, None] / 10000 ** (feature // 2 * 2 / size)
        return model.get_input_embeddings()(ids) * size**0.5 + angles.sin().where(feature % 2 == 0, angles.cos())

    source, target = pad(texts(5, 12)), torch.stack(texts(7, 7, seed=2))
    padding, later = source["attention_mask"] == 0, torch.ones(7, 7).triu(1).bool()
    masks = {"tgt_mask": later, "src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    states = theirs(embed(source["input_ids"]), embed(target), **masks)
    assert_close(model(**source, decoder_input_ids=target).logits, model.lm_head(states), atol=1e-5, rtol=0)


def test_slots_gathered_from_the_source_equal_the_reference():
    model = translator()
    mixer, x, source = model.decoder.layers[0].cross_mixer, torch.randn(5, 24).double(), torch.randn(1, 9, 24).double()
    mask = torch.arange(9)[None] >= 2
    found = mixer(x, CausalBatch(torch.ones(1, 5).long(), None, model.config, x.dtype, None), source, mask)
    expected = reference.source_slots(reference.weights(mixer), model.config, x.numpy(), source[0, 2:].numpy())
    assert_close(found, torch.tensor(expected))


@every_translator
def test_a_translator_reads_all_of_its_source_and_no_later_token(options):
    model, (source, other, target) = translator(**options), (row[None] for row in texts(40, 40, 50))
    logits = model(source, decoder_input_ids=target).logits
    assert_close(model(source, decoder_input_ids=target[:, :33]).logits, logits[:, :33])
    other[:, :-1] = source[:, :-1]
    assert not torch.allclose(model(other, decoder_input_ids=target).logits[:, 0], logits[:, 0], atol=1e-9, rtol=0)


@every_translator
@every_search
def test_a_batch_is_translated_as_each_text_is_alone_and_without_a_cache(options, search, device):
    model, rows = translator(tie_word_embeddings=False, **options).to(device), texts(1, 9, 40)
    search = search | {"max_new_tokens": 8, "return_dict_in_generate": True, "output_logits": True}
    together = model.generate(**to(pad(rows), device), **search)
    for number, row in enumerate(rows):
        alone = model.generate(row[None].to(device), use_cache=False, **search)
        assert alone.sequences[0].equal(together.sequences[number])
        assert_close(alone.logits[-1], together.logits[-1].chunk(3)[number])


@pytest.mark.parametrize(("kind", "auto"), [(causal, AutoModelForCausalLM), (translator, AutoModelForSeq2SeqLM)])
def test_saving_resizing_and_recomputing(kind, auto, tmp_path):
    model, batch = kind(), pad(texts(4, 40))
    batch["labels"] = batch["input_ids"]
    model.resize_token_embeddings(VOCABULARY + 8)
    model.save_pretrained(tmp_path)
    loaded = auto.from_pretrained(tmp_path).train()
    assert loaded.lm_head.weight is loaded.get_input_embeddings().weight
    loaded.activation_checkpointing_enable()
    for network in (model, loaded):
        network(**batch).loss.backward()
    assert_close(*([weight.grad for weight in network.parameters()] for network in (model, loaded)))
    assert all(weight.grad is not None for weight in model.parameters())  # as DDP demands


def test_a_saved_encoder_opens_as_the_encoder_of_a_translator(tmp_path):
    encoder, batch = build(TransposerModel), pad(texts(4, 9))
    encoder.save_pretrained(tmp_path)
    assert_close(AutoModelForSeq2SeqLM.from_pretrained(tmp_path).get_encoder()(**batch)[0], encoder(**batch)[0])


def test_seq2seq_trainer_teaches_it_and_generates(tmp_path, word_tokenizer):
    words = word_tokenizer(["good w1", "bad w2 w3", "ada"]).input_ids
    rows = [{"input_ids": row, "labels": [*row[-2:0:-1], row[-1]]} for row in words]
    torch.manual_seed(0)
    model = AutoModelForSeq2SeqLM.from_config(config(decoder_start_token_id=2, eos_token_id=3))
    args = Seq2SeqTrainingArguments(
        tmp_path, max_steps=60, learning_rate=1e-2, predict_with_generate=True, save_strategy="no", use_cpu=True
    )
    trainer = Seq2SeqTrainer(model, args, DataCollatorForSeq2Seq(word_tokenizer, model), rows)
    trainer.train()
    found = trainer.predict(rows).predictions
    assert word_tokenizer.batch_decode(found, skip_special_tokens=True) == ["w1 good", "w3 w2 bad", "ada"]


@pytest.mark.parametrize("side", ["left", "right"])
def test_trainer_reports_the_mean_loss_of_the_predicted_tokens(side, tmp_path):
    model, rows = build(TransposerForCausalLM), texts(3, 11, 2, 4)
    logits = torch.cat([model(row[None]).logits[0, :-1] for row in rows])
    expected = F.cross_entropy(logits, torch.cat([row[1:] for row in rows])).item()
    batch = pad(rows, side)
    batch["labels"] = batch["input_ids"].where(batch["attention_mask"] == 1, -100)
    table = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    args = TrainingArguments(tmp_path, max_steps=1, use_cpu=True, save_strategy="no", prediction_loss_only=True)
    trainer = Trainer(model, args, train_dataset=table, eval_dataset=table)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(expected, abs=1e-4)
    assert trainer.train().training_loss == pytest.approx(expected, abs=1e-4)
