"""`nano`'s card, from the JSON files in model_cards/nano and from benchmarks/fastest.json."""

import shutil
from collections.abc import Sequence
from statistics import fmean

from huggingface_hub import ModelCardData
from matplotlib.figure import Figure

from transposer_hf.reports.cards import code_block, write_card
from transposer_hf.reports.figures import png
from transposer_hf.reports.tables import duration, markdown_table
from transposer_hf.storage.files import CARD
from transposer_hf.storage.packaged import CHECKPOINTS

from ..evaluation.downstream import BENCHMARKS
from ..evaluation.nano import FINE_TUNED, MEASURES, MODELS, PASSAGE_TOKENS, QMSUM_MEETINGS, SEARCHES
from ..jobs import CARDS, TEACHER
from ..recipes.nano.targets import LONGEST, SHARD_TOKENS
from ..recipes.nano.text import SOURCES
from . import mini, records
from .records import Results, credits, eval_result, origin, points

TITLES = {
    **{"stsb": "STS-B", "sts_years": "STS12-16", "scifact": "SciFact", "nfcorpus": "NFCorpus"},
    **{"cranfield": "Cranfield", "qmsum": "QMSum", "banking77": "Banking77"},
}
NAMES = {name: model.rpartition("/")[2] for name, model in MODELS.items()} | {"nano-int8": "nano, int8"}
VALIDATED = ("stsb", "banking77", "scifact", "nfcorpus")
PLOTTED_WORK = "film review sentences, sorted"
HEADLINE_SPEEDS = [
    *(("int8", work) for work in (PLOTTED_WORK, "one short text", "16 x 128 tokens")),
    *(("PyTorch", work) for work in (PLOTTED_WORK, "film review sentences, shuffled", "8,192 tokens")),
]
USE = code_block(
    "import transposer_hf",
    "from sentence_transformers import SentenceTransformer",
    "",
    'model = SentenceTransformer(transposer_hf.pretrained("nano"))',
    'print(model.encode(["Your text."]))',
)
LIMITS = f"""It is for **English**. It imitates its teacher, faults and biases included, and less closely than `mini`
does. It learned from texts of at most {LONGEST} tokens. It takes any length, but for search, split a long document into
passages. Its scores fall most on specialised text, such as medicine and engineering. Fine-tuned with the default
recipe, whose learning rate was chosen for `mini`, it is well behind its teacher at tagging and on pairs of texts."""


def recorded(name: str) -> Results:
    return records.recorded(f"model_cards/nano/{name}")


def share(measure: str, model: str, kind: str = "score") -> float:
    scores = recorded("scores")
    return scores[f"{measure}.{model}"][kind] / scores[f"{measure}.teacher"]["score"]


def mean_share(model: str) -> float:
    return fmean(share(measure, model) for measure in MEASURES)


def embeddings() -> str:
    scores = recorded("scores")
    rows = [["model", *TITLES.values(), "mean share"]]
    for model, name in NAMES.items():
        rows.append([name, *(points([scores[f"{x}.{model}"]["score"]]) for x in MEASURES), f"{mean_share(model):.1%}"])
    rows.append(["nano's share", *(f"{share(measure, 'nano'):.1%}" for measure in MEASURES), ""])
    return (
        f"{markdown_table(rows)}\n\nOn test splits: Spearman's correlation for STS, nDCG@10 for search, and for "
        "Banking77 the accuracy of the nearest mean of ten examples. QMSum is searched among the test split's "
        f"{QMSUM_MEETINGS} meetings, each scored by its best passage of {PASSAGE_TOKENS} tokens. Each model cuts texts "
        f"where its own files say. Shares are of the teacher's score. From {origin(scores.values())}."
    )


def index() -> str:
    rows = [["queries from", *(TITLES[measure] for measure in SEARCHES), "mean"]]
    for model in ("nano", "mini"):
        shares = [share(measure, model, "on_teachers_index") for measure in SEARCHES]
        rows.append([model, *(f"{x:.1%}" for x in (*shares, fmean(shares)))])
    return f"{markdown_table(rows)}\n\nThe documents' vectors are the teacher's. Shares are of its score on its own."


def tuned_scores(task: str, model: str) -> list[float]:
    """One for each seed."""
    if model == "nano":
        return [recorded("scores")[f"tuned-{task}.nano"]["scores"][BENCHMARKS[task].metric]]
    return mini.teachers_best(task) if model == "teacher" else mini.scores(task, model)


def tuned_share(model: str, tasks: Sequence[str] = FINE_TUNED) -> float:
    return fmean(fmean(tuned_scores(task, model)) / fmean(tuned_scores(task, "teacher")) for task in tasks)


def fine_tuned() -> str:
    rows = [["task", "teacher", "mini", "nano", "nano's share"]]
    for task in FINE_TUNED:
        cells = (points(tuned_scores(task, model)) for model in ("teacher", "mini", "nano"))
        rows.append([mini.task_title(task), *cells, f"{tuned_share('nano', [task]):.1%}"])
    rows.append(["mean", "", "", "", f"{tuned_share('nano'):.1%}"])
    needle = recorded("scores")["long_text.nano"]["accuracy"]
    return (
        f"{markdown_table(rows)}\n\nOne seed for `nano`, with the "
        "rows and recipe of `mini`'s card, where the other two columns come from. Fine-tuned with max pooling, it "
        "classifies by one deciding sentence with an accuracy of "
        + ", ".join(f"{accuracy:.0%} in {int(tokens):,} tokens" for tokens, accuracy in needle.items())
        + "."
    )


