"""Write every card under model_cards/ from the JSON beside it, the page that lists all results, and the README's table.

Usage: python -m training.pages
"""

import json
import shutil

from transposer_hf.reports.cards import code_block
from transposer_hf.reports.conversion import PIPELINES, describe_training, write_conversion_card
from transposer_hf.reports.figures import png
from transposer_hf.reports.tables import duration, markdown_table
from transposer_hf.storage.packaged import CHECKPOINTS

from ..evaluation.downstream import BENCHMARKS
from ..jobs import CARDS, ROOT, fill
from . import ablations, mini, nano, pretrained
from .records import Results, credits, eval_result, origin

STUDENTS_NOTE = """Each row is one run of `convert` with seed 0. Its card has the
command, the hardware and the text that it learned from, which for SST-2 and NER includes that of the task's train
split, without labels. Speed is the student's over the teacher's, on held-back text: sentences in shuffled batches of
32, the same sorted by length (which leaves no padding to save), and texts of 512 tokens. On this processor,
[much of it comes from a faster kernel](../docs/performance.md), not the architecture. With one seed and about a
thousand test rows (100 queries for reranking), a point either way is noise."""
MINI_USE = code_block(
    "import transposer_hf",
    "from sentence_transformers import SentenceTransformer",
    "",
    'model = SentenceTransformer(transposer_hf.pretrained("mini"))',
    'print(model.encode(["Your text."]))',
)
MINI_LIMITS = """It is for **English**. It imitates its teacher, faults and biases included. It learned from texts of at
most 512 tokens and from longer joins of unrelated ones. It takes any length, but only the lengths in the tables
above are measured. It saw the text, never the labels, of the train splits listed above, some of which it is
also fine-tuned on here."""


def score_cells(score: Results) -> list[str]:
    ours, theirs = score["student"], score["teacher"]
    return [f"{score['title']} ({score['metric']})", f"{100 * theirs:.1f}", f"{100 * ours:.1f}", f"{ours / theirs:.1%}"]


def training_section(results: Results) -> str:
    sources = credits(source.partition("/")[0] for source in results["data"])
    second = results["recipe"].get("pair_teacher")
    return (
        f"{describe_training(results)} The command was `{results['command']}` ({results['hardware']}; "
        f"{results['software']}), with seed {results['recipe']['seed']}."
        + (
            f" On pairs of texts it also learned the states of {second}, which was trained on MS MARCO."
            if second
            else ""
        )
        + "\n\nThe text, without labels, came from local copies of the train splits of these, some of them partial:"
        + f"\n\n{sources}"
    )


def write_student(name: str, results: Results) -> None:
    table = markdown_table([["measure", "teacher", "student", "share"], *map(score_cells, results.get("scores", []))])
    sections = {
        "Results": table if "scores" in results else "See [the results](../README.md#three-layers).",
        "Training": f"The weights are not distributed. {training_section(results)}",
    }
    scores = [
        eval_result(
            PIPELINES[results["head"]],
            score["data"],
            score["title"],
            score["metric"],
            round(score["student"], 4),
        )
        for score in results.get("scores", [])
    ]
    folder = "students" if scores else "mini"
    write_conversion_card(CARDS / name, f"runs/{folder}/{name}", results, sections, scores or None)


def write_mini(results: Results) -> None:
    shares = {"Results": "![Each score as a share of the teacher's](shares.png)"}
    sections = {"Use": MINI_USE, "Training": training_section(results), **shares, **mini.sections()}
    sections["Limits"] = MINI_LIMITS
    (score,) = mini.embedding_score("stsb", "mini")
    scores = [eval_result("sentence-similarity", "stsb", "STS-B test", "spearman", round(score, 4))]
    for name, task in BENCHMARKS.items():
        scores.append(mini.card_score(name, f"{task.title}, fine-tuned", mini.scores(name, "mini")))
    (CARDS / "mini" / "shares.png").write_bytes(png(mini.plot()))
    write_conversion_card(CARDS / "mini", "mini", results, sections, scores, language="en")
    for name in ("README.md", "shares.png"):
        shutil.copyfile(CARDS / "mini" / name, CHECKPOINTS["mini"] / name)


def students_table(students: dict[str, Results]) -> str:
    rows = [["student", "measure", "teacher", "student", "share", "training", "shuffled", "sorted", "512 tokens"]]
    for name, results in students.items():
        seconds = sum(stage["seconds"] for stage in results["stages"].values())
        speeds = (f"{ratio:.2f}x" for ratio in results["speed"].values())
        rows.append([name, *score_cells(results["scores"][0]), duration(seconds), *speeds])
    return f"{markdown_table(rows)}\n\nFrom {origin(students.values())}."


def main() -> None:
    found = {path.parent.name: json.loads(path.read_text()) for path in sorted(CARDS.glob("*/results.json"))}
    found = {name: results for name, results in found.items() if "teacher" in results}
    for name, results in found.items():
        write_mini(results) if name == "mini" else write_student(name, results)
    nano.write_nano()
    fill(ROOT / "README.md", {"headline": nano.headline()})
    parts = [
        "# Results",
        "`python -m training.pages` writes this page and the cards from the JSON files beside them.",
        "[`nano`'s card](nano/README.md) has its scores, beside those of `mini` and three BERTs.",
        "## [mini](mini/README.md) beside its teacher, all-MiniLM-L6-v2",
        *(f"### {title}\n\n{body}" for title, body in (mini.sections() | {"Three layers": mini.shallow()}).items()),
        "## Converted checkpoints",
        STUDENTS_NOTE,
        students_table({name: results for name, results in found.items() if "scores" in results}),
        "Each has a card: " + ", ".join(f"[{name}]({name}/README.md)" for name in found if name != "mini") + ".",
        *(f"## {title}\n\n{body}" for title, body in pretrained.write_cards().items()),
        f"## Ablations\n\n{ablations.section()}",
    ]
    (CARDS / "README.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
