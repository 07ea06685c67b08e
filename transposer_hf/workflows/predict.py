"""Add a model's predictions to a table of any size, block by block."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, parse_flag_from_env
from tqdm.auto import tqdm
from transformers import PreTrainedModel

from ..data.tables import Data, data_checksum, data_name, local_path, open_verbatim
from ..data.unfinished import Origin, UnfinishedFile
from ..data.writers import check_writable
from ..engine.arguments import check_positive
from ..engine.runs import fingerprint
from ..engine.scope import announce, command_scope, frozen_heap
from ..runtime.overlap import run_overlapped
from ..runtime.predictor import Predictor
from ..storage.exports import GRAPH_FILES, checksum
from .prediction_plan import Job, Plan


def model_checksum(predictor: Predictor) -> str:
    """A hash of all that decides the model's results. This loads the model."""
    network: Any = predictor.network
    weights = network if isinstance(network, PreTrainedModel) else checksum(str(network.folder), GRAPH_FILES)
    settings = [repr(predictor.postprocessor), predictor.limit]
    return fingerprint(weights, predictor.tokenizer, settings)


def predict_blocks(plan: Plan, file: UnfinishedFile) -> None:
    """Save each block that is not finished and that no other process has taken. A faster process takes more."""
    finished = file.finished_blocks()
    done, total = sum(plan.block_rows[index] for index in finished), len(plan.table)
    if finished:
        announce(f"Resuming: {done:,} of {total:,} rows are done.")
    is_hidden = not PartialState().is_main_process
    progress = tqdm(desc="Predicting", total=total, initial=done, unit="row", delay=2, smoothing=0, disable=is_hidden)

    def jobs() -> Iterator[Job]:
        start = 0
        for index, (block, inputs) in enumerate(plan.blocks()):
            if index not in finished:
                if file.claim(index):
                    yield plan.job(index, start, block, inputs)
                else:
                    progress.update(len(block))
            start += len(block)

    def save(job: Job, results: list[pa.Array]) -> None:
        block = job.table.with_columns(pa.table([*job.added, *results], plan.added))
        counts = {"rows": len(block), "without_text": job.without_text, "cut": job.tokens.cut}
        file.save(job.index, block, job.start, counts)
        progress.update(job.input_rows)

    with progress:
        run_overlapped(jobs(), lambda job: job.tokens.run(), save)


def earlier_result(file: UnfinishedFile, origin: Origin, data: Data) -> dict[str, Any] | None:
    """The result of this very command, if it was killed after writing its file and before cleaning up."""
    if (delivery := file.delivery()) is None:
        return None
    if (path := local_path(data)) and file.path.resolve().is_relative_to(path):  # writing the file changed the data
        origin = origin | {"data": delivery["origin"]["data"]}
    return delivery["result"] if delivery["origin"] == origin else None


@command_scope()
@frozen_heap()
def predict(
    model: str | Path,
    data: Data,
    out: str | Path,
    *,
    text: Sequence[str] = (),
    pair: str | None = None,
    passages: int | None = None,
    prompt: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the rows of `data` to `out` with `prediction` and `score` added, or `embedding` for a bare encoder.

    A stopped call resumes when it is repeated. Several processes share the work, and the main one writes the file.

    Args:
        passages: Embed each passage of up to this many tokens, in a row of its own.
        prompt: Text to put before each text, or `query` or `document` for the model's own prompt, if it has one.
            Without it, passages get the model's document prompt, and whole texts its default prompt.

    Returns:
        The number of `rows` written, how many were `without_text` or were `cut`, and the `added` columns' names.
    """
    # Unless it is told that they are on CPUs, accelerate takes each of a launcher's processes for the only one.
    processes = PartialState(cpu=parse_flag_from_env("ACCELERATE_USE_CPU") or not torch.accelerator.is_available())
    out = Path(out).expanduser()
    check_writable(out)
    file = UnfinishedFile(out)
    exists = FileExistsError(f"{out} exists. Choose another --out, or pass --overwrite.")
    if out.is_file() and not overwrite and not file.delivery():
        raise exists
    check_positive(passages=passages)
    predictor = Predictor(model, prompt="document" if prompt is None and passages else prompt)
    if predictor.task and (passages or out.suffix.lower() == ".npy"):
        option, advice = ("--passages", "Leave it out") if passages else (".npy", "Write .csv or .parquet")
        raise ValueError(f"{option} is for embeddings, and {model} has a head for {predictor.task.name}. {advice}.")

    content = data_checksum(data)
    plan = Plan(predictor, open_verbatim(data, encoding), data_name(data), out, text=text, pair=pair, passages=passages)
    origin = {
        "data": fingerprint(content, plan.block_rows),
        "model": model_checksum(predictor),
        "options": fingerprint(plan.columns.to_dict(), passages, predictor.prompt, encoding, out.suffix.lower()),
    }
    result = earlier_result(file, origin, data)
    if result is None and out.is_file() and not overwrite:
        raise exists

    processes.wait_for_everyone()
    with file.open(origin, overwrite or result is not None) if processes.is_main_process else nullcontext():
        if result is not None:
            if processes.is_main_process:
                file.discard_blocks()
            return result
        processes.wait_for_everyone()
        if file.origin() != origin:
            raise ValueError(f"Every process must see the same model, data and {out.parent}. Use a shared disk.")
        predict_blocks(plan, file)
        processes.wait_for_everyone()
        blocks = len(plan.block_rows)
        (counts,) = broadcast_object_list([file.counts(blocks) if processes.is_main_process else None])
        result = counts | {"added": plan.added}
        if processes.is_main_process:  # the others do not wait, since joining can outlast their process group's timeout
            if local_path(data) and data_checksum(data) != content:
                file.discard_blocks()
                raise ValueError(f"{data} changed while it was read, so {out} is not written. Repeat the command.")
            file.deliver(blocks, result)
    return result
