"""Write every card under model_cards/ from the JSON beside it, the page that lists all results, and the README's table.

Usage: python -m training.pages
"""

import json
import shutil

from transposer_hf.reports.cards import code_block
from transposer_hf.reports.conversion import write_conversion_card
from transposer_hf.reports.figures import png
from transposer_hf.storage.packaged import CHECKPOINTS

from ..evaluation.downstream import BENCHMARKS
from ..jobs import CARDS, ROOT, fill
from . import ablations, mini, nano, pretrained, students
from .records import Results, eval_result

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


def write_mini(results: Results) -> None:
    shares = {"Results": "![Each score as a share of the teacher's](shares.png)"}
    sections = {"Use": MINI_USE, "Training": students.training_section(results), **shares, **mini.sections()}
    sections["Limits"] = MINI_LIMITS
    (score,) = mini.embedding_score("stsb", "mini")
    scores = [eval_result("sentence-similarity", "stsb", "STS-B test", "spearman", round(score, 4))]
    for name, task in BENCHMARKS.items():
        scores.append(mini.card_score(name, f"{task.title}, fine-tuned", mini.scores(name, "mini")))
    (CARDS / "mini" / "shares.png").write_bytes(png(mini.plot()))
    write_conversion_card(CARDS / "mini", "mini", results, sections, scores, language="en")
    for name in ("README.md", "shares.png"):
        shutil.copyfile(CARDS / "mini" / name, CHECKPOINTS["mini"] / name)


def main() -> None:
    found = {path.parent.name: json.loads(path.read_text()) for path in sorted(CARDS.glob("*/results.json"))}
    found = {name: results for name, results in found.items() if "teacher" in results}
    for name, results in found.items():
        write_mini(results) if name == "mini" else students.write_card(name, results)
    nano.write_nano()
    fill(ROOT / "README.md", {"headline": nano.headline()})
    parts = [
        "# Results",
        "`python -m training.pages` writes this page and the cards from the JSON files beside them.",
        "[`nano`'s card](nano/README.md) has its scores, beside those of `mini` and three BERTs.",
        "## [mini](mini/README.md) beside its teacher, all-MiniLM-L6-v2",
        *(f"### {title}\n\n{body}" for title, body in (mini.sections() | {"Three layers": mini.shallow()}).items()),
        "## Converted checkpoints",
        students.section({name: results for name, results in found.items() if "scores" in results}),
        "Each has a card: " + ", ".join(f"[{name}]({name}/README.md)" for name in found if name != "mini") + ".",
        *(f"## {title}\n\n{body}" for title, body in pretrained.write_cards().items()),
        f"## Ablations\n\n{ablations.section()}",
    ]
    (CARDS / "README.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
