"""Score the embeddings of `mini`, the 3-layer students and their teacher, without fine-tuning.

Usage: python -m training.evaluation.embeddings [--only PATTERN]. Writes model_cards/mini/embeddings.json.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..jobs import CARDS, TEACHER, parser, record, run_jobs
from ..recipes.mini import STUDENTS, model_of
from .measures import Scorer

LIMIT = 256  # where sentence-transformers cuts the teacher's texts
MEASURES: dict[str, tuple[Callable[[Scorer], float], int | None]] = {
    "stsb": (Scorer.similarity, LIMIT),
    "sts_years": (Scorer.similarity_by_year, LIMIT),
    "scifact": (Scorer.retrieval, LIMIT),
    "scifact_whole": (Scorer.retrieval, None),  # the teacher then reads 512 tokens, and mini all
}


def run(model: str, measure: str, root: Path | None) -> dict[str, Any]:
    score, limit = MEASURES[measure]
    return {"score": score(Scorer(model, root, limit))}


def main() -> None:
    options = parser(__doc__).parse_args()
    models = {"teacher": TEACHER} | {name: model_of(name, options.runs) for name in STUDENTS}
    jobs = {
        f"{measure}.{name}": partial(run, model, measure, options.data_root)
        for measure in MEASURES
        for name, model in models.items()
        if name in ("teacher", "mini") or measure == "stsb"
    }
    record(CARDS / "mini" / "embeddings.json", run_jobs(jobs, "embeddings", options))


if __name__ == "__main__":
    main()
