"""The results of `finetune`, as a printed comparison and as a model card."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from ..storage.packaged import CHECKPOINTS
from ..tasks import Classification, QuestionAnswering, Task, TokenClassification
from ..tasks.cells import list_names
from .cards import code_block, write_card
from .tables import Rows, duration, escape, markdown_table, parameters, text_table

Results = Mapping[str, Any]

TITLES = {
    "f1": "F1",
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "exact_match": "exact match",
    "rmse": "RMSE",
    "pearson": "Pearson",
    "spearman": "Spearman",
    "ndcg_at_10": "nDCG@10",
    "recall_at_10": "recall@10",
    "recall_at_100": "recall@100",
}
MAX_CARD_CLASSES, MAX_MATRIX_CLASSES, MAX_PRINTED_CLASSES = 100, 20, 8


def comparison(results: Results) -> Rows:
    metrics = list(results["models"]["model"]["scores"])
    rows = [["model", *(TITLES.get(name, name) for name in metrics), "parameters", "training", "texts/s", "texts cut"]]
    for role, model in results["models"].items():
        rows.append(
            [
                model["name"] + (" (baseline)" if role == "baseline" else ""),
                *(f"{model['scores'][name]:.3f}" for name in metrics),
                parameters(model["parameters"]),
                duration(model["train_seconds"]),
                f"{model['texts_per_second']:,.0f}",
                f"{sum(model['cut'].values()):,}",
            ]
        )
    return rows


def describe_columns(columns: Results) -> str:
    pair = f', the pair "{columns["pair"]}"' if columns["pair"] else ""
    text = " with ".join(f'"{name}"' for name in columns["text"])
    labels = [columns["label"]] if isinstance(columns["label"], str) else columns["label"]
    label = list_names([f'"{name}"' for name in labels], MAX_PRINTED_CLASSES)
    return f"The text is {text}{pair}, and the label {label}."


def describe_plan(results: Results) -> str:
    """What was found in the data, so that a wrong guess shows before the training."""
    labels, classes = results["labels"], ""
    if results["task"] not in ("regression", "question-answering"):
        classes = f" into {len(labels):,} classes ({list_names(labels, MAX_PRINTED_CLASSES)})"
    return (
        f"{describe_columns(results['columns'])} The task is {results['task']}{classes}. "
        f"Training rows: {results['rows']['train']:,}. Epochs: {results['recipe']['epochs']:g}."
    )


def describe_skipped(results: Results) -> str:
    skipped = ", ".join(f"{count:,} {reason}" for reason, count in results["skipped"].items())
    return f" Rows left out: {skipped}." if skipped else ""


def describe_rare(results: Results) -> str:
    rare = results["models"]["model"].get("rare_labels")
    return f" Classes left out of macro F1, for having too few rows: {len(rare):,}." if rare else ""


def describe_rows(results: Results) -> str:
    rows = results["rows"]
    return (
        f"Scores are on {rows['test']:,} test rows. {rows['train']:,} other rows trained each model, "
        f"and {rows['validation']:,} chose its best epoch."
        + describe_skipped(results)
        + describe_rare(results)
        + ("" if results["recipe"]["pretrained"] else " Training started from random weights, with no pretraining.")
    )


def summary(results: Results) -> str:
    """What the command prints."""
    return f"{text_table(comparison(results))}\n\n{describe_rows(results)}"


def confusion(counts: list[dict[str, Any]], names: list[str]) -> str:
    if len(names) > MAX_MATRIX_CLASSES:
        errors = [
            [row["true"], row["predicted"], f"{row['rows']:,}"] for row in counts if row["true"] != row["predicted"]
        ]
        return "The commonest errors:\n\n" + markdown_table(
            [["true", "predicted", "rows"], *errors[:MAX_MATRIX_CLASSES]]
        )
    cells = {(row["true"], row["predicted"]): row["rows"] for row in counts}
    rows = ([true, *(f"{cells.get((true, predicted), 0):,}" for predicted in names)] for true in names)
    return "A row for each true class, and a column for each predicted one:\n\n" + markdown_table([["", *names], *rows])


def breakdown(model: Results) -> dict[str, str]:
    """The card's sections on the test rows by class and by confidence."""
    sections, classes = {}, model["by_class"]
    if classes:
        rows = [
            [name, *(f"{row[metric]:.3f}" for metric in ("precision", "recall", "f1")), f"{row['count']:,}"]
            for name, row in classes.items()
        ]
        header = ["class", "precision", "recall", "F1", "in the test rows"]
        sections["By class"] = markdown_table([header, *rows[:MAX_CARD_CLASSES]])
    if "confusion" in model:
        sections["Confusion"] = confusion(model["confusion"], list(classes))
    if kept := model["by_confidence"]:
        metrics = list(model["scores"])
        rows = [
            [f"{row['least_score']:.2f}", f"{row['share']:.1%}", *(f"{row['scores'].get(m, 0):.3f}" for m in metrics)]
            for row in kept
        ]
        header = ["least score", "share of rows kept", *(TITLES.get(name, name) for name in metrics)]
        sections["By confidence"] = (
            "The probabilities are calibrated on the validation rows. Setting aside less certain rows leaves:\n\n"
            + markdown_table([header, *rows])
        )
    return sections


