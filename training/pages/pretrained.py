"""The cards of the models that were trained from random weights."""

import math
from collections.abc import Iterable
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
from ..rates import FIRST_RATE, best_rate, losses_of
from ..recipes import scratch, translation
from ..recipes.language import LANGUAGE
from ..recipes.studies import SIZE, Study, finalists
from .mini import card_score, task_title
from .mini import scores as downstream_scores
from .records import Results, by_seed, credits, eval_result, origin, points, recorded

NOT_DISTRIBUTED = "The weights are not distributed: the command below writes them to the folder that these lines open."


def jobs_of(name: str) -> Results:
    return recorded(f"model_cards/{name}/results")


def best_runs(study: Study) -> Results:
    jobs = jobs_of(study.name)
    return {model: jobs[f"train.{model}.{rate}"] for model, rate in study.best_rates(jobs).items()}


def search_table(name: str, models: Iterable[str], kind: str = "search") -> str:
    found = {model: losses_of(model, jobs_of(name), kind) for model in models}
    rates = sorted({rate for losses in found.values() for rate in losses})
    rows = [[model, *(f"{own[rate]:.3f}" if rate in own else "" for rate in rates)] for model, own in found.items()]
    return markdown_table([["validation loss at a rate of", *(f"{rate:g}" for rate in rates)], *rows])


def curves(study: Study) -> dict[str, np.ndarray]:
    """For each model, rows of tokens, minutes and loss."""
    rates = recorded("benchmarks/pretraining")["tokens_per_second"][study.name]
    return {
        model: np.array([(int(n), int(n) / rates[model] / 60, x) for n, x in run["curve"].items()]).T
        for model, run in best_runs(study).items()
    }


