"""An exported graph as a model. It needs onnxruntime, and nothing else of the `export` extra."""

from functools import cached_property
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor, nn

from ..storage.exports import GRAPH_FILES

GRAPH = GRAPH_FILES[0]
SMALL_GRAPH_BYTES = 200 * 2**20  # up to this, a second session with its own copy of the weights costs little
SLOW_OPTIMISERS = ["SkipLayerNormFusion"]  # on a CPU, the fused operator takes several times as long as its parts


class Exported(nn.Module):
    """Runs a folder from `export` on the CPU. It returns the named `outputs`, or all."""

    def __init__(self, folder: str | Path, outputs: list[str] | None = None, threads: int | None = None) -> None:
        super().__init__()
        self.folder, options = Path(folder), onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads or torch.get_num_threads(), 3
        options.enable_mem_pattern = False  # it keeps a plan and a buffer for each shape of batch, and few repeat
        self.session = onnxruntime.InferenceSession(
            self.folder / GRAPH, options, ["CPUExecutionProvider"], disabled_optimizers=SLOW_OPTIMISERS
        )
        self.outputs = outputs or [output.name for output in self.session.get_outputs()]

    @property
    def is_small(self) -> bool:
        return sum(path.stat().st_size for path in self.folder.glob(f"{GRAPH}*")) <= SMALL_GRAPH_BYTES

    @cached_property
    def on_one_thread(self) -> Exported:
        """The same graph, for several threads to run at once with a batch each."""
        return Exported(self.folder, self.outputs, threads=1)

    def forward(self, **batch: Tensor) -> dict[str, Tensor]:
        inputs = {needed.name: batch[needed.name].numpy() for needed in self.session.get_inputs()}
        return dict(zip(self.outputs, map(torch.from_numpy, self.session.run(self.outputs, inputs)), strict=True))
