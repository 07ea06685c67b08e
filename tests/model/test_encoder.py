import pytest
import torch
from huggingface_hub.errors import StrictDataclassError
from torch.testing import assert_close
from transformers import DynamicCache

from transposer_hf import TransposerModel

from .tiny import MIXERS, build, config, pad, texts

every_mixer = pytest.mark.parametrize("options", MIXERS.values(), ids=MIXERS)


def result_and_gradients(model, batch, row):
    output = model(**batch)
    states = output.last_hidden_state[row][batch["attention_mask"][row] == 1]
    loss = states.sin().mean() + output.pooler_output[row].sin().mean()
    return (
        states,
        output.pooler_output[row],
        torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True),
    )


@every_mixer
@pytest.mark.parametrize("side", ["right", "left", "inside"])
@pytest.mark.parametrize("pooling", ["mean", "max", "first"])
def test_a_text_depends_on_itself_alone(options, side, pooling, device):
    model, rows = build(pooling=pooling, **options).to(device), texts(1, 17, 70, 0, 150)
    for chosen in (rows, rows[:2]):
        batch = {name: x.to(device) for name, x in pad(chosen, side, extra=3).items()}
        for i, row in enumerate(chosen):
            if len(row):
                alone = result_and_gradients(model, {name: x.to(device) for name, x in pad([row]).items()}, 0)
                assert_close(result_and_gradients(model, batch, i), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("pooling", ["mean", "max", "first"])
@pytest.mark.parametrize("lengths", [(9, 9), (3, 100)])
def test_pooling(pooling, lengths):
    output = build(pooling=pooling)(**pad(texts(*lengths)))
    for states, pooled, length in zip(output.last_hidden_state, output.pooler_output, lengths, strict=True):
        assert_close(
            pooled, {"mean": states[:length].mean(0), "max": states[:length].amax(0), "first": states[0]}[pooling]
        )


@every_mixer
@pytest.mark.parametrize("lengths", [(0,), (0, 0), (0, 1), (0, 90)])
@pytest.mark.parametrize("pooling", ["mean", "max", "first"])
def test_an_empty_text_gives_zeros_and_finite_gradients(options, lengths, pooling):
    model = build(pooling=pooling, **options)
    output = model(**pad(texts(*lengths), extra=1))
    (output.last_hidden_state.square().sum() + output.pooler_output.sum()).backward()
    assert not output.last_hidden_state[0].any() and not output.pooler_output[0].any()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_a_nan_stays_in_its_text():
    x = torch.randn(2, 9, 24)
    x[0] = torch.nan
    assert build()(inputs_embeds=x, attention_mask=pad(texts(9, 4))["attention_mask"])[0][1].isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [True, False])
def test_half_precision_on_10000_tokens(dtype, autocast, device):
    model, ids = build(num_global_heads=2).to(device), texts(10_000)[0][None].to(device)
    expected = model(ids)
    with torch.autocast(device, dtype, enabled=autocast):
        output = (model if autocast else model.to(dtype))(ids)
    output.pooler_output.float().mean().backward()
    assert (output[0].float() - expected[0]).norm() / expected[0].norm() < 0.03
    assert_close(output.pooler_output.float(), expected.pooler_output, atol=0.03, rtol=0)
    assert all(p.grad.isfinite().all() for p in model.parameters())
    with torch.no_grad(), torch.autocast(device, dtype, enabled=autocast):
        assert_close(model(ids)[0], output[0], atol=0.25, rtol=0)


@every_mixer
def test_embeddings_give_the_result_of_their_ids(options):
    model, batch = build(**options), pad(texts(50, 8))
    embeds = model.get_input_embeddings()(batch["input_ids"])
    assert_close(model(inputs_embeds=embeds, attention_mask=batch["attention_mask"])[0], model(**batch)[0])