def headline() -> str:
    """For the README."""
    models, speeds = ("nano", "mini"), records.recorded("benchmarks/fastest")
    rows = [["beside all-MiniLM-L6-v2", *models]]
    rows.append(["embeddings: share of its score, mean of seven tasks", *(f"{mean_share(x):.1%}" for x in models)])
    rows.append(["fine-tuned: share of its score, mean of six tasks", *(f"{tuned_share(x):.1%}" for x in models)])
    for runtime, work in HEADLINE_SPEEDS:
        rows.append([f"speed in {runtime}: {work}", *(f"{speeds[runtime][work][x]['speedup']:.1f}x" for x in models)])
    return markdown_table(rows)


def speed() -> str:
    """Also for docs/performance.md."""
    results, tables = records.recorded("benchmarks/fastest"), []
    for runtime, title in {"int8": "int8, over the teacher's", "PyTorch": "PyTorch, over the control"}.items():
        models = [name for name in next(iter(results[runtime].values())) if name != "teacher"]
        rows = [[work, *(f"{row[x]['speedup']:.2f}x" for x in models)] for work, row in results[runtime].items()]
        tables.append(markdown_table([[title, *(NAMES.get(name, name) for name in models)], *rows]))
    return "\n\n".join(tables) + (
        "\n\nIn int8, each BERT has ONNX Runtime's fused attention, and every session has the slow "
        "`SkipLayerNormFusion` turned off; the last column is the teacher with it on, as ONNX Runtime comes. The "
        "control is the teacher with the Transposer's linear kernels. Tokenizing is not timed. "
        f"From {origin([results])}."
    )


def validation_cells(scores: Results) -> list[str]:
    teacher = recorded("training")["teacher"]
    mean = fmean(scores[name] / teacher[name] for name in VALIDATED)
    return [*(points([scores[name]]) for name in VALIDATED), f"{mean:.1%}"]


def training() -> str:
    runs, heads = recorded("training"), [*(TITLES[name] for name in VALIDATED), "mean share"]
    run, recipe = runs["nano"], runs["nano"]["recipe"]
    curve = [[f"{point['tokens'] / 1e6:.1f} M", *validation_cells(point)] for point in run["curve"]]
    return (
        f"It starts from `mini`'s last two layers with {recipe['shape']['slots']} slots, on a word table of `mini`'s "
        "states for each word alone. It learns the teacher's vector and last states, on "
        f"{run['tokens']:,} tokens, of which {recipe['stored'] * SHARD_TOKENS:,} are different. That took "
        f"{duration(run['cpu_seconds'])} of one core, with seed 0, after the teacher's states were stored. "
        f"From {origin([run])}.\n\nThe text came from the train splits of these, some of them partial. None is scored "
        "above, though STS15 and STS16 hold other text from Stack Exchange. `mini`, which it starts from, also saw the "
        f"unlabelled text of Banking77's and SNLI's train splits.\n\n{credits(SOURCES)}\n\n"
        "Validation scores as it trained, with the rates falling to zero over the last "
        f"{recipe['decay_share']:.0%}. Each search is among at most 600 documents, so these differ from the test "
        f"scores.\n\n{markdown_table([['tokens', *heads], *curve, ['teacher', *validation_cells(runs['teacher'])]])}"
        "\n\nThe recipe was chosen on these validation splits, in runs of a million tokens: the script's `probe` jobs."
    )


def plot() -> Figure:
    """Quality against speed. `nano`'s quality is that of its int8 graph, and the others' that of their float32."""
    speeds = records.recorded("benchmarks/fastest")["int8"][PLOTTED_WORK]
    figure = Figure((7, 4), layout="constrained")
    axis = figure.subplots()
    for model in MODELS.keys() & speeds.keys():
        place = speeds[model]["speedup"], 100 * mean_share("nano-int8" if model == "nano" else model)
        ours = model in CHECKPOINTS
        axis.scatter(*place, s=110 if ours else 60, color="tab:blue" if ours else "grey", zorder=2)
        weight = "bold" if ours else "normal"
        axis.annotate(NAMES[model], place, (9, 0), textcoords="offset points", fontweight=weight, va="center")
    axis.set(xlabel="speed on sentences, over all-MiniLM-L6-v2 (all in int8, on two CPU cores)", xlim=(0.5, 3))
    axis.set(ylabel="mean of seven scores, in % of all-MiniLM-L6-v2's")
    axis.xaxis.set_major_formatter("{x:g}x")
    axis.margins(y=0.12)
    axis.grid(alpha=0.3)
    return figure


def write_nano() -> None:
    folder, stsb = CARDS / "nano", recorded("scores")["stsb.nano"]["score"]
    metadata = ModelCardData(
        model_name="nano",
        library_name="transformers",
        pipeline_tag="feature-extraction",
        base_model=TEACHER,
        license="apache-2.0",
        language="en",
        tags=["transposer", "sentence-transformers"],
        eval_results=[eval_result("sentence-similarity", "stsb", "STS-B test", "spearman", round(stsb, 4))],
    )
    summary = (
        f"A Transposer with 2 layers and no attention, distilled from {TEACHER} (6 layers, apache-2.0). Its vectors "
        "lie in that model's space.\n\n![Quality against speed for five small encoders](shares.png)"
    )
    sections = {
        "Use": USE,
        "Embeddings, without fine-tuning": embeddings(),
        "Querying the teacher's index": index(),
        "Fine-tuned": fine_tuned(),
        "Speed": speed(),
        "Training": training(),
        "Limits": LIMITS,
    }
    write_card(folder, "nano", metadata, summary, sections)
    (folder / "shares.png").write_bytes(png(plot()))
    for name in CARD:
        shutil.copyfile(folder / name, CHECKPOINTS["nano"] / name)