def usage(name: str, task: Task, results: Results) -> str:
    trust = ", trust_remote_code=True" if results["models"]["model"]["type"] == "transposer" else ""
    if isinstance(task, QuestionAnswering):  # transformers has no pipeline for it
        return code_block(
            "from transformers import AutoModelForQuestionAnswering, AutoTokenizer",
            "",
            f"tokenizer = AutoTokenizer.from_pretrained({name!r}{trust})",
            f"model = AutoModelForQuestionAnswering.from_pretrained({name!r}{trust})",
            'inputs = tokenizer("Who wrote it?", "Ada wrote it in 1843.", return_tensors="pt")',
            "output = model(**inputs)",
            "first, last = output.start_logits.argmax(), output.end_logits.argmax()",
            "print(tokenizer.decode(inputs.input_ids[0, first : last + 1]))",
        )
    text = '{"text": "One text.", "text_pair": "Another."}' if results["columns"]["pair"] else '"Your text."'
    options = {
        **dict.fromkeys(("token-classification", "entity-spans"), ', aggregation_strategy="first"'),
        "multi-label": ", top_k=None",
        "regression": ', function_to_apply="none"',
    }
    return code_block(
        "from transformers import pipeline",
        "",
        f'classify = pipeline("{task.pipeline_tag}", model={name!r}{trust})',
        f"print(classify({text}{options.get(task.name, '')}))",
    )


def card_metadata(name: str, library: str, tag: str, results: Results, base_model: str | None) -> ModelCardData:
    model, data = results["models"]["model"], results["data"]
    dataset = re.sub(r"[^\w./-]+", "-", data.split(":")[0], flags=re.ASCII)
    return ModelCardData(
        model_name=name,
        library_name=library,
        pipeline_tag=tag,
        base_model=base_model,
        tags=[model["type"], results["task"]],
        metrics=list(model["scores"]),
        eval_results=[EvalResult(tag, dataset, data, *score) for score in model["scores"].items()],
    )


def recipe_table(results: Results, unit: str) -> str:
    """`unit` is what the batch size counts."""
    recipe, head_rate = results["recipe"], results["recipe"].get("head_learning_rate")
    settings = [
        ["setting", "value"],
        ["epochs", f"{recipe['epochs']:g}"],
        ["best epoch", f"{results['models']['model']['best_epoch']:g}"],
        [f"{unit} a step", str(recipe["batch_size"])],
        ["learning rate", f"{recipe['learning_rate']:g}"],
        *([["learning rate of the head", f"{head_rate:g}"]] if head_rate else []),
        ["seed", str(recipe["seed"])],
        ["device", results["device"]],
    ]
    return markdown_table(settings)


def describe_origin(results: Results) -> str:
    """A card's first sentence."""
    model = results["models"]["model"]
    base = f"the English encoder {model['name']}" if model["name"] in CHECKPOINTS else escape(model["name"])
    start = f"fine-tuned from {base}" if results["recipe"]["pretrained"] else "trained from random weights"
    kind = "Transposer" if model["type"] == "transposer" else escape(model["type"])
    return f"A {kind} model for {results['task']}, {start} on {escape(results['data'])}."


def write_finetuning_card(folder: Path, name: str, task: Task, results: Results, base_model: str | None) -> None:
    """`name` is what `from_pretrained` will be given, and `base_model` the starting point's Hub id, if any."""
    sections = {
        "Use": usage(name, task, results),
        "Results": f"{markdown_table(comparison(results))}\n\n{describe_rows(results)}",
        "Training": recipe_table(results, "rows"),
    }
    sections |= breakdown(results["models"]["model"])
    if isinstance(task, Classification | TokenClassification):
        more = len(task.labels) - MAX_CARD_CLASSES
        listed = ", ".join(map(escape, task.labels[:MAX_CARD_CLASSES])) + (f" and {more:,} more" if more > 0 else "")
        sections["Labels"] = f"The model chooses among: {listed}."
    sections["Limits"] = (
        "The scores come from one run, on rows like the training rows. Expect less on other kinds of text, "
        "and expect the model to repeat any bias in its labels."
    )
    metadata = card_metadata(name, "transformers", task.pipeline_tag, results, base_model)
    write_card(folder, name, metadata, describe_origin(results), sections)
