"""Norms before the branches, gated feed-forward networks and narrow embeddings."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from transposer_hf import TransposerForConditionalGeneration
from transposer_hf.model import batching_transposer

from . import reference
from .tiny import MODERN, build, pad, texts


@pytest.mark.parametrize("is_decoder", [False, True])
@pytest.mark.parametrize("options", [MODERN, *({name: value} for name, value in MODERN.items())], ids="+".join)
@torch.no_grad()
def test_each_option_equals_the_float64_reference(options, is_decoder, monkeypatch):
    monkeypatch.setattr(batching_transposer, "CPU_PIECE_TOKENS", 32)  # so that the long text runs in pieces
    model, rows = build(is_decoder=is_decoder, **options).double(), texts(1, 9, 140)
    batch = pad(rows, "left")
    expected = np.concatenate([reference.encoder(model, row) for row in rows])
    np.testing.assert_allclose(model(**batch)[0][batch["attention_mask"] == 1], expected, atol=1e-8)


def test_output_attentions_are_those_of_the_normalised_input():
    model, seen = build(**MODERN), []
    model.layers[1].mixer.register_forward_pre_hook(lambda mixer, inputs: seen.append(mixer.weights(*inputs)))
    assert_close(model(**pad(texts(9, 4)), output_attentions=True).attentions[1], seen[0])


def test_a_cross_layer_with_norms_first_is_torchs():
    options = {"mixers": "attention", "cross_mixer": "attention", "positions": "learned", "layer_norm_eps": 1e-5}
    model = build(TransposerForConditionalGeneration, norm_first=True, **options)
    theirs = torch.nn.TransformerDecoderLayer(24, 3, 32, 0.0, "gelu", batch_first=True, norm_first=True)
    ours = model.decoder.layers[1]
    theirs.linear1, theirs.linear2 = ours.up, ours.down
    theirs.norm1, theirs.norm2, theirs.norm3 = ours.mixer_norm, ours.cross_norm, ours.norm
    for attention, mixer in ((theirs.self_attn, ours.mixer), (theirs.multihead_attn, ours.cross_mixer)):
        projections, attention.out_proj = (mixer.query, mixer.key, mixer.value), mixer.output
        attention.in_proj_weight.data = torch.cat([part.weight for part in projections])
        attention.in_proj_bias.data = torch.cat([part.bias for part in projections])
    source, target = texts(6, 7)
    output = model(source[None], decoder_input_ids=target[None], output_hidden_states=True)
    _, before, after = output.decoder_hidden_states
    later = torch.ones(7, 7).triu(1).bool()
    assert_close(after, theirs(before, output.encoder_last_hidden_state, later), atol=1e-4, rtol=0)
