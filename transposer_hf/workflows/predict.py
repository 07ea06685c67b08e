"""Add a model's predictions to a table."""

import json
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

from accelerate import PartialState
from datasets import Dataset
from torch import nn
from tqdm.auto import tqdm
from transformers import AutoModel, PreTrainedConfig

from ..data import Columns, check_writable, find_columns, write
from ..tasks import Decoder, Embedding, Task, TokenClassification, encode, task_of
from ..tasks.cells import as_literal
from ..tasks.examples import joined
from .batches import infer, length_limit
from .limits import check_lengths
from .models import EXPORTED, as_encoder, load_config, load_model, load_tokenizer, resolve_model
from .tables import Data, Inputs, check_pair, data_name, open_data, read_inputs, rows_to_score

ROWS, CHARACTERS = 2048, 2_000_000  # the most that are read, sorted by length, and written at a time


def blocks(table: Dataset, columns: Columns, words: bool) -> Iterator[tuple[dict[str, list[Any]], list[Inputs]]]:
    """The table in runs of rows whose tokens take little memory, each with what the model reads of them."""
    for batch in table.iter(ROWS):
        inputs = read_inputs(batch, columns, words=words)
        ends = accumulate(len(joined(text)) + len(pair or "") for text, pair in inputs)
        for _, group in groupby(enumerate(ends), lambda row: row[1] // CHARACTERS):
            rows = [row for row, _ in group]
            part = slice(rows[0], rows[-1] + 1)
            yield {name: cells[part] for name, cells in batch.items()}, inputs[part]


def columns_for(
    config: PreTrainedConfig, table: Dataset, source: str, text: Sequence[str], pair: str | None
) -> Columns:
    """The given columns, or those that the model was trained on, or else the likeliest."""
    trained = getattr(config, "columns", None)
    if trained is None:
        return find_columns(table, source, text=text, pair=pair, labelled=False)
    present = {name.casefold() for name in table.column_names}
    if not text and (len(trained["text"]) > 1 or trained["text"][0].casefold() in present):
        text = trained["text"]
    columns = find_columns(table, source, text=text, pair=pair or trained["pair"], labelled=False)
    if columns.pair and not trained["pair"]:
        raise ValueError("The model was trained on single texts, not pairs. Name one column with --text.")
    return columns


def load_network(model: str | Path, task: Task | None) -> nn.Module:
    record = Path(resolve_model(model)) / EXPORTED
    if record.exists() and (task or "sentence_embedding" in json.loads(record.read_text())["outputs"]):
        from .onnx.graphs import Exported  # it needs the `export` extra

        return Exported(resolve_model(model), None if task else ["sentence_embedding"])
    return load_model(task.auto_class if task else AutoModel, model).to(PartialState().device)


def unused_name(name: str, taken: Sequence[str]) -> str:
    return unused_name(f"model_{name}", taken) if name in taken else name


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
    config, tokenizer = as_encoder(load_config(model), "predict"), load_tokenizer(model)
    columns = columns_for(config, table, data_name(data), text, pair)

    texts = (row for batch in table.iter(ROWS) for row in read_inputs(batch, columns))
    check_lengths(config, tokenizer, texts, False, lambda index: f"Row {index + 1} of {data_name(data)}")

    limit = length_limit(config, tokenizer)
    decoder: Decoder
    if task := task_of(config):
        check_pair(type(task), columns)
        decoder = task
    else:
        if columns.pair and not pair:
            raise ValueError(f"{data_name(data)} has two texts a row. Name the one to embed with --text.")
        embedding = Embedding.from_pretrained(resolve_model(model), config)
        limit = limit and min(limit, embedding.limit or limit)
        decoder = embedding
    network = load_network(model, task)
    words = isinstance(task, TokenClassification) and any(
        isinstance(as_literal(cell), list) for cell in table[:ROWS][columns.text[0]]
    )
    added = [unused_name(name, table.column_names) for name in decoder.outputs]
    counts = {"rows": len(table), "without_text": 0, "cut": 0}

    def batches(progress: tqdm) -> Iterator[dict[str, list[Any]]]:
        for batch, inputs in blocks(table, columns, words):
            rows = [row for row, (text, pair) in enumerate(inputs) if text and pair != ""]
            texts, pairs = [inputs[row][0] for row in rows], [inputs[row][1] for row in rows]
            examples = list(encode(tokenizer, texts, pairs, limit))
            outputs = dict(zip(rows, infer(network, decoder, examples, tokenizer.pad_token_id), strict=True))
            for index, name in enumerate(added):
                batch[name] = [outputs[row][index] if row in outputs else None for row in range(len(inputs))]
            counts["without_text"] += len(inputs) - len(rows)
            counts["cut"] += sum(example.cut for example in examples)
            progress.update(len(inputs))
            yield batch

    with tqdm(desc="Predicting", total=len(table), unit="row", delay=2) as progress:
        write(out, batches(progress))
    return counts | {"added": added}
