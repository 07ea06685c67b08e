"""Pretrain an encoder or a decoder from random weights, beside a baseline of the same size."""

import hashlib
import math
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from accelerate.utils import broadcast_object_list
from transformers import PreTrainedConfig, TrainingArguments, set_seed
from transformers.tokenization_utils_base import VERY_LARGE_INTEGER

from ..data import find_columns, stream
from ..data.tables import Data, data_name, open_data, training_rows
from ..engine.arguments import describe_device
from ..engine.budget import batch_arguments, train_stage
from ..engine.runs import COMPLETE, Run, check_positive
from ..engine.scope import announce, command_scope
from ..pretraining.objectives import OBJECTIVES, Curve, Pupil
from ..pretraining.packing import pack, train_tokenizer
from ..pretraining.sizes import SIZES, baseline_of, for_tokenizer
from ..reports.pretraining import write_pretraining_card
from ..storage.files import write_json
from ..storage.loading import load_config, load_tokenizer, public_name
from ..tasks.rows import read_texts

MINUTES = 10.0
FASTEST = {"cpu": 50_000, "cuda": 1_000_000}  # tokens a second that a budget of minutes is supplied with, a process
HELD_BACK_ROWS, FEWEST_ROWS = 256, 20
PATIENCE = 24 * 3600  # seconds that the other processes wait while one tokenizes
PART_TOKENS = 16_384  # the most in one device's pass; a larger step accumulates several


def texts_of(data: Data, text: Sequence[str], encoding: str | None, seed: int) -> Iterator[str]:
    """The train split's texts, shuffled."""
    name, names = data_name(data), None
    tables = stream(data, seed) if isinstance(data, str | Path) else None
    if tables is None:
        rows = training_rows(open_data(data, encoding), name).shuffle(seed, keep_in_memory=True)
        tables = (rows.select(range(at, min(at + 1000, len(rows)))) for at in range(0, len(rows), 1000))
    for table in tables:
        names = names or find_columns(table, name, text=text, labelled=False).inputs
        yield from filter(None, read_texts(table.select_columns(names)[:], names))


def check_choice(flag: str, given: str, known: Collection[str]) -> None:
    if given not in known:
        raise ValueError(f'{flag} is "{given}". Choose one of: {", ".join(known)}.')


