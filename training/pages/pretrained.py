"""The cards of the models that were trained from random weights."""

import math
from statistics import fmean

import numpy as np
from huggingface_hub import EvalResult, ModelCardData
from matplotlib.figure import Figure

from transposer_hf.reports.cards import code_block, write_card
from transposer_hf.reports.figures import png
from transposer_hf.reports.pretraining import EARLY_LEARNING, WORDINGS, usage
from transposer_hf.reports.tables import markdown_table, parameters

from ..evaluation.downstream import BENCHMARKS
from ..jobs import CARDS
from ..rates import RATES
from ..recipes import scratch, translation
from ..recipes.language import LANGUAGE
from ..recipes.studies import SIZE, Study
from .mini import card_score, task_title
from .records import Results, by_seed, credits, eval_result, origin, points, recorded

NOT_DISTRIBUTED = "The weights are not distributed: the command below writes them to the folder that these lines open."
UNFAIR = (
    "**The rows of BERT and FNet say little of those architectures.** This BERT started from its usual random weights, "
    "not from those that `pretrain` gives it, and stayed near the loss of a bag of words. FNet has no mask, and was "
    "fine-tuned on texts of other lengths than it was pretrained at. It stays at chance on the three classification "
    "tasks. ModernBERT is the baseline to compare with."
)


def jobs_of(name: str) -> Results:
    return recorded(f"model_cards/{name}/results")


def models_of(study: Study) -> list[str]:
    return [model for model in study.models if f"train.{model}" in jobs_of(study.name)]


def searched(name: str) -> str:
    rates = [rate for rate in RATES if any(title.endswith(f".{rate}") for title in jobs_of(name))]
    return f"Each model had the same search over the learning rates {', '.join(f'{rate:g}' for rate in rates)}"


def curves(study: Study) -> dict[str, np.ndarray]:
    """For each model, rows of tokens, minutes and loss."""
    jobs, rates = jobs_of(study.name), recorded("benchmarks/pretraining")["tokens_per_second"][study.name]
    return {
        model: np.array([(int(n), int(n) / rates[model] / 60, x) for n, x in jobs[f"train.{model}"]["curve"].items()]).T
        for model in models_of(study)
    }


def losses(study: Study) -> str:
    jobs, found, timing = jobs_of(study.name), curves(study), recorded("benchmarks/pretraining")
    soonest = min(minutes[-1] for _, minutes, _ in found.values())
    rows = [["model", "parameters", "learning rate", "loss", "perplexity", "minutes", f"loss at {soonest:.1f} minutes"]]
    for model, (_, minutes, loss) in found.items():
        run = jobs[f"train.{model}"]
        figures = [f"{loss[-1]:.3f}", f"{math.exp(loss[-1]):.0f}", f"{minutes[-1]:.1f}"]
        setting = [parameters(run["parameters"]), f"{run['recipe']['learning_rate']:g}"]
        rows.append([model, *setting, *figures, f"{np.interp(soonest, minutes, loss):.3f}"])
    return (
        f"{markdown_table(rows)}\n\nThe {WORDINGS[study.objective].loss} on held-back Wikipedia text after "
        f"{study.tokens:,} tokens, with seed 0. {EARLY_LEARNING} Minutes follow from the speed of a step in "
        f"{origin([timing])}. The last column is where each curve stands when the fastest model ends, and so before "
        "the others' learning rates have decayed."
    )


def plot_losses(study: Study) -> None:
    figure = Figure((10, 4), layout="constrained")
    by_tokens, by_time = figure.subplots(1, 2, sharey=True)
    for number, (model, (tokens, minutes, loss)) in enumerate(curves(study).items()):
        style = {"label": model, "marker": "osD^v*P"[number], "linewidth": 1.2 if number else 3}
        by_tokens.plot(tokens / 1e6, loss, **style)
        by_time.plot(minutes, loss, **style)
    by_tokens.set(xlabel="million tokens", ylabel=WORDINGS[study.objective].loss)
    by_time.set(xlabel="minutes on two cores")
    figure.legend(handles=by_tokens.lines, loc="outside right upper")
    (CARDS / study.name / "loss.png").write_bytes(png(figure))


def finetuned_scores(task: str, model: str) -> list[float]:
    runs = by_seed(jobs_of(scratch.SCRATCH.name))[f"{task}.{model}"].values()
    return [run["scores"][BENCHMARKS[task].metric] for run in runs]


def finetuned() -> str:
    rows = [["model", *map(task_title, scratch.ROWS), "mean"]]
    for model in models_of(scratch.SCRATCH):
        scores = [finetuned_scores(task, model) for task in scratch.ROWS]
        rows.append([model, *map(points, scores), points([fmean(map(fmean, scores))])])
    return (
        f"{markdown_table(rows)}\n\nThe mean and standard deviation of {scratch.SEEDS} seeds. Each run is one epoch "
        f"over about 100,000 tokens, with the same head, {scratch.BATCH_SIZE} rows a step and a learning "
        f"rate of 0.0005, and is scored on up to {scratch.TEST_ROWS:,} test rows. On "
        "MRPC, always giving the commoner label scores 66.5."
    )


