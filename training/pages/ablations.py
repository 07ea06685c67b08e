"""What each part of the block is worth."""

from transposer_hf.reports.tables import markdown_table

from ..ablations import FIT_STEPS, GAPS, PAIRS, RECALL_STEPS, VALUES, VARIANTS
from .records import by_seed, origin, points, recorded


def section() -> str:
    jobs = recorded("model_cards/ablations/results")
    groups, rows = by_seed(jobs), [["block", "fitting error", "over the whole", *(f"recall over {n:,}" for n in GAPS)]]
    for variant in VARIANTS:
        error, runs = jobs[f"fit.{variant}.0"]["error"], groups[f"recall.{variant}"].values()
        recalls = (points([run["accuracy"][str(gap)] for run in runs]) for gap in GAPS)
        rows.append(
            [variant.replace("-", " "), f"{error:.4f}", f"{error / jobs['fit.whole.0']['error']:.2f}x", *recalls]
        )
    return (
        f"{markdown_table(rows)}\n\nThe fitting error is the squared error of a layer's output as a share of the "
        f"teacher's, on held-back text, after {FIT_STEPS} steps of `convert`'s first stage with seed 0. For recall, "
        f"a model of two layers trains for {RECALL_STEPS} steps to name the values of {PAIRS} keys that came "
        f"{GAPS[0]} tokens before, and is tested there and over {GAPS[1]:,}. "
        f"Chance is {100 / VALUES:.1f}, and a guess "
        f"among the text's own values gets about 25. From {origin(jobs.values())}."
    )
