"""The results of `evaluate`, as printed lines."""

from collections.abc import Mapping

from ..terminal import one_line
from .finetuning import TITLES, Results, describe_columns, describe_rare, describe_skipped
from .tables import text_table


def describe_order(by_order: Mapping[str, str]) -> str:
    read = ", ".join(f"{given} as {name}" for given, name in by_order.items())
    return one_line(f"Labels and classes with different names were matched by their order: {read}.")


def summary(results: Results) -> str:
    metrics = [
        name
        for name in results["models"]["model"]["scores"]
        if all(name in model["scores"] for model in results["models"].values())
    ]
    rows = [["model", *(TITLES.get(name, name) for name in metrics), "texts/s", "texts cut"]]
    for role, model in results["models"].items():
        name, scores = model["name"] + " (baseline)" * (role == "baseline"), model["scores"]
        rows.append(
            [name, *(f"{scores[m]:.3f}" for m in metrics), f"{model['texts_per_second']:,.0f}", f"{model['cut']:,}"]
        )
    split = f" {results['split']}" if results["split"] else ""
    lines = [
        describe_columns(results["columns"]),
        f"Scores are on {results['rows']:,}{split} rows of {results['data']}."
        + describe_skipped(results)
        + describe_rare(results),
    ]
    if results["by_order"]:
        lines.append(describe_order(results["by_order"]))
    if "agreement" in results:
        lines.append(f"The two predict the same for {results['agreement']:.1%} of them.")
    return "\n".join([text_table(rows), "", *map(one_line, lines)])
