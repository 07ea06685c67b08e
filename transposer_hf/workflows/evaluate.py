"""Score a trained model on labelled rows, beside another."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from datasets import Dataset
from tqdm.auto import tqdm

from ..data import Columns
from ..tasks import Regression, Task
from ..tasks.matching import match_labels
from .models import public_name
from .predictor import Predictor, blocks, columns_for
from .scope import command_scope
from .tables import (
    Data,
    check_pair,
    class_names,
    data_name,
    labelled_rows,
    open_data,
    read_labels,
    rows_to_score,
    split_to_score,
)


def score(predictor: Predictor, task: Task, rows: Dataset) -> tuple[dict[str, Any], list[Any]]:
    """The model's figures and its predictions, on rows from `labelled_rows`."""
    name, outputs = public_name(predictor.model), []
    columns = Columns(("text",), "pair" if "pair" in rows.column_names else None)
    predictor.decoder = task
    predictor([("The weights load before the clock starts.", None)])
    predictor.cut, start = 0, time.perf_counter()
    with tqdm(desc=name, total=len(rows), unit="row", delay=2) as progress:
        for _, inputs in blocks(rows, columns, task.reads_words):
            outputs += predictor(inputs)
            progress.update(len(inputs))
    figures = {"name": name, "texts_per_second": len(rows) / (time.perf_counter() - start), "cut": predictor.cut}
    predictions, references = [output[0] for output in outputs], rows["label"][:]
    return figures | {"scores": task.score(predictions, references)} | task.details(outputs, references), predictions


def is_same(ours: Any, theirs: Any) -> bool:
    """Two models may spell a class differently."""
    return str(ours).casefold() == str(theirs).casefold()


@command_scope()
def evaluate(
    model: str | Path,
    data: Data,
    *,
    baseline: str | Path | None = None,
    text: Sequence[str] = (),
    pair: str | None = None,
    label: str | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Score `model`, and `baseline` if given, on the labelled rows of `data`. Nothing is trained or written.

    Returns the `columns`, how many `rows` were scored and `skipped`, each model's figures under `models`, and the
    share of rows with the same prediction from both as `agreement`.
    """
    predictors = {
        role: Predictor(name, "evaluate") for role, name in (("model", model), ("baseline", baseline)) if name
    }
    source, tables = data_name(data), open_data(data, encoding)
    columns = columns_for(predictors["model"].config, rows_to_score(tables), source, text, pair, label, labelled=True)
    label = str(columns.label)
    labels = {split: read_labels(table, label, split) for split, table in tables.items()}
    filled = [split for split in tables if any(cell is not None for cell in labels[split])]
    if not filled:
        raise ValueError(f'{source} has no labels in "{label}". Choose a column with --label.')
    split = split_to_score(filled)
    table, cells, names = tables[split], labels[split], class_names(tables[split], label)

    tasks: dict[str, Task] = {}
    for role, predictor in predictors.items():
        if predictor.task is None:
            raise ValueError(f"{predictor.model} has no head to score. Train one with `finetune`.")
        if type(predictor.task) is not type(predictors["model"].task):
            raise ValueError(f"The baseline is for {predictor.task.name}, and the model is not. Choose another.")
        check_pair(type(predictor.task), columns)
        predictor.check_lengths(table, columns, source)
        tasks[role], cells = match_labels(predictor.task, cells, names)
        names = tasks[role].labels

    results: dict[str, Any] = {
        "task": tasks["model"].name,
        "data": source,
        "split": split,
        "columns": asdict(columns),
        "models": {},
    }
    predictions = []
    for role, task in tasks.items():
        skipped: Counter[str] = Counter()
        if not len(rows := labelled_rows(table, columns, cells, task, skipped, "test")):
            raise ValueError(f"No row of {source} has both a text and a label. Choose columns with --text and --label.")
        results["models"][role], found = score(predictors.pop(role), task, rows)
        results |= {"rows": len(rows), "skipped": dict(skipped)}
        predictions.append(found)
    if baseline and not isinstance(tasks["model"], Regression):
        results["agreement"] = fmean(map(is_same, *predictions))
    return results
