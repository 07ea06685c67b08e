"""Add a model's predictions to a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from tqdm.auto import tqdm

from ..data.formats import Table
from ..data.parsing import as_literal
from ..data.tables import Data, data_name, open_verbatim
from ..data.writers import check_writable, prepare, write
from ..engine.scope import command_scope
from ..runtime.predictor import ROWS, Predictor, blocks, columns_for
from ..tasks import TokenClassification
from ..tasks.rows import select_texts
from .tables import check_pair


def unused_name(name: str, taken: Sequence[str]) -> str:
    return unused_name(f"model_{name}", taken) if name in taken else name


def to_column(output: str, values: list[Any]) -> pa.Array:
    """One of the model's outputs. Embeddings are float32, as the model computes them, in lists of a fixed size."""
    size = next((len(vector) for vector in values if vector is not None), 0) if output == "embedding" else 0
    return pa.array(values, pa.list_(pa.float32(), size) if size else None)


@command_scope()
def predict(
    model: str | Path,
    data: Data,
    out: str | Path,
    *,
    text: Sequence[str] = (),
    pair: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the rows of `data` to `out` with `prediction` and `score` added, or `embedding` for a bare encoder.

    Returns the number of `rows`, how many of them were `without_text` or were `cut`, and the `added` columns' names.
    """
    out = Path(out).expanduser()
    if out.is_file() and not overwrite:
        raise FileExistsError(f"{out} exists. Choose another --out, or pass --overwrite.")
    check_writable(out)
    original = open_verbatim(data, encoding)
    table = original.to_dataset()  # the same rows, as a model reads them
    if not len(table):
        raise ValueError(f"{data_name(data)} has no rows of data. It needs one row for each text.")
    original = prepare(out, original)
    predictor, source = Predictor(model), data_name(data)
    columns = columns_for(predictor.config, table, source, text, pair)
    table = select_texts(table, columns.inputs)
    predictor.check_lengths(table, columns, source)
    if predictor.task:
        check_pair(type(predictor.task), columns)
    elif columns.pair and not pair:
        raise ValueError(f"{source} has two texts a row. Name the one to embed with --text.")
    words = isinstance(predictor.task, TokenClassification) and any(
        isinstance(as_literal(cell), list) for cell in table[:ROWS][columns.text[0]]
    )
    added = {unused_name(output, original.names): output for output in predictor.postprocessor.outputs}
    counts = {"rows": len(table), "without_text": 0}

    def batches(progress: tqdm) -> Iterator[Table]:
        start = 0
        for _, inputs in blocks(table, columns, words):
            rows = [row for row, (text, pair) in enumerate(inputs) if text and pair != ""]
            outputs = dict(zip(rows, predictor([inputs[row] for row in rows]), strict=True))
            results = {
                name: to_column(output, [outputs[row][index] if row in outputs else None for row in range(len(inputs))])
                for index, (name, output) in enumerate(added.items())
            }
            counts["without_text"] += len(inputs) - len(rows)
            progress.update(len(inputs))
            yield original.slice(start, len(inputs)).with_columns(pa.table(results))
            start += len(inputs)

    with tqdm(desc="Predicting", total=len(table), unit="row", delay=2) as progress:
        write(out, batches(progress))
    return counts | {"cut": predictor.cut, "added": list(added)}
