"""The cards under model_cards/, each beside the JSON that it came from, and the page that lists their results."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult

from transposer_hf.reports.conversion import PIPELINES, describe_training, write_conversion_card
from transposer_hf.reports.finetuning import comparison, describe_rows, write_finetuning_card
from transposer_hf.reports.tables import duration, markdown_table
from transposer_hf.tasks import TASKS
from transposer_hf.workflows.runs import write_json

from .jobs import CARDS
from .sources import SOURCES

Results = dict[str, Any]

STUDENTS_NOTE = """Each row is one run of `python -m training.students`, with seed 0, in float32 on two CPU cores.
Its card has the command, the hardware and the text that it learned from. Speed is the student's over the teacher's, on
held-back text: sentences in shuffled batches of 32, the same sorted by length (which leaves no padding to save), and
texts of 512 tokens. The SST-2 and NER students learned from the text of their tasks' train splits, without labels.
With one seed and about a thousand test rows (100 queries for reranking), a point either way is noise."""


def card_folder(name: str, results: Results) -> Path:
    (CARDS / name).mkdir(parents=True, exist_ok=True)
    write_json(CARDS / name / "results.json", results)
    return CARDS / name


def origin(results: Results) -> str:
    return f"`{results['command']}` ({results['hardware']}; {results['software']})"


def score_cells(score: Results) -> list[str]:
    ours, theirs = score["student"], score["teacher"]
    return [f"{score['title']} ({score['metric']})", f"{100 * theirs:.1f}", f"{100 * ours:.1f}", f"{ours / theirs:.1%}"]


def publish_student(name: str, results: Results) -> None:
    sources = [SOURCES[source] for source in dict.fromkeys(source.partition("/")[0] for source in results["data"])]
    credits = "\n".join(f"- {source.hub_id} ({source.credit})" for source in sources)
    sections = {
        "Results": markdown_table([["measure", "teacher", "student", "share"], *map(score_cells, results["scores"])]),
        "Training": f"{describe_training(results)} The weights are not distributed: {origin(results)} made them, with "
        f"seed {results['recipe']['seed']}.\n\nThe text, without labels, came from local copies of the train splits "
        f"of these, some of them partial:\n\n{credits}",
    }
    scores = [
        EvalResult(
            PIPELINES[results["head"]],
            SOURCES[score["data"]].hub_id.partition(":")[0],
            score["title"],
            score["metric"],
            round(score["student"], 4),
        )
        for score in results["scores"]
    ]
    write_conversion_card(card_folder(name, results), f"runs/students/{name}", results, sections, scores)


def publish_finetune(name: str, results: Results) -> None:
    task = TASKS[results["task"]](results["labels"])
    write_finetuning_card(card_folder(name, results), f"runs/finetunes/{name}", task, results, base_model=None)


def write_index() -> None:
    found = {path.parent.name: json.loads(path.read_text()) for path in sorted(CARDS.glob("*/results.json"))}
    students = {name: results for name, results in found.items() if "teacher" in results}
    rows = [["student", "measure", "teacher", "student", "share", "training", "shuffled", "sorted", "512 tokens"]]
    for name, results in students.items():
        seconds = sum(stage["seconds"] for stage in results["stages"].values())
        speeds = (f"{ratio:.2f}x" for ratio in results["speed"].values())
        rows.append([name, *score_cells(results["scores"][0]), duration(seconds), *speeds])
    links = "\n".join(
        f"- [{name}]({name}/README.md): {results['teacher']['name']}" for name, results in students.items()
    )
    parts = ["# Results", "## Converted checkpoints", STUDENTS_NOTE, markdown_table(rows), links]
    for name, results in found.items():
        if name not in students:
            parts += [
                f"## Fine-tuning on [{name}]({name}/README.md)",
                markdown_table(comparison(results)),
                f"{describe_rows(results)} One epoch, one seed, from {origin(results)}. Data: {SOURCES[name].credit}.",
            ]
    (CARDS / "README.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
