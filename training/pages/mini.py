"""The tables of `mini`'s results, from the JSON files in model_cards/mini."""

from statistics import fmean

from huggingface_hub import EvalResult
from matplotlib.figure import Figure

from transposer_hf.reports.finetuning import TITLES
from transposer_hf.reports.tables import markdown_table
from transposer_hf.workflows.finetune import BATCH_SIZE

from ..evaluation.downstream import BENCHMARKS, LONG, SHALLOW
from . import records
from .records import Results, by_seed, credits, origin, points

EMBEDDINGS = {
    "stsb": "STS-B test, Spearman",
    "sts_years": "STS12 to STS16, mean Spearman",
    "scifact": "SciFact nDCG@10, documents cut at 256 tokens",
    "scifact_whole": "SciFact nDCG@10, teacher at 512 tokens and mini whole",
}
PLOTTED = {"stsb": "STS-B, not fine-tuned", "sts_years": "STS12 to STS16", "scifact": "SciFact"}
KINDS = {"conll2003": "token-classification", "squad": "question-answering"}
SHALLOW_MODELS = {
    "3-layers": "convert --layers 3",
    "3-attention-layers": "the same with attention",
    "mini-first-3": "finetune --layers 3",
}


def recorded(name: str) -> Results:
    return records.recorded(f"model_cards/mini/{name}")


def share(ours: list[float], theirs: list[float]) -> str:
    return f"{fmean(ours) / fmean(theirs):.1%}" if ours and theirs else ""


def scores(task: str, model: str) -> list[float]:
    """Of the seeds that both `mini` and its teacher have run."""
    groups = by_seed(recorded("downstream"))
    seeds = groups[f"{task}.mini"].keys() & groups[f"{task}.teacher"].keys()
    return [run["scores"][BENCHMARKS[task].metric] for seed, run in groups[f"{task}.{model}"].items() if seed in seeds]


def teachers_best(task: str) -> list[float]:
    return max(filter(None, (scores(task, name) for name in ("teacher", "teacher-mean"))), key=fmean)


def learned(task: str) -> bool:
    """Whether `mini` or its teacher beats always giving one label. If not, a share would mean nothing."""
    return max(map(fmean, (scores(task, "mini"), teachers_best(task)))) > max(scores(task, "commonest"), default=0)


def task_title(task: str) -> str:
    title, metric = BENCHMARKS[task].title, BENCHMARKS[task].metric
    return f"{title}, {TITLES.get(metric, metric)}"


def card_score(task: str, title: str, found: list[float]) -> EvalResult:
    """The mean of a benchmark's scores, for a card's `model-index`."""
    kind = KINDS.get(task, "text-classification")
    return records.eval_result(kind, task, title, BENCHMARKS[task].metric, round(fmean(found), 4))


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
    models = {"commonest": "one label", "tfidf": "TF-IDF", "teacher-mean": "teacher, mean-pooled"}
    models |= {"teacher": "teacher", "mini": "mini"}
    rows = [["task", "training rows", "epochs", "seeds", *models.values(), "share"]]
    small = [f"{task.batch_size} for {task.title}" for task in BENCHMARKS.values() if task.batch_size != BATCH_SIZE]
    for task in BENCHMARKS:
        ours, first = scores(task, "mini"), recorded("downstream")[f"{task}.mini.0"]
        setting = [
            f"{first['rows']['train']:,}{'*' * bool(BENCHMARKS[task].rows)}",
            f"{first['epochs']:g}",
            str(len(ours)),
        ]
        cells = (points(scores(task, model)) for model in models)
        rows.append([task_title(task), *setting, *cells, share(ours, teachers_best(task)) if learned(task) else ""])
    return (
        f"{markdown_table(rows)}\n\nBoth models get the same rows, head and recipe: that of `finetune`, with the "
        f"epochs shown and {BATCH_SIZE} rows a step ({', '.join(small)}). "
        "It pools single texts by the maximum, which was chosen with a Transposer, so the teacher "
        "also runs with its own pooling, the mean, where that column is filled, and the share is of its better score. "
        "A star marks a partial training set, whose score cannot be compared with "
        "published ones. Where the test labels are hidden, the validation split is scored. With one seed, a point "
        'either way is noise. "One label" always gives the test split\'s commonest: where neither model beats it, '
        "neither has learned the task, and no share is given. "
        "GLUE's QQP and QNLI are missing, for lack of their training rows. "
        f"From {origin(recorded('downstream').values())}."
    )


def documents() -> str:
    models = {"tfidf": "TF-IDF", "teacher": "teacher, cut at 512", "teacher-windows": "teacher on windows"}
    rows = [["task", "test texts over 512 tokens", *models.values(), "mini, whole"]]
    for task in LONG:
        cut = recorded("downstream")[f"{task}.teacher.0"]
        cells = (points(scores(task, model)) for model in (*models, "mini"))
        rows.append([task_title(task), f"{cut['cut']['test'] / cut['rows']['test']:.0%}", *cells])
    return (
        f"{markdown_table(rows)}\n\nThe runs above, and the teacher on 512-token windows, pooled over all of them. "
        "Hyperpartisan's runs are short, and longer ones may favour the teacher. Those on article bias are too short "
        "to rank the neural models. Its labels follow the outlet, which a text may name, and its splits share outlets."
        f"\n\nThe data:\n\n{credits(LONG)}"
    )


def plot() -> Figure:
    """Each score as a share of the teacher's."""
    pairs = {name: [embedding_score(name, model) for model in ("mini", "teacher")] for name in PLOTTED}
    pairs = {PLOTTED[name]: pair for name, pair in pairs.items()}
    pairs |= {BENCHMARKS[x].title: [scores(x, "mini"), teachers_best(x)] for x in filter(learned, BENCHMARKS)}
    figure = Figure((7, 5), layout="constrained")
    axis = figure.subplots()
    axis.axvline(100, color="grey")
    axis.plot([100 * fmean(ours) / fmean(theirs) for ours, theirs in pairs.values()], list(pairs), "o")
    axis.set(xlabel="mini's score, in percent of its teacher's")
    axis.invert_yaxis()
    axis.grid(alpha=0.3)
    return figure


def long_text() -> str:
    groups = {title: list(runs.values()) for title, runs in sorted(by_seed(recorded("long_text")).items())}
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
    timing = records.recorded("benchmarks/shallow")
    tasks = [task for task in SHALLOW if any(scores(task, model) for model in SHALLOW_MODELS)]
    rows = [["model", "speed", "over BERT with our kernels", "STS-B test", "share", *map(task_title, tasks)]]
    for model, title in {"teacher": "teacher", "mini": "mini", **SHALLOW_MODELS}.items():
        ours, theirs = (embedding_score("stsb", name) for name in (model, "teacher"))
        speeds = [f"{timing[kind][model]:.2f}x" for kind in ("speedup", "over_control")]
        rows.append([title, *speeds, points(ours), share(ours, theirs), *(points(scores(t, model)) for t in tasks)])
    return (
        f"{markdown_table(rows)}\n\nSpeed is over the teacher's on sentences sorted by length, which leaves no padding "
        "to save; the next column gives the teacher the Transposer's linear kernels. The two 3-layer students have the "
        f"same recipe and steps, but for the long joins, which attention's position table cannot hold. "
        f"Speeds are from {origin([timing])}."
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
    return {
        "Embeddings, without fine-tuning": embeddings(),
        "Fine-tuned": downstream(),
        "Long documents": documents(),
        "One deciding sentence in a long text": long_text(),
        "The defaults of finetune": defaults(),
    }
