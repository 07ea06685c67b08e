"""Score a trained model on labelled rows, or an encoder on queries and documents, beside another."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from operator import eq
from pathlib import Path
from statistics import fmean
from typing import Any

from datasets import Dataset
from tqdm.auto import tqdm

from ..data import Columns
from ..data.tables import Data, data_name, open_data, rows_to_score, splits_to_score
from ..engine.arguments import check_positive
from ..engine.scope import command_scope
from ..reports.evaluation import describe_order
from ..runtime.embedder import Embedder
from ..runtime.predictor import Predictor, blocks, columns_for
from ..storage.loading import load_config, public_name
from ..storage.sentence_files import named_prompts
from ..tasks import MultiLabel, Regression, Task, task_of
from ..tasks.matching import match_labels
from ..tasks.retrieval import RETRIEVAL
from ..tasks.retrieval_data import beir_parts, holds_pairs, read_collection
from ..tasks.rows import class_names, drop_missing_numbers, read_labels
from .evaluate_retrieval import evaluate_retrieval
from .tables import check_pair, labelled_columns, labelled_rows

logger = logging.getLogger(__name__)


def score(predictor: Predictor, task: Task, rows: Dataset, columns: Columns) -> tuple[dict[str, Any], list[Any]]:
    """The model's figures and its predictions, on rows from `labelled_rows`."""
    name, outputs = public_name(predictor.model), []
    predictor.postprocessor = task
    predictor([("The weights load before the clock starts.", None)])
    predictor.cut, start = 0, time.perf_counter()
    with tqdm(desc=name, total=len(rows), unit="row", delay=2) as progress:
        for _, inputs in blocks(rows, columns, task.reads_words):
            outputs += predictor(inputs)
            progress.update(len(inputs))
    rate = len(rows) / (time.perf_counter() - start)
    figures = task.assess(outputs, rows["label"][:])
    figures |= {"name": name, "texts_per_second": rate, "cut": predictor.cut}
    if predictor.config.problem_type != "regression":  # a reranker's logits are not on the labels' scale
        figures["scores"].pop("rmse", None)
    return figures, [set(output[0]) if isinstance(task, MultiLabel) else output[0] for output in outputs]


def is_search_data(data: Data, text: Sequence[str], pair: str | None, encoding: str | None) -> bool:
    return bool(beir_parts(data)) or holds_pairs(rows_to_score(open_data(data, encoding)), text, pair)


@command_scope()
def evaluate(
    model: str | Path,
    data: Data,
    *,
    baseline: str | Path | None = None,
    task: str | None = None,
    passages: int | None = None,
    prompt: str | Sequence[str] = (),
    text: Sequence[str] = (),
    pair: str | None = None,
    label: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Score `model`, and `baseline` if given, on the labelled rows of `data`. Nothing is trained or written.

    Returns the `columns`, how many `rows` were scored and `skipped`, the labels and classes that were matched
    `by_order`, each model's figures under `models`, and the share of rows where they predict the same as `agreement`.

    An encoder is scored on retrieval, with `text` as the query and `pair` as the document. The result then counts the
    `queries` and `documents`, and `models` also has `bm25` and the `hybrid` of that and the model.

    Args:
        task: `retrieval`, for an encoder and a table that is not recognised as queries and documents.
        passages: Score each document as the best of its passages of at most this many tokens.
        prompt: What `model` expects before a query, then before a document. The baseline has only its own prompts.
    """
    if task not in (None, RETRIEVAL):
        raise ValueError(
            f'--task is "{task}", and can only be {RETRIEVAL}. Any other task is that of the model\'s head.'
        )
    check_positive(passages=passages)
    is_encoder = task_of(load_config(model)) is None
    if task or passages or prompt or (is_encoder and is_search_data(data, text, pair, encoding)):
        embedders = [Embedder(model, "evaluate", named_prompts(prompt))]
        embedders += [Embedder(baseline, "evaluate")] if baseline else []
        collection = read_collection(data, text=text, pair=pair, label=label, encoding=encoding)
        return evaluate_retrieval(embedders, collection, data_name(data), passages)

    predictors = [Predictor(name, "evaluate") for name in (model, baseline) if name]
    for predictor in predictors:
        if predictor.task is None:
            raise ValueError(
                f"{predictor.model} has no head to score. Train one with `finetune`, "
                "or pass --task retrieval to score its search on queries and documents."
            )
        if type(predictor.task) is not type(predictors[0].task):
            raise ValueError(f"The baseline is for {predictor.task.name}, and the model is not. Choose another.")

    source, tables = data_name(data), open_data(data, encoding)
    first = tables.get("train", rows_to_score(tables))  # a test split may have no label column
    columns = columns_for(predictors[0].config, first, source, text, pair, label, labelled=True)
    label = columns.label or ""
    for split in splits_to_score(tables):
        cells = read_labels(tables[split], label, split)
        if any(cell is not None for cell in cells):
            break
    else:
        raise ValueError(f'{source} has no labels in "{label}". Choose a column with --label.')
    table, skipped = tables[split], Counter[str]()

    tasks = [predictor.task for predictor in predictors if predictor.task]
    check_pair(type(tasks[0]), columns)
    for predictor in predictors:
        predictor.check_lengths(table, columns, source)
    declared = class_names(table, label)
    tasks, cells, by_order = match_labels(tasks, drop_missing_numbers(cells, [*tasks[0].labels, *declared]), declared)
    if by_order:
        logger.warning(describe_order(by_order))
    if not len(rows := labelled_rows(table, columns, cells, tasks[0], skipped, split if len(tables) > 1 else "test")):
        raise ValueError(f"No row of {source} has both a text and a label. Choose columns with --text and --label.")

    on_rows = partial(score, rows=rows, columns=labelled_columns(columns))
    figures, predictions = zip(*map(on_rows, predictors, tasks, strict=True), strict=True)
    results: dict[str, Any] = {
        "task": tasks[0].name,
        "data": source,
        "split": split if len(tables) > 1 else None,
        "columns": columns.to_dict(),
        "rows": len(rows),
        "skipped": dict(skipped),
        "by_order": by_order,
        "models": dict(zip(("model", "baseline"), figures, strict=False)),
    }
    if baseline and not isinstance(tasks[0], Regression):
        results["agreement"] = fmean(map(eq, *predictions, strict=True))
    return results