@command_scope()
def pretrain(
    data: Data,
    out: str | Path,
    *,
    objective: str = "masked",
    minutes: float | None = None,
    tokens: float | None = None,
    size: str = "small",
    config: str | Path | PreTrainedConfig | None = None,
    tokenizer: str | Path | None = None,
    baseline: str | None = None,
    length: int | None = None,
    text: Sequence[str] = (),
    encoding: str | None = None,
    seed: int | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    overwrite: bool = False,
    args: TrainingArguments | None = None,
) -> dict[str, Any]:
    """Pretrain on unlabelled `data`, save the model in `out`, and return its `results.json`.

    An interrupted run resumes when it is called again with the same arguments.

    Args:
        data: A file, a folder, a data set, or a Hub id, which is streamed.
        objective: "masked" for an encoder, or "causal" for a decoder that generates text.
        minutes: The budget of each model; 10 unless `tokens` is given in its place.
        size: A key of `SIZES`: the model, and the defaults of `length`, `batch_size` and `learning_rate`.
        config: The model in place of the preset's: a Transposer or one of the baselines' architectures.
        tokenizer: A model whose tokenizer to use. Without it, one is trained.
        baseline: "bert", "modernbert" or "fnet", or if causal "gpt2", to train on the same batches. It is not saved.
        length: Tokens in a row.
        batch_size: Rows a step, over all devices.
        args: Precision, optimiser, workers and logging.
    """
    check_positive(minutes=minutes, tokens=tokens, learning_rate=learning_rate, batch_size=batch_size)
    check_choice("--objective", objective, OBJECTIVES)
    goal = OBJECTIVES[objective]
    check_choice("--size", size, SIZES)
    check_choice("--baseline", baseline or goal.baselines[0], goal.baselines)
    if minutes and tokens:
        raise ValueError("Give one budget: --minutes or --tokens.")
    if length is not None and length < 8:
        raise ValueError(f"--length is {length}, and must be at least 8.")
    preset = SIZES[size]
    shape = load_config(Path(config)) if isinstance(config, str | Path) else config or preset.config()
    check_choice("The architecture of --config", shape.model_type, goal.heads)
    if objective == "masked" and getattr(shape, "is_decoder", False):
        raise ValueError("--config is for a decoder. Pass --objective causal.")
    words = load_tokenizer(tokenizer) if tokenizer else None
    if words and (lacking := [name for name in goal.special_tokens if getattr(words, f"{name}_token") is None]):
        raise ValueError(f"The tokenizer of {tokenizer} has no {lacking[0]}_token, which a {objective} model needs.")

    args, length = batch_arguments(out, args, seed, weight_decay=0.01, ddp_timeout=PATIENCE), length or preset.length
    rows = math.ceil((batch_size or preset.rows) / args.world_size)
    args.gradient_accumulation_steps = math.ceil(rows / max(PART_TOKENS // length, 1))
    rows = math.ceil(rows / args.gradient_accumulation_steps)
    step = rows * args.gradient_accumulation_steps * args.world_size
    seconds = None if tokens else 60 * (minutes or MINUTES)
    needed = math.ceil(tokens or (seconds or 0) * FASTEST.get(args.device.type, FASTEST["cpu"]) * args.world_size)
    rate = learning_rate or preset.learning_rate
    results: dict[str, Any] = {
        "objective": objective,
        "data": data_name(data),
        "tokenizer": tokenizer and public_name(tokenizer),
        "budget": {"tokens": needed} if tokens else {"minutes": minutes or MINUTES},
        "recipe": {"length": length, "batch_size": step, "learning_rate": rate, "seed": args.seed},
    }

    def texts() -> Iterator[str]:
        return texts_of(data, text, encoding, args.seed)

    opening = hashlib.sha256(ascii(list(islice(texts(), 1000))).encode()).hexdigest()
    run = Run(out, [results, opening, shape.to_dict(), baseline, args.world_size], overwrite=overwrite)
    corpus, block = run.stage("corpus"), length + goal.batches.surplus
    if run.is_main and not (corpus / COMPLETE).exists():
        announce("Tokenizing." if words else "Training a tokenizer, and tokenizing.")
        words = words or train_tokenizer(goal.blank_tokenizer(), texts(), shape.vocab_size)
        words.model_max_length = VERY_LARGE_INTEGER
        words.save_pretrained(corpus)
        end = getattr(words, f"{goal.special_tokens[0]}_token_id")
        pack(
            texts(), words, end, corpus / "ids", (needed // length + HELD_BACK_ROWS + FEWEST_ROWS) * max(block, length)
        )
        count = (corpus / "ids").stat().st_size // 4
        if count < FEWEST_ROWS * length:
            raise ValueError(
                f"The data has {count:,} tokens. Give at least {FEWEST_ROWS * length:,}, and better millions."
            )
        write_json(corpus / COMPLETE, count)
    run.processes.wait_for_everyone()
    words, ids = load_tokenizer(corpus), np.memmap(corpus / "ids", np.uint32, "r")
    blocks = ids[: len(ids) - len(ids) % block].reshape(-1, block)
    held = min(HELD_BACK_ROWS, len(blocks) // 10)
    batches, held_back = goal.batches(blocks[held:], words, rows, args.seed), goal.batches(blocks[:held], words, 8, 0)
    validation = [held_back[number] for number in range(math.ceil(held / 8))]

    configs = {"model": for_tokenizer(shape, words)}
    if baseline:
        configs["baseline"] = baseline_of(configs["model"], baseline, goal, words, length)
    results |= {"device": describe_device(args), "corpus_tokens": blocks[held:].size, "models": {}}
    models = {}
    for role, shape in configs.items():
        set_seed(args.seed)
        models[role] = goal.model(shape)
        args.max_steps = math.ceil(needed / (step * length)) if tokens else len(batches) // step
        taken = train_stage(
            run,
            role,
            Pupil(models[role], goal),
            models[role],
            batches,
            args,
            rates={weight: rate for name, weight in models[role].named_parameters() if "pooler" not in name},
            seconds=seconds,
            callback=lambda trainer: Curve(trainer, validation),
        )
        results["models"][role] = {"type": shape.model_type, "parameters": models[role].num_parameters()} | taken
    run.processes.wait_for_everyone()

    if run.is_main:
        with run.finish() as folder:
            models["model"].save_pretrained(folder)
            if words.pad_token is None:  # as GPT-2's, which could then not make a batch
                words.pad_token = words.eos_token
            words.save_pretrained(folder)
            write_json(folder / "results.json", results)
            write_pretraining_card(folder, public_name(out), results, words.special_tokens_map.get("mask_token"))
    (results,) = broadcast_object_list([results])
    return results
