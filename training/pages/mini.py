"""The tables of `mini`'s results, from the JSON files in model_cards/mini."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean, stdev
from typing import Any

from transposer_hf.reports.finetuning import TITLES
from transposer_hf.reports.tables import markdown_table

from .downstream import BENCHMARKS, LONG, SHALLOW
from .jobs import CARDS

Results = dict[str, Any]

EMBEDDINGS = {
    "stsb": "STS-B test, Spearman",
    "sts_years": "STS12 to STS16, mean Spearman",
    "scifact": "SciFact nDCG@10, documents cut at 256 tokens",
    "scifact_whole": "SciFact nDCG@10, teacher at 512 tokens and mini whole",
}
SHALLOW_MODELS = {
    "3-layers": "convert --layers 3",
    "3-attention-layers": "the same with attention (control)",
    "mini-first-3": "finetune --layers 3",
}


def recorded(name: str) -> Results:
    path = CARDS / "mini" / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def by_seed(name: str) -> Mapping[str, list[Results]]:
    """The jobs `TITLE.SEED` of a file, by title."""
    groups = defaultdict(list)
    for job, result in recorded(name).items():
        groups[job.rpartition(".")[0]].append(result)
    return groups


def origin(results: Iterable[Results]) -> str:
    """The script behind the results, and what it ran on."""
    runs = {(result["command"].split(" --")[0], result["hardware"], result["software"]) for result in results}
    return " and ".join(f"`{command}` ({hardware}; {software})" for command, hardware, software in sorted(runs))


def points(scores: list[float]) -> str:
    """The mean in points, and with several seeds their standard deviation."""
    return f"{100 * fmean(scores):.1f}" + (f" ± {100 * stdev(scores):.1f}" if len(scores) > 1 else "") if scores else ""


def share(ours: list[float], theirs: list[float]) -> str:
    return f"{fmean(ours) / fmean(theirs):.1%}" if ours and theirs else ""


def scores(task: str, model: str) -> list[float]:
    return [result["scores"][BENCHMARKS[task].metric] for result in by_seed("downstream")[f"{task}.{model}"]]


def task_title(task: str) -> str:
    title, metric = BENCHMARKS[task].title, BENCHMARKS[task].metric
    return f"{title}, {TITLES.get(metric, metric)}"


def embedding_score(measure: str, model: str) -> list[float]:
    found = recorded("embeddings").get(f"{measure}.{model}")
    return [found["score"]] if found else []


def embeddings() -> str:
    found = recorded("embeddings")
    rows = [["measure", "teacher", "mini", "share"]]
    for name, title in EMBEDDINGS.items():
        ours, theirs = (embedding_score(name, model) for model in ("mini", "teacher"))
        if ours and theirs:
            rows.append([title, points(theirs), points(ours), share(ours, theirs)])
    note = f"By cosine, on test splits; STS12 lacks its MSRvid part. From {origin(found.values())}."
    return f"{markdown_table(rows)}\n\n{note}"


def downstream() -> str:
    rows = [["task", "training rows", "epochs", "seeds", "TF-IDF", "teacher, mean", "teacher", "mini", "share"]]
    for task in BENCHMARKS:
        ours, theirs = scores(task, "mini"), scores(task, "teacher")
        if ours and theirs:
            first = by_seed("downstream")[f"{task}.mini"][0]
            setting = [f"{first['rows']['train']:,}", f"{first['epochs']:g}", str(min(len(ours), len(theirs)))]
            mean = scores(task, "teacher-mean")
            cells = map(points, (scores(task, "tfidf"), mean, theirs, ours))
            rows.append([task_title(task), *setting, *cells, share(ours, max(theirs, mean or theirs, key=fmean))])
    rows = [list(row) for row in zip(*(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True)]
    windows = [f"{BENCHMARKS[task].title} {points(s)}" for task in LONG if (s := scores(task, "teacher-windows"))]
    return (
        f"{markdown_table(rows)}\n\nBoth models get the same rows, head and recipe, the default of `finetune`. Its max "
        "pooling was chosen with a student, so a column gives the teacher its own, the mean, and the share is of "
        "its better score. Most training sets are "
        "partial, so these scores cannot be compared with published ones. With one "
        "seed, a point either way is noise. The teacher's texts are cut at 512 tokens. "
        + (f"Run on windows of that size instead, it scores: {', '.join(windows)}. " if windows else "")
        + f"From {origin(recorded('downstream').values())}."
    )


def long_text() -> str:
    groups = by_seed("long_text")
    lengths = list(next(iter(groups.values()))[0]["accuracy"])
    rows = [["model", "pooling", *(f"{int(length):,} tokens" for length in lengths)]]
    for title, results in groups.items():
        pooling, model = title.split(".")
        cells = (points([result["accuracy"][length] for result in results]) for length in lengths)
        rows.append([model.replace("-windows", " on windows"), pooling, *cells])
    counts = ", ".join(map(str, next(iter(groups.values()))[0]["documents"].values()))
    return (
        f"{markdown_table(rows)}\n\nAccuracy at naming the intent, one of five, of a single Banking77 query hidden in "
        f"unrelated Wikipedia text ({counts} test documents). Training is `finetune` with its defaults, on mostly "
        "short documents and none above 4,096 tokens. The teacher runs on 512-token windows, pooled over all of "
        f"them. From {origin(recorded('long_text').values())}."
    )


def shallow() -> str:
    timing = json.loads((CARDS.parent / "benchmarks" / "shallow.json").read_text())
    tasks = [task for task in SHALLOW if any(scores(task, model) for model in SHALLOW_MODELS)]
    rows = [["model", "speed", "over the control", "STS-B test", "share", *map(task_title, tasks)]]
    for model, title in {"teacher": "teacher", "mini": "mini", **SHALLOW_MODELS}.items():
        ours, theirs = (embedding_score("stsb", name) for name in (model, "teacher"))
        speeds = [f"{timing[kind][model]:.2f}x" for kind in ("speedup", "over_control")]
        rows.append([title, *speeds, points(ours), share(ours, theirs), *(points(scores(t, model)) for t in tasks)])
    return (
        f"{markdown_table(rows)}\n\nSpeed is over the teacher's on sentences sorted by length, which leaves no padding "
        "to save; the next column gives the teacher the Transposer's linear kernels. The two 3-layer students have the "
        f"same recipe and steps. Speeds are from {origin([timing])}."
    )


def defaults() -> str:
    rows = [["data", "training rows", "epochs", "TF-IDF accuracy", "mini", "TF-IDF macro F1", "mini"]]
    for result in recorded("defaults").values():
        found = (result["scores"][model][metric] for metric in ("accuracy", "macro_f1") for model in ("tfidf", "mini"))
        rows.append(
            [result["title"], f"{result['rows']['train']:,}", f"{result['epochs']:g}", *(points([x]) for x in found)]
        )
    return (
        f"{markdown_table(rows)}\n\nOne seed each, with no option given. From {origin(recorded('defaults').values())}."
    )


def sections() -> dict[str, str]:
    """A section for each comparison that has been run."""
    tables = {
        "Embeddings, without fine-tuning": (embeddings, recorded("embeddings")),
        "Fine-tuned": (downstream, recorded("downstream")),
        "One deciding sentence in a long text": (long_text, recorded("long_text")),
        "The defaults on few, uneven and many rows": (defaults, recorded("defaults")),
        "Three layers": (shallow, embedding_score("stsb", "3-layers")),
    }
    return {title: table() for title, (table, results) in tables.items() if results}
