"""Pretrain an encoder or a decoder from random weights, beside a baseline of the same size."""

import hashlib
import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from transformers import BertModel, PreTrainedConfig, PreTrainedModel, TrainingArguments, set_seed
from transformers.tokenization_utils_base import VERY_LARGE_INTEGER

from ..data import find_columns, stream
from ..data.tables import Data, data_name, open_data, training_rows
from ..engine.arguments import batches_per_step, check_positive, describe_device, settings_to_resume
from ..engine.budget import batch_arguments, train_stage
from ..engine.checkpoints import is_complete, mark_complete, read_record
from ..engine.runs import RESULTS, Run
from ..engine.scope import announce, command_scope
from ..pretraining.neighbours import attend_to_neighbours
from ..pretraining.objectives import OBJECTIVES, PretrainingLoss, ValidationCurve
from ..pretraining.packing import PackedBlocks, pack, train_tokenizer
from ..pretraining.sizes import SIZES, baseline_of, for_tokenizer
from ..reports.pretraining import write_pretraining_card
from ..storage.files import write_json
from ..storage.loading import load_config, load_tokenizer, public_name
from ..storage.tokenizer import save_unlimited_tokenizer
from ..tasks.rows import read_texts, select_texts

MINUTES = 10.0
WARMUP_STEPS = 100  # after a much shorter warm-up, BERT stays near the loss of a bag of words
# A budget of minutes tokenizes enough text for each process to train at this many tokens a second.
MAX_TOKENS_PER_SECOND = {"cpu": 50_000, "cuda": 1_000_000}
HELD_BACK_ROWS, MIN_ROWS = 256, 20
TOKENIZING_TIMEOUT = 24 * 3600  # how many seconds the other processes wait while the main one tokenizes
MICRO_BATCH_TOKENS = 16_384  # the most in one forward pass; a larger step accumulates gradients
STREAMED_TEXTS_HASHED = 1000  # a Hub data set is recognised by its first texts, and local data by all of them


def texts_of(data: Data, text: Sequence[str], encoding: str | None, seed: int) -> Iterator[str]:
    """The train split's texts, shuffled."""
    name, names = data_name(data), None
    tables = stream(data, seed) if isinstance(data, str | Path) else None
    if tables is None:
        rows = training_rows(open_data(data, encoding), name).shuffle(seed, keep_in_memory=True)
        tables = (rows.select(range(at, min(at + 1000, len(rows)))) for at in range(0, len(rows), 1000))
    for table in tables:
        names = names or find_columns(table, name, text=text, labelled=False).inputs
        yield from filter(None, read_texts(select_texts(table, names)[:], names))