def test_hidden_states_follow_each_layer():
    model, batch = build(), pad(texts(6, 11))
    with torch.no_grad():
        output = model(**batch, output_hidden_states=True)
        del model.layers[1]
        assert [states.shape for states in output.hidden_states] == [(2, 11, 24)] * 3
        assert_close(output.hidden_states[1:], (model(**batch, return_dict=False)[0], output.last_hidden_state))


@every_mixer
@pytest.mark.parametrize("reentrant", [True, False])
def test_gradient_checkpointing_keeps_the_gradients(options, reentrant):
    def gradients(checkpointing):
        model = build(**options | {"hidden_dropout_prob": 0.1}).train()
        if checkpointing:
            model.activation_checkpointing_enable({"use_reentrant": reentrant})
        model(**pad(texts(80, 5)))[0].sin().sum().backward()
        return [p.grad for p in model.parameters()]

    assert_close(gradients(True), gradients(False), atol=1e-4, rtol=1e-4)


def test_every_parameter_gets_a_gradient_when_no_word_repeats():
    """Distributed training stops at a parameter without one."""
    model = build()
    model(torch.arange(1, 9)[None])[0].sum().backward()
    assert [name for name, p in model.named_parameters() if p.grad is None] == []


def test_only_a_learned_table_limits_length():
    model = build(positions="learned", num_positions=10)
    assert model(**pad(texts(10), extra=5))[0].shape == (1, 15, 24)
    with pytest.raises(ValueError, match=r"11 tokens.*num_positions"):
        model(**pad(texts(11)))
    assert build(positions="sinusoidal", num_positions=10)(**pad(texts(11)))[0].shape == (1, 11, 24)


def test_position_ids_choose_rows_of_the_table():
    model, batch = build(positions="learned"), pad(texts(6, 4))
    shifted = model(**batch, position_ids=torch.arange(3, 9)[None])[0]
    model.embeddings.positions.weight.data = model.embeddings.positions.weight.data.roll(-3, 0)
    assert_close(shifted, model(**batch)[0])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("position_ids", torch.arange(4)[None]),
        ("encoder_hidden_states", torch.zeros(1, 4, 24)),
        ("attention_mask", torch.ones(1, 4, 4)),
        ("is_causal", True),
        ("cache", DynamicCache()),
        ("cu_seq_lens_q", torch.tensor([0, 2, 4])),
        ("inputs_embeds", torch.zeros(1, 4, 24)),
    ],
)
def test_an_argument_that_cannot_work_is_refused(name, value):
    with pytest.raises(ValueError, match=name):
        build()(texts(4)[0][None], **{name: value})


@pytest.mark.parametrize(
    ("field", "options"),
    [
        ("mixers", {"mixers": "fourier"}),
        ("mixers", {"mixers": ["paper"]}),
        ("positions", {"mixers": "attention"}),
        ("positions", {"positions": "rotary"}),
        ("num_heads", {"num_heads": 5}),
        ("num_heads", {"num_heads": 0}),
        ("mixer", {"mixer": "paper"}),
        ("num_slots", {"num_slots": "many"}),
        ("num_global_heads", {"num_global_heads": 4}),
        ("kernel_size", {"kernel_size": 4}),
        ("pooling", {"pooling": "last"}),
        ("hidden_act", {"hidden_act": "step"}),
        ("hidden_dropout_prob", {"hidden_dropout_prob": 1.5}),
        ("mixers", {"is_decoder": True, "mixers": "paper"}),
        ("cross_mixer", {"cross_mixer": "paper"}),
        ("add_cross_attention", {"add_cross_attention": True}),
        ("pad_token_id", {"pad_token_id": 99}),
    ],
)
def test_a_bad_config_is_refused_by_name(field, options):
    with pytest.raises((ValueError, StrictDataclassError), match=field):
        config(**options)


def test_a_bad_override_is_refused_on_loading(tmp_path):
    build().save_pretrained(tmp_path)
    with pytest.raises((ValueError, StrictDataclassError), match="pooling"):
        TransposerModel.from_pretrained(tmp_path, pooling="last")
