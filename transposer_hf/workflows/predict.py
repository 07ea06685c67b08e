"""Add a model's predictions to a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from ..data import check_writable, write
from ..data.tables import Data, data_name, open_data, rows_to_score
from ..engine.scope import command_scope
from ..runtime.predictor import ROWS, Predictor, blocks, columns_for
from ..tasks import TokenClassification
from ..tasks.cells import as_literal
from .tables import check_pair


def unused_name(name: str, taken: Sequence[str]) -> str:
    return unused_name(f"model_{name}", taken) if name in taken else name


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
    check_writable(out)
    if out.exists() and not overwrite:
        raise FileExistsError(f"{out} exists. Choose another --out, or pass --overwrite.")
    table = rows_to_score(open_data(data, encoding))
    predictor, source = Predictor(model), data_name(data)
    columns = columns_for(predictor.config, table, source, text, pair)
    predictor.check_lengths(table, columns, source)
    if predictor.task:
        check_pair(type(predictor.task), columns)
    elif columns.pair and not pair:
        raise ValueError(f"{source} has two texts a row. Name the one to embed with --text.")
    words = isinstance(predictor.task, TokenClassification) and any(
        isinstance(as_literal(cell), list) for cell in table[:ROWS][columns.text[0]]
    )
    added = [unused_name(name, table.column_names) for name in predictor.decoder.outputs]
    counts = {"rows": len(table), "without_text": 0}

    def batches(progress: tqdm) -> Iterator[dict[str, list[Any]]]:
        for batch, inputs in blocks(table, columns, words):
            rows = [row for row, (text, pair) in enumerate(inputs) if text and pair != ""]
            outputs = dict(zip(rows, predictor([inputs[row] for row in rows]), strict=True))
            for index, name in enumerate(added):
                batch[name] = [outputs[row][index] if row in outputs else None for row in range(len(inputs))]
            counts["without_text"] += len(inputs) - len(rows)
            progress.update(len(inputs))
            yield batch

    with tqdm(desc="Predicting", total=len(table), unit="row", delay=2) as progress:
        write(out, batches(progress))
    return counts | {"cut": predictor.cut, "added": added}