def hash_texts(data: Data, texts: Iterator[str]) -> str:
    digest, streamed = hashlib.sha256(), isinstance(data, str) and not Path(data).expanduser().exists()
    for text in islice(texts, STREAMED_TEXTS_HASHED if streamed else None):
        digest.update(ascii(text).encode())
    return digest.hexdigest()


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
    args = batch_arguments(out, args, seed, weight_decay=0.01, ddp_timeout=TOKENIZING_TIMEOUT)
    model_config = load_config(Path(config)) if isinstance(config, str | Path) else config or preset.config()
    check_choice("The architecture of --config", model_config.model_type, goal.heads)
    if objective == "masked" and getattr(model_config, "is_decoder", False):
        raise ValueError("--config is for a decoder. Pass --objective causal.")
    given = load_tokenizer(tokenizer) if tokenizer else None
    if given and (lacking := [name for name in goal.special_tokens if getattr(given, f"{name}_token") is None]):
        raise ValueError(f"The tokenizer of {tokenizer} has no {lacking[0]}_token, which a {objective} model needs.")

    length = length or preset.length
    rows = math.ceil((batch_size or preset.rows) / args.world_size)
    args.gradient_accumulation_steps = math.ceil(rows / max(MICRO_BATCH_TOKENS // length, 1))
    rows = math.ceil(rows / args.gradient_accumulation_steps)
    step_rows, block = rows * batches_per_step(args), length + goal.batches.surplus
    seconds = None if tokens else 60 * (minutes or MINUTES)
    speed = MAX_TOKENS_PER_SECOND.get(args.device.type, MAX_TOKENS_PER_SECOND["cpu"])
    needed = math.ceil(tokens or (seconds or 0) * speed * args.world_size)
    rate = learning_rate or preset.learning_rate
    results: dict[str, Any] = {
        "objective": objective,
        "data": data_name(data),
        "tokenizer": tokenizer and public_name(tokenizer),
        "budget": {"tokens": needed} if tokens else {"minutes": minutes or MINUTES},
        "recipe": {"length": length, "batch_size": step_rows, "learning_rate": rate, "seed": args.seed},
    }
    texts = partial(texts_of, data, text, encoding, args.seed)

    def tokenize(folder: Path) -> int:
        """Save the tokenizer and the packed ids, unless the run has done so. Returns the number of ids."""
        if not is_complete(folder):
            announce("Tokenizing." if given else "Training a tokenizer, and tokenizing.")
            chosen = given or train_tokenizer(goal.blank_tokenizer(), texts(), model_config.vocab_size)
            chosen.model_max_length = VERY_LARGE_INTEGER
            chosen.save_pretrained(folder)
            end = getattr(chosen, f"{goal.special_tokens[0]}_token_id")
            most = (needed // length + HELD_BACK_ROWS + MIN_ROWS) * max(block, length)
            count = pack(texts(), chosen, end, folder / "ids", most)
            if count < MIN_ROWS * length:
                raise ValueError(
                    f"The data has {count:,} tokens. Give at least {MIN_ROWS * length:,}, and better millions."
                )
            mark_complete(folder, {"tokens": count})
        return read_record(folder)["tokens"]

    def train(role: str, config: PreTrainedConfig) -> PreTrainedModel:
        set_seed(args.seed)
        model = goal.model(config)
        if isinstance(model.base_model, BertModel):
            attend_to_neighbours(model.base_model)
        args.max_steps = math.ceil(needed / (step_rows * length)) if tokens else len(batches) // step_rows
        record = train_stage(
            run,
            role,
            PretrainingLoss(model, goal),
            model,
            batches,
            args,
            rates={weight: rate for name, weight in model.named_parameters() if "pooler" not in name},
            seconds=seconds,
            warmup_steps=WARMUP_STEPS,
            callback=lambda trainer: ValidationCurve(trainer, validation),
        )
        results["models"][role] = {"type": config.model_type, "parameters": model.num_parameters()} | record
        return model

    def save(folder: Path) -> None:
        model.save_pretrained(folder)
        saved = load_tokenizer(corpus)
        if saved.pad_token is None:  # GPT-2's tokenizer has none, and could then not pad a batch
            saved.pad_token = saved.eos_token
        save_unlimited_tokenizer(saved, folder)
        write_json(folder / RESULTS, results)
        write_pretraining_card(folder, public_name(out), results, saved.special_tokens_map.get("mask_token"))

    def finish() -> dict[str, Any]:
        with run.finish() as folder:
            save(folder)
        return results

    command = [results, baseline, settings_to_resume(args)]
    with Run(out, command, overwrite=overwrite, data=[data], models=[config, tokenizer]) as run:
        if run.already_finished:
            return run.results()
        run.start(model_config.to_dict(), given, run.on_main(lambda: hash_texts(data, texts())))
        corpus = run.stage("corpus")
        numbers = range(run.on_main(lambda: tokenize(corpus)) // block)
        held = min(HELD_BACK_ROWS, len(numbers) // 10)
        words, blocks = load_tokenizer(corpus), partial(PackedBlocks, corpus / "ids", block)
        batches = goal.batches(blocks(numbers[held:]), words, rows, args.seed)
        held_back = goal.batches(blocks(numbers[:held]), words, 8, 0)
        validation = [held_back[number] for number in range(math.ceil(held / 8))]

        results |= {"device": describe_device(args), "corpus_tokens": (len(numbers) - held) * block, "models": {}}
        sized = for_tokenizer(model_config, words)
        baseline_config = baseline_of(sized, baseline, goal, words, length) if baseline else None
        model = train("model", sized)
        if baseline_config is not None:
            run.deliver_early(save)
            train("baseline", baseline_config)
        return run.on_main(finish)
