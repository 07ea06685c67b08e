"""Write every card under model_cards/ from the JSON beside it, and the page that lists all results.

Usage: python -m training.cards
"""

import json
import shutil

from huggingface_hub import EvalResult

from transposer_hf import CHECKPOINTS
from transposer_hf.reports.cards import code_block
from transposer_hf.reports.conversion import PIPELINES, describe_training, write_conversion_card
from transposer_hf.reports.tables import duration, markdown_table

from . import comparisons
from .comparisons import Results
from .jobs import CARDS
from .sources import SOURCES

STUDENTS_NOTE = """Each row is one run of `python -m training.students`, with seed 0, on two CPU cores.
Its card has the command, the hardware and the text that it learned from. Speed is the student's over the teacher's, on
held-back text: sentences in shuffled batches of 32, the same sorted by length (which leaves no padding to save), and
texts of 512 tokens. On AMD, [much of it comes from a faster kernel](../docs/performance.md), not the architecture.
The SST-2 and NER students learned from the
text of their tasks' train splits, without labels. With one seed and about a thousand test rows (100 queries for
reranking), a point either way is noise."""
MINI_USE = code_block(
    "import transposer_hf",
    "from sentence_transformers import SentenceTransformer",
    "",
    'model = SentenceTransformer(transposer_hf.pretrained("mini"))',
    'print(model.encode(["Your text."]))',
)
MINI_LIMITS = """It is for **English**. It imitates its teacher, faults and biases included. It learned from texts of at
most 512 tokens, and takes any length, but only the lengths in the tables above are measured. It saw the text, never the
labels, of the train splits listed above, some of which it is also fine-tuned on here."""


def score_cells(score: Results) -> list[str]:
    ours, theirs = score["student"], score["teacher"]
    return [f"{score['title']} ({score['metric']})", f"{100 * theirs:.1f}", f"{100 * ours:.1f}", f"{ours / theirs:.1%}"]


def training_section(results: Results) -> str:
    sources = [SOURCES[source] for source in dict.fromkeys(source.partition("/")[0] for source in results["data"])]
    credits = "\n".join(f"- {source.hub_id} ({source.credit})" for source in sources)
    return (
        f"{describe_training(results)} The command was `{results['command']}` ({results['hardware']}; "
        f"{results['software']}), with seed {results['recipe']['seed']}.\n\nThe text, without labels, came from local "
        f"copies of the train splits of these, some of them partial:\n\n{credits}"
    )


def write_student(name: str, results: Results) -> None:
    table = markdown_table([["measure", "teacher", "student", "share"], *map(score_cells, results.get("scores", []))])
    sections = {
        "Results": table if "scores" in results else "See [the results](../README.md#three-layers).",
        "Training": f"The weights are not distributed. {training_section(results)}",
    }
    scores = [
        EvalResult(
            PIPELINES[results["head"]],
            SOURCES[score["data"]].hub_id.partition(":")[0],
            score["title"],
            score["metric"],
            round(score["student"], 4),
        )
        for score in results.get("scores", [])
    ]
    folder = "students" if scores else "mini"
    write_conversion_card(CARDS / name, f"runs/{folder}/{name}", results, sections, scores or None)


def write_mini(results: Results) -> None:
    measured = comparisons.sections()
    measured.pop("Three layers", None)
    sections = {"Use": MINI_USE, "Training": training_section(results), **measured, "Limits": MINI_LIMITS}
    scores = [
        EvalResult("sentence-similarity", SOURCES["stsb"].hub_id, "STS-B test", "spearman", round(score, 4))
        for score in comparisons.embedding_score("stsb", "mini")
    ]
    write_conversion_card(CARDS / "mini", "mini", results, sections, scores or None, language="en")
    shutil.copyfile(CARDS / "mini" / "README.md", CHECKPOINTS["mini"] / "README.md")


def students_table(students: dict[str, Results]) -> str:
    rows = [["student", "measure", "teacher", "student", "share", "training", "shuffled", "sorted", "512 tokens", "on"]]
    for name, results in students.items():
        seconds = sum(stage["seconds"] for stage in results["stages"].values())
        speeds = (f"{ratio:.2f}x" for ratio in results["speed"].values())
        maker = results["hardware"].split()[0].removesuffix("(R)")
        rows.append([name, *score_cells(results["scores"][0]), duration(seconds), *speeds, maker])
    return markdown_table(rows)


def main() -> None:
    found = {path.parent.name: json.loads(path.read_text()) for path in sorted(CARDS.glob("*/results.json"))}
    for name, results in found.items():
        write_mini(results) if name == "mini" else write_student(name, results)
    parts = [
        "# Results",
        "`python -m training.cards` writes this page and the cards from the JSON files beside them.",
        "## [mini](mini/README.md) beside its teacher, all-MiniLM-L6-v2",
        *(f"### {title}\n\n{body}" for title, body in comparisons.sections().items()),
        "## Converted checkpoints",
        STUDENTS_NOTE,
        students_table({name: results for name, results in found.items() if "scores" in results}),
        "## Cards",
        "\n".join(f"- [{name}]({name}/README.md): {results['teacher']['name']}" for name, results in found.items()),
    ]
    (CARDS / "README.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
