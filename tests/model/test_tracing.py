import onnxruntime
import pytest
import torch
from torch.testing import assert_close

from .tiny import MODERN, build, pad, texts

BATCHES = [((1,), "right"), ((12, 12), "right"), ((5, 40, 0), "left"), ((150, 7, 70), "inside"), ((3000,), "right")]


@pytest.mark.parametrize(
    "options",
    [
        {"pooling": "max"},
        {"mixers": ["transposition", "attention"], "num_global_heads": 3, "pooling": "first"} | MODERN,
    ],
    ids=["pure", "hybrid"],
)
def test_onnx_runs_any_batch_and_length(options, tmp_path):
    model = build(**options).requires_grad_("mixers" in options)  # only without gradients does the graph branch
    shape = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    example = pad(texts(50, 70, 9))
    torch.onnx.export(model, kwargs=example, f=tmp_path / "model.onnx", dynamic_shapes=dict.fromkeys(example, shape))
    threads = onnxruntime.SessionOptions()
    threads.intra_op_num_threads = 4
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", threads)
    one_word = [pad([torch.full((30_000,), 7)])] * 5 * ("mixers" not in options)  # all threads add to the same sums
    for batch in [*(pad(texts(*lengths), side) for lengths, side in BATCHES), *one_word]:
        outputs = session.run(None, {name: x.numpy() for name, x in batch.items()})
        assert_close(
            tuple(map(torch.from_numpy, outputs)),
            model(**batch).to_tuple(),
            atol=1e-4 if len(batch["input_ids"][0]) < 30_000 else 1e-2,
            rtol=0,
        )


def test_compiles_as_one_graph():
    model = build(num_hidden_layers=1)
    compiled, batch = torch.compile(model, fullgraph=True, backend="aot_eager"), pad(texts(80, 0, 9), "inside")
    assert_close(compiled(**batch).to_tuple(), model(**batch).to_tuple(), atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("ignore")
def test_torchscript_tracing_is_refused():
    """Since torch dropped `jit.trace`, only the old ONNX exporter traces, in this way."""
    with pytest.raises(RuntimeError, match=r"torch\.export"):
        torch.jit.ONNXTracedModule(build(), strict=False)(texts(5)[0][None])
