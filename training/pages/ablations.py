"""What each part of the block is worth."""

from transposer_hf.reports.tables import markdown_table

from ..evaluation.ablations import FIT_STEPS, GAPS, PAIRS, RECALL_STEPS, VALUES, VARIANTS
from .records import by_seed, origin, recorded


def section() -> str:
    jobs = recorded("model_cards/ablations/results")
    groups, rows = by_seed(jobs), [["block", "fitting error", "over the whole", *(f"recall over {n:,}" for n in GAPS)]]
    for variant in VARIANTS:
        error, runs = jobs[f"fit.{variant}.0"]["error"], groups[f"recall.{variant}"].values()
        recalls = (", ".join(f"{100 * run['accuracy'][str(gap)]:.0f}" for run in runs) for gap in GAPS)
        rows.append(
            [variant.replace("-", " "), f"{error:.4f}", f"{error / jobs['fit.whole.0']['error']:.2f}x", *recalls]
        )
    return (
        f"{markdown_table(rows)}\n\nThe fitting error is the squared error of a layer's output as a share of the "
        f"teacher's, on held-back text, after {FIT_STEPS} steps of `convert`'s first stage with seed 0. For recall, "
        f"a model of two layers trains for {RECALL_STEPS} steps to name the values of {PAIRS} keys that came "
        f"{GAPS[0]} tokens before, and is tested there and over {GAPS[1]:,}. "
        "Each seed's accuracy is shown, since a run either finds the way or does not. "
        f"Chance is {100 / VALUES:.0f}, and a guess among the text's own values gets about 25. "
        f"From {origin(jobs.values())}."
    )
