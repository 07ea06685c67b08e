"""Score the embeddings of `mini`, the 3-layer students and their teacher, without fine-tuning.

Usage: python -m training.embeddings [--only PATTERN]. Writes model_cards/mini/embeddings.json.
"""

from functools import partial
from pathlib import Path
from typing import Any

from .jobs import CARDS, TEACHER, parser, record, run_jobs
from .measures import Scorer
from .mini import STUDENTS, model_of

LIMIT = 256  # where sentence-transformers cuts the teacher's texts


def run(name: str, model: str, root: Path | None) -> dict[str, Any]:
    scorer = Scorer(model, root, LIMIT)
    scores = {"stsb": scorer.similarity(), "sts_years": scorer.similarity_by_year(), "scifact": scorer.retrieval()}
    if "attention" not in name:  # the teacher then reads 512 tokens, and a Transposer all
        scores["scifact_whole"] = Scorer(model, root).retrieval()
    return {"scores": scores}


def main() -> None:
    options = parser(__doc__).parse_args()
    models = {"teacher": TEACHER} | {name: model_of(name, options.runs) for name in STUDENTS}
    jobs = {name: partial(run, name, model, options.data_root) for name, model in models.items()}
    record(CARDS / "mini" / "embeddings.json", run_jobs(jobs, "embeddings", options))


if __name__ == "__main__":
    main()
