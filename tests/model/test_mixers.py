from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from torch.testing import assert_close

from transposer_hf.model import batching_transposer
from transposer_hf.model.layers_transposer import sinusoids
from transposer_hf.model.mixers_transposer import Linear
from transposer_hf.runtime import kernels

from . import reference
from .tiny import build, pad, texts


def test_paper_mixer_is_the_published_equation():
    model = build(mixers="paper")
    mixer, x = model.layers[0].mixer, torch.randn(9, 24)
    w = reference.weights(mixer)
    z = w["w2.weight"] @ np.maximum(w["w1.weight"] @ x.numpy().T, 0)
    np.testing.assert_allclose((x + mixer(x, None)).detach(), x.numpy() + z.T, atol=1e-5)


@pytest.mark.parametrize(("mixer", "mixes"), [("paper", False), ("transposition", True)])
def test_only_transposition_carries_the_first_token_to_the_last(mixer, mixes):
    x = torch.randn(1, 500, 24, requires_grad=True)
    build(mixers=mixer)(inputs_embeds=x).last_hidden_state[0, -1, 0].backward()
    assert bool(x.grad[0, 0].any()) == bool(x.grad[0, :-1].any()) == mixes


def test_local_heads_reach_one_window_to_each_side():
    x = torch.randn(1, 200, 24, requires_grad=True)
    build(num_hidden_layers=1, num_global_heads=0)(inputs_embeds=x).last_hidden_state[0, 100, 0].backward()
    assert x.grad[0].any(1).nonzero().flatten().tolist() == list(range(64, 160))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    lengths=st.lists(st.integers(1, 110), min_size=1, max_size=4),
    side=st.sampled_from(["right", "left", "inside"]),
    window=st.sampled_from([5, 16, 32, 256]),
    global_heads=st.integers(0, 3),
    kernel=st.sampled_from([1, 7, 15]),
    grad=st.booleans(),
)
@example(lengths=[20, 20, 20], side="right", window=32, global_heads=1, kernel=7, grad=False)  # no padding
@example(lengths=[64, 64], side="right", window=16, global_heads=1, kernel=7, grad=False)  # nor with windows
@example(lengths=[3, 4, 5, 100], side="right", window=256, global_heads=1, kernel=7, grad=False)  # chunks, no windows
def test_transposition_equals_the_float64_reference(lengths, side, window, global_heads, kernel, grad):
    model = build(window_size=window, num_global_heads=global_heads, kernel_size=kernel)
    rows = texts(*lengths)
    batch = pad(rows, side)
    with torch.set_grad_enabled(grad):
        states = model(**batch).last_hidden_state.detach()
    for row, mask, result in zip(rows, batch["attention_mask"], states, strict=True):
        np.testing.assert_allclose(result[mask == 1], reference.encoder(model, row), atol=1e-4)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    lengths=st.lists(st.integers(0, 150), min_size=1, max_size=6),
    side=st.sampled_from(["right", "inside"]),
    window=st.sampled_from([5, 16, 256]),
    kernel=st.sampled_from([1, 7, 31]),
    piece=st.sampled_from([1, 20, 64]),
)
@example(lengths=[64, 64, 64], side="right", window=16, kernel=7, piece=20)  # no padding
@example(lengths=[9] * 9, side="right", window=16, kernel=31, piece=1)
@example(lengths=[1, 1, 1, 1, 40, 1, 1, 40, 1], side="right", window=16, kernel=31, piece=1)
def test_pieces_give_the_result_of_the_whole(lengths, side, window, kernel, piece):
    model, batch = build(window_size=window, kernel_size=kernel), pad(texts(*lengths), side, extra=not any(lengths))
    whole = model(**batch, output_hidden_states=True)
    with torch.no_grad(), patch.object(batching_transposer, "CPU_PIECE_TOKENS", piece):
        assert_close(model(**batch, output_hidden_states=True).to_tuple(), whole.to_tuple(), atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_long_text_never_meets_a_linear_layer_whole():
    model, rows = build(), []
    for module in (model.layers[0].mixer.read, model.layers[0].up):
        module.register_forward_hook(lambda _, __, output: rows.append(len(output)))
    model(texts(20_000)[0][None])
    assert sum(rows) == 2 * 20_000
    assert max(rows) < 2500


@pytest.mark.parametrize("rows", [1, 16, 200])
@pytest.mark.parametrize("onednn", [False, True])
def test_every_linear_kernel_is_the_plain_one(monkeypatch, rows, onednn):
    monkeypatch.setattr(kernels, "USE_ONEDNN", onednn and torch.backends.mkldnn.is_available())
    monkeypatch.setattr(kernels, "ONEDNN_TRAINING_MIN_MULTIPLIES", 0)
    layer, x = Linear(128, 48), torch.randn(rows, 128, requires_grad=True)
    ours, plain = layer(x), torch.nn.Linear.forward(layer, x)
    with torch.no_grad():
        assert_close((layer(x), ours), (plain, plain), atol=1e-5, rtol=0)
    gradients = (torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()]) for y in (ours, plain))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_padding_from_calloc_changes_nothing(monkeypatch, dtype):
    def states_and_gradient():
        model = build().to(dtype)
        states = model(**pad(texts(30, 4), "inside"))[0]
        return states, torch.autograd.grad(states.sin().sum(), model.embeddings.words.weight)

    expected = states_and_gradient()
    monkeypatch.setattr(batching_transposer, "LAZY_ZEROS_MIN_BYTES", 0)
    assert_close(states_and_gradient(), expected)


