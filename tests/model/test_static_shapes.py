"""Off the CPU, a forward pass must neither wait for the device nor launch many operations.

The meta device shows both without a GPU: its tensors have no data, so any wait raises.
"""

from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import transposer_hf
from transposer_hf import TransposerConfig, TransposerModel
from transposer_hf.model.batching_transposer import split_lengths
from transposer_hf.model.configuration_transposer import HEADS

from .tiny import MIXERS, build, pad, texts


class Operations(TorchDispatchMode):
    """Lists the operations that are not views."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if not operation.is_view and operation is not torch.ops.aten._unsafe_view.default:
            self.names.append(operation.__name__)
        return operation(*args, **(kwargs or {}))


def meta_batch(*shape):
    return {name: torch.ones(shape, dtype=torch.long, device="meta") for name in ("input_ids", "attention_mask")}


@pytest.mark.parametrize(("shape", "most"), [((1, 16), 30), ((32, 256), 30), ((4, 300), 45), ((8, 2048), 45)])
@torch.no_grad()
def test_operations_a_layer(shape, most):
    def count(layers):
        with torch.device("meta"):
            model = TransposerModel(TransposerConfig(num_hidden_layers=layers)).eval()
        with Operations() as operations:
            model(**meta_batch(*shape))
        return len(operations.names)

    assert 12 < count(2) - count(1) <= most


@pytest.mark.parametrize("shape", [(1, 16), (1024, 64), (3, 300), (1, 65_536)])
@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_a_forward_pass_never_waits(shape, grad, pooling):
    model, batch = build(pooling=pooling, **MIXERS["hybrid"]).to("meta"), meta_batch(*shape)
    with torch.set_grad_enabled(grad):
        assert model(**batch, output_hidden_states=True).last_hidden_state.shape == (*shape, 24)
        words = model.get_input_embeddings()(batch.pop("input_ids"))
        assert model(inputs_embeds=words, **batch).pooler_output.shape == (shape[0], 24)


@pytest.mark.parametrize("head", [*HEADS, "CausalLM"])
def test_no_head_waits(head):
    model = build(getattr(transposer_hf, f"TransposerFor{head}")).to("meta")
    assert len(model(**meta_batch(*((5, 2, 9) if head == "MultipleChoice" else (5, 9))))[0]) == 5


@pytest.mark.parametrize("lengths", [[300_000], [40_000, 30_000, *[20] * 6], [100] * 5000])
@pytest.mark.parametrize("grad", [False, True])
def test_a_large_batch_waits_once(lengths, grad):
    model = build(num_hidden_layers=1, window_size=128).to("meta")
    with patch.object(torch.Tensor, "tolist", return_value=lengths) as wait, torch.set_grad_enabled(grad):
        model(**meta_batch(len(lengths), max(lengths)))
    assert wait.call_count == 1


@pytest.mark.parametrize("options", MIXERS.values(), ids=MIXERS)
@pytest.mark.parametrize("lengths", [(60, 1, 0, 9), (150, 7, 0, 70)])
def test_the_static_path_gives_the_drivers_results_and_gradients(options, lengths):
    def results():
        output = model(**batch, output_attentions=True)
        loss = output.last_hidden_state.sin().sum() + output.pooler_output.sin().sum()
        return output.to_tuple(), torch.autograd.grad(loss, list(model.parameters()))

    model, batch = build(**options).double(), pad(texts(*lengths), "inside", extra=2)
    expected = results()
    with patch.object(torch.compiler, "is_compiling", return_value=True):  # the path of a GPU and of a graph
        assert_close(results(), expected)


@settings(deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 500), min_size=1, max_size=60), st.integers(1, 300), st.none() | st.integers(1, 3000))
def test_groups_keep_every_text_and_leave_little_padding(lengths, min_saving, max_tokens):
    lengths.sort(reverse=True)
    groups = split_lengths(lengths, min_saving, max_tokens)
    assert [length for group in groups for length in group] == lengths
    for group in groups:
        assert all((group[0] - length) * (len(group) - at) < min_saving for at, length in enumerate(group))
        assert len(group) == 1 or len(group) * group[0] <= (max_tokens or 10**9)
