"""The comparisons that have a goal. Each gives its `models`' figures, and `goals` with the ratios that they reach."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from scipy.stats import spearmanr

from training.sources import load
from transposer_hf.engine.arguments import has_bf16
from transposer_hf.runtime.timing import ROWS

from .meters import Figures, command, compare, once, seconds
from .runners import CONTROL, FIRST, Runner, exported, piped, plain, predict, take_turns
from .speed import padded
from .stock import FUSED, FUSED_INT8, INT8, MINI, MINILM, ONNX, SHORT, Stock, Workload

Result = dict[str, Any]

LEAST_KEPT = 0.98  # of the teacher's STS-B score
SAMPLED_BATCHES = 10
START_PIPELINE = "import sys, transformers; transformers.pipeline('feature-extraction', sys.argv[1])('A text.')"


def goal(models: dict[str, Figures], ours: str, peer: str, least: float) -> Result:
    speedup = models[peer]["seconds"] / models[ours]["seconds"]
    return {"ours": ours, "peer": peer, "speedup": speedup, "goal": least, "met": speedup >= least}


def forms(stock: Stock, name: str) -> dict[str, Runner]:
    found = {"PyTorch": plain(stock, name)}
    if has_bf16():
        found["bfloat16"] = plain(stock, name, torch.bfloat16)
    if name == MINILM:
        found[CONTROL] = plain(stock, CONTROL)
    for form in (ONNX, INT8, *((FUSED, FUSED_INT8) if name == MINILM else ())):
        found[form] = exported(stock, name, form)
    return {f"{name}, {form}": run for form, run in found.items()}


def similarity(stock: Stock, run: Runner) -> float:
    """Spearman's correlation on STS-B's test split."""
    rows = load("stsb", stock.data_root)["test"][: stock.sizes.scored]
    texts = rows["sentence1"] + rows["sentence2"]
    order = torch.tensor(stock.count(texts)).argsort()
    first, second = run([texts[row] for row in order], ROWS).cpu()[order.argsort()].chunk(2)
    return float(spearmanr(torch.cosine_similarity(first, second), rows.get("score") or rows["label"]).statistic)


def short_text(stock: Stock) -> Result:
    """Every form of every model. Each one's fastest form is scored beside the teacher in float32."""
    groups = {name: forms(stock, name) for name in (*stock.ours, MINILM)}
    runners = {title: run for group in groups.values() for title, run in group.items()}
    models = take_turns(stock, runners, stock.workloads[SHORT])
    fastest = {name: min(group, key=lambda title: models[title]["seconds"]) for name, group in groups.items()}
    goals = {"exported, sorted short text": goal(models, f"{MINI}, {ONNX}", f"{MINILM}, {ONNX}", 0.95)}
    whole = similarity(stock, runners[f"{MINILM}, {CONTROL}"])
    kept = {name: similarity(stock, runners[title]) / whole for name, title in fastest.items()}
    for name in stock.ours:
        found = goal(models, fastest[name], fastest[MINILM], 2)
        found |= {"kept": kept[name], "peer_kept": kept[MINILM], "met": found["met"] and kept[name] >= LEAST_KEPT}
        goals[f"{name} at its fastest, sorted short text"] = found
    return {"models": models, "goals": goals}


def one_length(stock: Stock, index: int, least: float) -> Result:
    """The float32 graphs on one text. BERT's holds gigabytes at the greater length, and runs just once there."""
    length, jobs = stock.sizes.exported[index], {}
    for name in (MINI, MINILM):
        graph = stock.exported(name, ONNX)
        first, batch = (padded([stock.ids[:tokens]]) for tokens in (16, length))
        graph(**first, token_type_ids=0 * first["input_ids"])
        jobs[f"{name}, {ONNX}"] = partial(graph, **batch, token_type_ids=0 * batch["input_ids"])
    if index:
        models = {title: once(job) for title, job in jobs.items()}
    else:
        models = compare({title: [job] for title, job in jobs.items()}, 9 * stock.rounds)
    ours, peer = models
    return {"models": models, "goals": {f"exported, {length:,} tokens": goal(models, ours, peer, least)}}


def news(stock: Stock) -> Result:
    """`predict` runs whole. The pipeline would take minutes, so some of its batches are scaled up by padded tokens."""
    texts = load("ag_news", stock.data_root)["train"].shuffle(0, keep_in_memory=True)[: stock.sizes.news]["text"]
    models = {"predict": predict(stock, MINI, Workload(texts, ROWS))}
    start = command(sys.executable, "-c", START_PIPELINE, stock.source(MINILM))["seconds"]
    run, rows = piped(stock, MINILM), list(zip(stock.count(texts), texts, strict=True))
    run(FIRST, 1)
    for title, ordered in {"pipeline": rows, "pipeline, sorted": sorted(rows)}.items():
        batches = [ordered[row : row + ROWS] for row in range(0, len(ordered), ROWS)]
        step = -(-len(batches) // SAMPLED_BATCHES)
        sample = batches[step // 2 :: step]
        tokens, sampled = (sum(len(batch) * max(batch)[0] for batch in some) for some in (batches, sample))
        spent = seconds(partial(run, [text for batch in sample for _, text in batch], ROWS))
        models[title] = {"seconds": start + spent * tokens / sampled, "sampled": sampled / tokens}
    titles = {f"{len(texts):,} AG News texts": "pipeline", f"{len(texts):,} AG News texts, sorted": "pipeline, sorted"}
    return {"models": models, "goals": {title: goal(models, "predict", peer, 2) for title, peer in titles.items()}}


GOALS: dict[str, Callable[[Stock], Result]] = {
    "short text": short_text,
    "512 tokens": partial(one_length, index=0, least=1.2),
    "8,192 tokens": partial(one_length, index=1, least=4),
    "AG News": news,
}