def test_the_weights_from_forward_are_those_of_the_equations():
    model, rows = build(num_hidden_layers=1, num_global_heads=1), texts(100, 7)
    output = model(**pad(rows), output_attentions=True, output_hidden_states=True)
    gather, read = output.attentions[0].detach().unbind(1)  # [B, H, L, K] each
    w, x = reference.weights(model.layers[0].mixer), output.hidden_states[0][0].detach().numpy()
    write, logits = (reference.linear(w, name, x).reshape(100, 3, 5).transpose(1, 0, 2) for name in ("write", "read"))
    np.testing.assert_allclose(read[0], softmax(logits, 2), atol=1e-5)
    np.testing.assert_allclose(gather[0, 0], softmax(write[0], 0), atol=1e-5)
    np.testing.assert_allclose(gather[0, 1, :32], softmax(write[1, :64], 0)[:32], atol=1e-5)  # a local head
    assert_close(gather[1].sum(1), torch.ones(3, 5))
    assert not output.attentions[0][1, :, :, 7:].any()


def test_large_write_logits_match_the_reference():
    model = build().double()
    with torch.no_grad():
        for layer in model.layers:
            layer.mixer.write.weight.mul_(60)
    (row,) = texts(90)
    np.testing.assert_allclose(model(row[None])[0][0].detach(), reference.encoder(model, row), atol=1e-8)
    np.testing.assert_allclose(model.float()(row[None])[0][0].detach(), reference.encoder(model, row), atol=1e-3)


def test_sinusoids():
    expected = torch.tensor([0.84147098, 0.54030231, 0.09983342, 0.99500417])
    assert_close(sinusoids(torch.arange(4), 4, 100)[1], expected, atol=1e-7, rtol=0)


def test_attention_everywhere_is_the_classic_encoder():
    options = {"hidden_act": "relu", "embedding_norm": False, "final_norm": True, "layer_norm_eps": 1e-5}
    model = build(mixers="attention", positions="sinusoidal", type_vocab_size=0, **options)
    classic = torch.nn.Transformer(24, 3, 2, 1, 32, dropout=0.0, batch_first=True).encoder
    classic.norm = model.norm
    for ours, theirs in zip(model.layers, classic.layers, strict=True):
        projections = (ours.mixer.query, ours.mixer.key, ours.mixer.value)
        theirs.self_attn.in_proj_weight.data = torch.cat([p.weight for p in projections])
        theirs.self_attn.in_proj_bias.data = torch.cat([p.bias for p in projections])
        theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = ours.mixer.output, ours.up, ours.down
        theirs.norm1, theirs.norm2 = ours.mixer_norm, ours.norm
    ids = torch.stack(texts(12, 12))
    x = model.embeddings.words(ids) + sinusoids(torch.arange(12), 24, 10000)
    assert_close(model(ids).last_hidden_state, classic(x), atol=1e-5, rtol=0)
