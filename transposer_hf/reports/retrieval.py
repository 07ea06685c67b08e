"""The results of `finetune` and `evaluate` for retrieval, as printed lines and as a model card."""

from pathlib import Path

from ..terminal import one_line
from .cards import code_block, write_card
from .finetuning import TITLES, Results, card_metadata, describe_origin, recipe_table
from .tables import Rows, duration, markdown_table, text_table


def comparison(results: Results) -> Rows:
    """A row for each way to search. A trained model has two: before and after."""
    metrics, trained = list(results["models"]["model"]["scores"]), "recipe" in results
    rows = [["model", *(TITLES[name] for name in metrics), "texts/s", "texts cut", *["training"] * trained]]
    for role, model in results["models"].items():
        name = model["name"] + " (baseline)" * (role == "baseline")
        stages = [(name, model["scores"], "")]
        if "before" in model:
            after = (f"{name}, after", model["scores"], duration(model["train_seconds"]))
            stages = [(f"{name}, before", model["before"]["scores"], ""), after]
        for title, scores, training in stages:
            speed = [f"{model['texts_per_second']:,.0f}", f"{model['cut']:,}", *[training] * trained]
            rows.append([title, *(f"{scores[metric]:.3f}" for metric in metrics), *speed])
    return rows


def describe_columns(columns: Results | None) -> str:
    if columns is None:
        return "The data is in BEIR's form."
    query, negatives = (", ".join(f'"{name}"' for name in columns[role]) for role in ("text", "negatives"))
    relevance = f' The relevance is "{columns["label"]}".' if columns["label"] else ""
    hard = f" Hard negatives are in {negatives}." if negatives else ""
    return f'The query is {query}, and the document "{columns["pair"]}".{relevance}{hard}'


def describe_skipped(results: Results) -> str:
    skipped = ", ".join(f"{reason} ({count:,})" for reason, count in results["skipped"].items())
    return f" Left out: {skipped}." if skipped else ""


def describe_plan(results: Results) -> str:
    """What was found in the data, so that a wrong guess shows before the training."""
    return (
        f"{describe_columns(results['columns'])} The task is retrieval among {results['documents']:,} documents. "
        f"Training pairs: {results['rows']['train']:,}. Epochs: {results['recipe']['epochs']:g}."
    )


def describe_training(results: Results) -> str:
    queries, unchanged = results["queries"], results["models"]["model"]["best_epoch"] == 0
    return (
        f"Scores are for {queries['test']:,} test queries among {results['documents']:,} documents. "
        f"{queries['train']:,} other queries trained each model, and {queries['validation']:,} chose its best epoch."
        + describe_skipped(results)
        + " Every epoch scored worse than the start on the validation queries, so the weights are unchanged."
        * unchanged
    )


def describe_scoring(results: Results) -> str:
    split, tokens = f" {results['split']}" if results["split"] else "", results["passages"]
    return (
        f"Scores are for {results['queries']:,}{split} queries of {results['data']}, "
        f"among {results['documents']:,} documents."
        + (f" A model scores each as its best passage of up to {tokens:,} tokens." if tokens else "")
        + describe_skipped(results)
    )


def summary(results: Results) -> str:
    """What either command prints."""
    trained = "recipe" in results
    lines = (
        [describe_training(results)] if trained else [describe_columns(results["columns"]), describe_scoring(results)]
    )
    return "\n".join([text_table(comparison(results)), "", *map(one_line, lines)])


def write_retrieval_card(folder: Path, name: str, results: Results, base_model: str | None) -> None:
    """`name` is what `SentenceTransformer` will be given, and `base_model` the starting point's Hub id, if any."""
    trust = ", trust_remote_code=True" if results["models"]["model"]["type"] == "transposer" else ""
    sections = {
        "Use": code_block(
            "from sentence_transformers import SentenceTransformer",
            "",
            f"model = SentenceTransformer({name!r}{trust})",
            'documents = model.encode_document(["One document.", "Another."])',
            'print(model.similarity(model.encode_query("Your query"), documents))',
        ),
        "Results": f"{markdown_table(comparison(results))}\n\n{describe_training(results)}",
        "Training": recipe_table(results, "documents"),
        "Limits": (
            "The scores come from one run, on queries like the training queries. "
            "On other kinds of text, the model may search worse than the one that it started from."
        ),
    }
    metadata = card_metadata(name, "sentence-transformers", "sentence-similarity", results, base_model)
    write_card(folder, name, metadata, describe_origin(results), sections)
