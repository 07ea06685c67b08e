"""A model as a graph with named outputs."""

import hashlib
import logging
import warnings
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.export import Dim
from transformers import PreTrainedModel

from ..tasks import Embedding

OPSET = 20
SHARED_MIN_NUMBERS = 2**15  # smaller weights stay in their branch, where ONNX Runtime can optimise around them


class Served(nn.Module):
    """A head's logits, or a bare encoder's `last_hidden_state` and the embedding as `predict` gives it."""

    def __init__(self, model: PreTrainedModel, embedding: Embedding | None) -> None:
        super().__init__()
        self.model, self.embedding = model, embedding
        self.outputs: list[str] = []  # the names to return, in order; all if it is empty

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> dict[str, Tensor]:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        output = self.model(input_ids=input_ids, attention_mask=attention_mask, **types, return_dict=True)
        if self.embedding:  # the tokens' states come first, as fastembed and other servers expect
            found = {
                "last_hidden_state": output[0],
                "sentence_embedding": self.embedding.select(output, attention_mask),
            }
        else:
            found = {name: value for name, value in output.items() if name.endswith("logits")}
        return {name: found[name] for name in self.outputs or found}


def trace(model: Served, example: dict[str, Tensor], outputs: list[str], longest: int | None = None) -> ir.Model:
    """A graph for any batch of texts with up to `longest` tokens."""
    model.outputs = outputs  # the exporter names them by position
    example = {name: x[..., :longest].contiguous() for name, x in example.items()}
    length = Dim.DYNAMIC if longest is None else Dim("length", max=longest)
    free = {name: [*[Dim.DYNAMIC] * (x.ndim - 1), length] for name, x in example.items()}
    for library in ("torch.onnx", "onnx_ir", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            model.eval(), kwargs=example, output_names=outputs, dynamic_shapes=free, opset_version=OPSET, verbose=False
        )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model


def branch_by_length(short: ir.Model, general: ir.Model, longest: int) -> ir.Model:
    """One graph that runs `short` on batches of up to `longest` tokens, and else `general`. They share weights."""
    inputs, outputs = (
        [ir.Value(name=value.name, type=value.type, shape=value.shape) for value in values]
        for values in (general.graph.inputs, general.graph.outputs)
    )
    weights: dict[tuple[Any, ...], ir.Value] = {}
    for branch in (short.graph, general.graph):
        ir.convenience.replace_all_uses_with(list(branch.inputs), inputs)
        branch.inputs.clear()
        for value in branch.outputs:
            value.name = f"branch_{value.name}"
        for name, value in list(branch.initializers.items()):
            tensor: Any = value.const_value
            if tensor.size >= SHARED_MIN_NUMBERS:
                key = (tensor.dtype, tuple(tensor.shape), hashlib.sha256(tensor.tobytes()).digest())
                shared = ir.Value(name=f"weight_{len(weights)}", type=value.type, shape=value.shape, const_value=tensor)
                ir.convenience.replace_all_uses_with(value, weights.setdefault(key, shared))
                del branch.initializers[name]

    length = ir.node("Shape", inputs[:1], {"start": -1})
    limit = ir.node("Constant", [], {"value_ints": [longest]})
    is_short = ir.node("LessOrEqual", [*length.outputs, *limit.outputs])
    for node, name in ((length, "batch_length"), (limit, "short_length"), (is_short, "is_short")):
        node.outputs[0].name = name
    choice = ir.node(
        "If", is_short.outputs, {"then_branch": short.graph, "else_branch": general.graph}, outputs=outputs
    )
    graph = ir.Graph(
        inputs,
        outputs,
        nodes=[length, limit, is_short, choice],
        initializers=list(weights.values()),
        opset_imports=short.opset_imports | general.opset_imports,
        name="model",
    )
    return ir.Model(graph, ir_version=general.ir_version)


def write_graph(model: Served, example: dict[str, Tensor], outputs: list[str], path: Path) -> None:
    """Every dimension of the inputs is free. Transposition layers get a second, faster branch for short texts."""
    graph, config = trace(model, example, outputs), model.model.config
    if "transposition" in getattr(config, "layer_mixers", ()):
        longest = 2 * config.window_size
        graph = branch_by_length(trace(model, example, outputs, longest), graph, longest)
    path.with_name(f"{path.name}.data").unlink(missing_ok=True)  # an earlier, larger graph's weights
    torch.onnx.ONNXProgram(graph, None).save(path)