def write(name: str, pipeline: str, opening: str, sections: dict[str, str], scores: list[EvalResult]) -> None:
    tags: Results = {"library_name": "transformers", "pipeline_tag": pipeline, "tags": ["transposer"]}
    metadata = ModelCardData(model_name=name, datasets=[scores[0].dataset_type], eval_results=scores, **tags)
    write_card(CARDS / name, name, metadata, f"{opening} {NOT_DISTRIBUTED}", sections)


def write_study(study: Study, opening: str, results: str, tasks: list[str]) -> None:
    jobs, wording = jobs_of(study.name), WORDINGS[study.objective]
    loss = round(jobs["train.transposition"]["loss"], 3)
    scores = [eval_result(wording.pipeline, "wikipedia", "Wikipedia, held back", "loss", loss)]
    scores += [card_score(task, BENCHMARKS[task].title, finetuned_scores(task, "transposition")) for task in tasks]
    sections = {
        "Use": usage(f"runs/{study.name}/transposition", study.objective),
        "Results": f"![The loss against tokens and against time](loss.png)\n\n{results}",
        "Training": f"The models have {SIZE.layers} layers, {SIZE.width} wide, and feed-forward networks as wide as "
        f"give them the same number of parameters. They share a tokenizer of {SIZE.vocabulary:,} pieces and their "
        f"batches, of {SIZE.rows} rows of {SIZE.length} tokens. {searched(study.name)}, on 1/20 of the tokens; so "
        f"short a search can miss a model's best rate. From {origin(jobs.values())}, on local copies of these, "
        f"some of them partial:\n\n{credits(['wikipedia', *tasks])}",
        "Limits": f"{wording.limit} {EARLY_LEARNING} With far more text, the order of the models may change.",
    }
    plot_losses(study)
    write(study.name, wording.pipeline, opening, sections, scores)


def translations() -> str:
    rows = [["model", "parameters", "learning rate", "validation BLEU", "test BLEU", "share of the classic one's"]]
    jobs = {title: run for title, run in jobs_of("translation").items() if "test_bleu" in run}
    for title, run in sorted(jobs.items(), key=lambda job: list(translation.MODELS).index(job[0].partition(".")[2])):
        setting = [title.partition(".")[2], parameters(run["parameters"]), f"{run['recipe']['learning_rate']:g}"]
        share = run["test_bleu"] / jobs["train.classic"]["test_bleu"]
        rows.append([*setting, f"{run['validation_bleu']:.1f}", f"{run['test_bleu']:.1f}", f"{share:.0%}"])
    return (
        f"{markdown_table(rows)}\n\nsacreBLEU on Multi30k, English to German, with {translation.BEAMS} beams and seed "
        "0. The pure model reads its source through slots, the hybrid through cross-attention, and the classic "
        "Transformer has attention everywhere. At the learning rate that the search chose, the pure model failed, so "
        "it alone had a second run."
    )


def write_translation() -> None:
    jobs, shape = jobs_of("translation"), translation.SHAPE
    hybrid = jobs["train.hybrid"]
    sections = {
        "Use": code_block(
            "from transformers import AutoModelForSeq2SeqLM, AutoTokenizer",
            "",
            "tokenizer = AutoTokenizer.from_pretrained('runs/translation/hybrid', trust_remote_code=True)",
            "model = AutoModelForSeq2SeqLM.from_pretrained('runs/translation/hybrid', trust_remote_code=True)",
            'ids = model.generate(**tokenizer("Two dogs play in the snow.", return_tensors="pt"), max_length=40)',
            "print(tokenizer.decode(ids[0], skip_special_tokens=True))",
        ),
        "Results": translations(),
        "Training": f"Encoder and decoder have {shape.num_hidden_layers} layers each, {shape.hidden_size} wide, and "
        f"share {translation.VOCABULARY:,} byte-level pieces. Every model took {translation.STEPS:,} steps of "
        f"{translation.ROWS} pairs. {searched('translation')}, for {translation.SEARCH_STEPS} steps. The score's "
        f"signature is `{hybrid['signature']}`. From {origin(jobs.values())}, on a local copy of:"
        f"\n\n{credits(['multi30k'])}",
        "Limits": "It knows only short captions of pictures, and its data is for research use only.",
    }
    score = eval_result("translation", "multi30k", "Multi30k test", "sacrebleu", round(hybrid["test_bleu"], 1))
    opening = "A Transposer with cross-attention that translates English to German, beside two others of its size."
    write("translation", "translation", opening, sections, [score])


def write_cards() -> dict[str, str]:
    """Returns each comparison, under its heading."""
    encoders, decoders = f"{losses(scratch.SCRATCH)}\n\n{finetuned()}\n\n{UNFAIR}", losses(LANGUAGE)
    opening = "A small Transposer {} pretrained from random weights, beside {}."
    others = "the paper's layer, a hybrid with one attention layer, BERT, ModernBERT and FNet"
    write_study(scratch.SCRATCH, opening.format("encoder", others), encoders, list(scratch.ROWS))
    write_study(LANGUAGE, opening.format("decoder", "GPT-2's architecture"), decoders, [])
    write_translation()
    return {
        "[Encoders from random weights](scratch/README.md)": encoders,
        "[Language modelling](language/README.md)": decoders,
        "[Translation](translation/README.md)": translations(),
    }
