"""A model as a graph with named outputs, and such a graph as a model."""

import logging
import warnings
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..tasks import Embedding

GRAPH = "model.onnx"
OPSET = 20


class Served(nn.Module):
    """A head's logits, or a bare encoder's `last_hidden_state` and the embedding as `predict` gives it."""

    def __init__(self, model: PreTrainedModel, embedding: Embedding | None) -> None:
        super().__init__()
        self.model, self.embedding = model, embedding

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> dict[str, Tensor]:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        output = self.model(input_ids=input_ids, attention_mask=attention_mask, **types, return_dict=True)
        if self.embedding:
            return {"sentence_embedding": self.embedding.select(output, attention_mask), "last_hidden_state": output[0]}
        return {name: value for name, value in output.items() if name.endswith("logits")}


def write_graph(model: Served, example: dict[str, Tensor], outputs: list[str], path: Path) -> None:
    """Every dimension of the inputs is free."""
    free = {name: dict.fromkeys(range(x.ndim), torch.export.Dim.DYNAMIC) for name, x in example.items()}
    for library in ("torch.onnx", "onnx_ir", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            model.eval(), kwargs=example, output_names=outputs, dynamic_shapes=free, opset_version=OPSET, verbose=False
        )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(path)


class Exported(nn.Module):
    """Runs a folder from `export` on the CPU. It returns the named `outputs`, or all."""

    def __init__(self, folder: str | Path, outputs: list[str] | None = None) -> None:
        super().__init__()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        options.enable_mem_pattern = False  # a plan for each shape of input misses, since the sizes follow the words
        self.session = onnxruntime.InferenceSession(Path(folder) / GRAPH, options, ["CPUExecutionProvider"])
        self.outputs = outputs or [output.name for output in self.session.get_outputs()]

    def forward(self, **batch: Tensor) -> dict[str, Tensor]:
        inputs = {needed.name: batch[needed.name].numpy() for needed in self.session.get_inputs()}
        return dict(zip(self.outputs, map(torch.from_numpy, self.session.run(self.outputs, inputs)), strict=True))