def losses(study: Study) -> str:
    runs, found, timing = best_runs(study), curves(study), recorded("benchmarks/pretraining")
    soonest = min(minutes[-1] for _, minutes, _ in found.values())
    rows = [["model", "parameters", "learning rate", "loss", "perplexity", "minutes", f"loss at {soonest:.1f} minutes"]]
    for model, (_, minutes, loss) in found.items():
        run = runs[model]
        figures = [f"{loss[-1]:.3f}", f"{math.exp(loss[-1]):.0f}", f"{minutes[-1]:.1f}"]
        setting = [parameters(run["parameters"]), f"{run['recipe']['learning_rate']:g}"]
        rows.append([model, *setting, *figures, f"{np.interp(soonest, minutes, loss):.3f}"])
    return (
        f"{markdown_table(rows)}\n\nThe {WORDINGS[study.objective].loss} on held-back Wikipedia text after "
        f"{study.tokens:,} tokens, with seed 0. {EARLY_LEARNING} Minutes follow from the speed of a step in "
        f"{'bfloat16' if timing['bfloat16'] else 'float32'}, from {origin([timing])}. The last column is where each "
        "curve stands when the fastest model ends, and so before the others' learning rates have decayed."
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


def finetuned_scores(task: str, model: str, rate: float | None = None, variant: str | None = None) -> list[float]:
    """Of each seed, from the model's full run at `rate`, or else its best."""
    jobs = jobs_of(scratch.SCRATCH.name)
    runs = by_seed(jobs)[f"{variant or task}.{model}.{rate or scratch.SCRATCH.best_rates(jobs)[model]}"].values()
    return [run["scores"][BENCHMARKS[task].metric] for run in runs]


def finetuned() -> str:
    rows = [["model", *map(task_title, scratch.ROWS), "mean"]]
    for model in best_runs(scratch.SCRATCH):
        scores = [finetuned_scores(task, model) for task in scratch.ROWS]
        rows.append([model, *map(points, scores), points([fmean(map(fmean, scores))])])
    return (
        f"{markdown_table(rows)}\n\nEach model starts from its pretraining run with the lower loss, which is not "
        f"always the one that fine-tunes best. The mean and standard deviation of {scratch.SEEDS} seeds. Each run is "
        f"one epoch over about 100,000 tokens, with the same head, {scratch.BATCH_SIZE} rows a step and a learning "
        f"rate of {scratch.RATE:g}, and is scored on up to {scratch.TEST_ROWS:,} test rows. On MRPC, always giving the "
        f"commoner label scores {points(downstream_scores('mrpc', 'commonest'))}. FNet has no mask and knows only rows "
        f"like those of its pretraining, so each text is repeated until it fills {SIZE.length} tokens. It still stays "
        "near chance on the three classification tasks: its row is a failure to train, and says nothing of a fully "
        "trained FNet."
    )


def variants() -> str:
    rows = [["pooling", "learning rate", "accuracy"]]
    for pooling, rate in scratch.VARIANTS:
        scores = finetuned_scores(scratch.VARIANT_TASK, scratch.VARIANT_MODEL, variant=f"variant.{pooling}.{rate}")
        rows.append([pooling, f"{rate:g}", points(scores)])
    return (
        f"This is the {scratch.VARIANT_MODEL} model on AG News with other settings, scored on "
        f"{scratch.VARIANT_ROWS:,} rows of the train split. The first row is the recipe above.\n\n"
        f"{markdown_table(rows)}"
    )


def by_pretraining_rate() -> str:
    study, task = scratch.SCRATCH, scratch.VARIANT_TASK
    rows = [["model", "pretraining rate", "pretraining loss", task_title(task)]]
    for model in study.models:
        if len(found := losses_of(model, jobs_of(study.name), "train")) > 1:
            for rate, loss in found.items():
                rows.append([model, f"{rate:g}", f"{loss:.3f}", points(finetuned_scores(task, model, rate))])
    return (
        "These models were fine-tuned from both of their full runs. Between modern-form and modernbert, the main "
        f"difference is the mixer.\n\n{markdown_table(rows)}"
    )


def full_runs(study: Study) -> str:
    jobs, models = jobs_of(study.name), best_runs(study)
    wanted = {model: finalists(best_rate(losses_of(model, jobs))) for model in models}
    missing = [f"{m} at {rate:g}" for m in models for rate in wanted[m] if f"train.{m}.{rate}" not in jobs]
    return (
        f"Each run had {study.search_tokens:,} tokens. A short run can favour too high a rate, so the results are from "
        f"the better of two full runs, at the chosen rate and at {FIRST_RATE:g}:\n\n"
        + search_table(study.name, models, "train")
        + (f"\n\nThese have not been run, and may do better: {', '.join(missing)}." if missing else "")
    )


def write(name: str, pipeline: str, opening: str, sections: dict[str, str], scores: list[EvalResult]) -> None:
    tags: Results = {"library_name": "transformers", "pipeline_tag": pipeline, "tags": ["transposer"]}
    metadata = ModelCardData(model_name=name, datasets=[scores[0].dataset_type], eval_results=scores, **tags)
    write_card(CARDS / name, name, metadata, f"{opening} {NOT_DISTRIBUTED}", sections)


def write_study(study: Study, opening: str, results: str, search: str, tasks: list[str]) -> None:
    jobs, wording = jobs_of(study.name), WORDINGS[study.objective]
    ours = best_runs(study)["transposition"]
    loss = round(ours["loss"], 3)
    scores = [eval_result(wording.pipeline, "wikipedia", "Wikipedia, held back", "loss", loss)]
    scores += [card_score(task, BENCHMARKS[task].title, finetuned_scores(task, "transposition")) for task in tasks]
    sections = {
        "Use": usage(f"runs/{study.name}/transposition-{ours['recipe']['learning_rate']}", study.objective),
        "Results": f"![The loss against tokens and against time](loss.png)\n\n{results}",
        "Search": f"{search_table(study.name, best_runs(study))}\n\n{search}",
        "Training": f"The models have {SIZE.layers} layers, {SIZE.width} wide, and feed-forward networks as wide as "
        f"give them the same number of parameters. They share a tokenizer of {SIZE.vocabulary:,} pieces and their "
        f"batches, of {SIZE.rows} rows of {SIZE.length} tokens. From {origin(jobs.values())}, on local copies of "
        f"these, some of them partial:\n\n{credits(['wikipedia', *tasks])}",
        "Limits": f"{wording.limit} {EARLY_LEARNING} With far more text, the order of the models may change.",
    }
    plot_losses(study)
    write(study.name, wording.pipeline, opening, sections, scores)


def translations() -> str:
    rows = [["model", "parameters", "learning rate", "validation BLEU", "test BLEU", "share of the classic one's"]]
    jobs = jobs_of("translation")
    for model in translation.MODELS:
        run = jobs[f"train.{model}"]
        setting = [model, parameters(run["parameters"]), f"{run['recipe']['learning_rate']:g}"]
        share = run["test_bleu"] / jobs["train.classic"]["test_bleu"]
        rows.append([*setting, f"{run['validation_bleu']:.1f}", f"{run['test_bleu']:.1f}", f"{share:.0%}"])
    return (
        f"{markdown_table(rows)}\n\nsacreBLEU on Multi30k, English to German, with {translation.BEAMS} beams and seed "
        "0. The pure model reads its source through slots, the hybrid through cross-attention, and the classic "
        "Transformer has attention everywhere."
    )


def translation_search() -> str:
    jobs = jobs_of("translation")
    failed = [jobs[f"search.{model}.0.006"] for model in translation.MODELS]
    rise = max(run["loss_with_wrong_sources"] - run["loss"] for run in failed)
    trained = jobs["train.pure"]["loss_with_wrong_sources"] - jobs["train.pure"]["loss"]
    return (
        f"{search_table('translation', translation.MODELS)}\n\nEach run had {translation.SEARCH_STEPS} steps. At 0.006 "
        "all three [ignore their source](../../docs/generating.md#an-encoder-decoder): given the wrong sentence, their "
        f"loss rises by at most {rise:.2f}, and that of the trained pure model by {trained:.2f}. The chosen rate is "
        "near that limit, and the pure model has failed at it in bfloat16 with other first weights."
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
        "Search": translation_search(),
        "Training": f"Encoder and decoder have {shape.num_hidden_layers} layers each, {shape.hidden_size} wide, and "
        f"share {translation.VOCABULARY:,} byte-level pieces. Every model took {translation.STEPS:,} steps of "
        f"{translation.ROWS} pairs. The score's signature is `{hybrid['signature']}`. From {origin(jobs.values())}, "
        f"on a local copy of:\n\n{credits(['multi30k'])}",
        "Limits": "It knows only short captions of pictures, and its data is for research use only.",
    }
    score = eval_result("translation", "multi30k", "Multi30k test", "sacrebleu", round(hybrid["test_bleu"], 1))
    opening = "A Transposer with cross-attention that translates English to German, beside two others of its size."
    write("translation", "translation", opening, sections, [score])


def write_cards() -> dict[str, str]:
    """Returns each comparison, under its heading."""
    encoders, decoders = f"{losses(scratch.SCRATCH)}\n\n{finetuned()}", losses(LANGUAGE)
    opening = "A small Transposer {} pretrained from random weights, beside {}."
    others = (
        "one in ModernBERT's form (pre-norm, gated feed-forward networks, no dropout), the paper's layer, a hybrid "
        "with one attention layer, BERT, ModernBERT and FNet"
    )
    encoder_search = f"{full_runs(scratch.SCRATCH)}\n\n{by_pretraining_rate()}\n\n{variants()}"
    write_study(scratch.SCRATCH, opening.format("encoder", others), encoders, encoder_search, list(scratch.ROWS))
    write_study(LANGUAGE, opening.format("decoder", "GPT-2's architecture"), decoders, full_runs(LANGUAGE), [])
    write_translation()
    return {
        "[Encoders from random weights](scratch/README.md)": encoders,
        "[Language modelling](language/README.md)": decoders,
        "[Translation](translation/README.md)": translations(),
    }
