"""Pretrain a small decoder on Wikipedia beside GPT-2's architecture, on the same tokens.

Usage: python -m training.recipes.language [--only PATTERN] [--workers N]. Writes model_cards/language/results.json.
"""

from ..jobs import CARDS, parser, record, run_jobs
from .studies import Study

LANGUAGE = Study("language", "causal", {"transposition": {}}, tokens=6_000_000, search_tokens=1_200_000)


def main() -> None:
    options = parser(__doc__).parse_args()
    record(CARDS / LANGUAGE.name / "results.json", run_jobs(LANGUAGE.run(options), LANGUAGE.name, options))


if __name__ == "__main__":
    main()
