import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from transposer_hf.model.layers_transposer import sinusoids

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
    with torch.set_grad_enabled(grad):  # without gradients, temporaries are overwritten
        states = model(**batch).last_hidden_state.detach()
    for row, mask, result in zip(rows, batch["attention_mask"], states, strict=True):
        np.testing.assert_allclose(result[mask == 1], reference.encoder(model, row), atol=1e-4)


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
