"""Fine-tune a model on a table, beside its baselines."""

import json
import logging
import math
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from datasets import DatasetDict
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments, set_seed
from transformers.tokenization_utils_base import VERY_LARGE_INTEGER

from ..data.tables import Data, data_name
from ..engine import tfidf
from ..engine.arguments import SEED, adopt, describe_device, training_arguments
from ..engine.runs import COMPLETE, Run, check_positive
from ..engine.scope import announce, command_scope
from ..reports.finetuning import describe_plan, write_finetuning_card
from ..runtime.batches import length_limit
from ..runtime.limits import check_lengths, vocabulary_advice
from ..storage import hub
from ..storage.files import write_json
from ..storage.heads import last_linear
from ..storage.loading import as_encoder, is_on_hub, load_config, load_model, load_tokenizer, public_name
from ..tasks import Task
from .fit import HEAD_BOOST, fit
from .tables import prepare

logger = logging.getLogger(__name__)

LEARNING_RATE = 1e-4
RANDOM_START_LEARNING_RATE = 5e-4
BATCH_SIZE = 32
WARMUP = 0.1


def default_pooling(splits: DatasetDict) -> str:
    """Of a new sequence head. A mean drowns one deciding sentence in a long text, but compares two texts better."""
    return "mean" if "pair" in splits["train"].column_names else "max"


def default_epochs(rows: int, batch_size: int = BATCH_SIZE) -> int:
    """Enough for about 400 steps, from 2 to 20."""
    return min(max(math.ceil(400 / math.ceil(rows / batch_size)), 2), 20)


def recipe(
    output_dir: str | Path,
    rows: int,
    *,
    epochs: float | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    args: TrainingArguments | None = None,
) -> TrainingArguments:
    """The default recipe for `rows` training rows, or else a copy of `args`, with the given values in place."""
    if args is None:
        args = training_arguments(output_dir, learning_rate=LEARNING_RATE, warmup_steps=WARMUP, weight_decay=0.01)
        batch_size = batch_size or BATCH_SIZE
        epochs = epochs or default_epochs(rows, batch_size)
    args = adopt(args)
    args.output_dir = str(output_dir)
    args.num_train_epochs = epochs or args.num_train_epochs
    args.learning_rate = learning_rate or args.learning_rate
    args.seed = args.seed if seed is None else seed
    if batch_size:
        args.per_device_train_batch_size = math.ceil(batch_size / replicas(args))
    return args


def replicas(args: TrainingArguments) -> int:
    """How many per-device batches make a step."""
    return args.world_size * args.gradient_accumulation_steps


def load_for_task(
    task: Task,
    model: str | Path,
    *,
    config: PreTrainedConfig | None = None,
    layers: int | None = None,
    pooling: str | None = None,
    new_pooling: str = "max",
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """`model` under the task's head, or with `config` random weights of that shape, and `model`'s tokenizer.

    Without `pooling`, a classifier keeps its own, and any other Transposer gets `new_pooling`.
    """
    tokenizer, shape = load_tokenizer(model), config or load_config(model)
    options = task.head_options()
    if layers is not None:
        if not 1 <= layers <= shape.num_hidden_layers:
            raise ValueError(f"--layers is {layers}, and the model has {shape.num_hidden_layers}. Choose at most that.")
        options["num_hidden_layers"] = layers
    if shape.model_type == "transposer":
        as_encoder(shape, "finetune")
        has_head = any(name.endswith("ForSequenceClassification") for name in shape.architectures or [])
        if task.problem_type is not None:
            options["pooling"] = pooling or (shape.pooling if has_head else new_pooling)
        options["mixers"] = shape.layer_mixers[:layers]
        tokenizer.model_max_length = VERY_LARGE_INTEGER  # or a borrowed tokenizer would bring its model's limit
    elif pooling is not None:
        raise ValueError(f"Only a Transposer's pooling can be chosen, and the model is a {shape.model_type}.")

    if config is not None:
        options |= {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    keeps_head = task.suits_head(shape)
    shape = type(shape).from_dict(shape.to_dict() | options)
    if config is not None:
        return task.auto_class.from_config(shape, dtype=torch.float32, trust_remote_code=False), tokenizer
    network = load_model(task.auto_class, model, config=shape, new_head=True)
    if not keeps_head:  # one of the same size would have loaded, whatever it meant
        for name, weight in last_linear(network).named_parameters():
            torch.nn.init.normal_(weight, std=0.02 if name == "weight" else 0)
    return network, tokenizer


@command_scope()
def finetune(
    data: Data,
    out: str | Path,
    *,
    model: str | Path = "mini",
    baseline: str | Path | None = None,
    task: str | None = None,
    text: Sequence[str] = (),
    pair: str | None = None,
    label: str | None = None,
    test: Data | None = None,
    encoding: str | None = None,
    epochs: float | None = None,
    max_rows: int | None = None,
    layers: int | None = None,
    seed: int | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    config: str | Path | None = None,
    pooling: str | None = None,
    push_to_hub: str | None = None,
    public: bool = False,
    overwrite: bool = False,
    args: TrainingArguments | None = None,
) -> dict[str, Any]:
    """Fine-tune `model` on `data`, save it in `out`, and return what is written to `results.json` there.

    An interrupted run resumes when it is called again with the same arguments.

    Args:
        data: A file, a folder, a Hub id or a `DatasetDict`.
        model: `mini`, a folder or a Hub id.
        baseline: Another model to train on the same rows with the same recipe. It is scored but not saved.
        task: A key of `TASKS`. Like the columns `text`, `pair` and `label`, it is found from the data if not given.
        test: The rows to score, in place of the data's test split or of held-out rows.
        max_rows: Train on a sample of this many rows.
        layers: Keep the first layers of `model`. The baseline stays whole.
        batch_size: Rows a step, over all devices.
        config: A config file or folder. Both models then start from random weights, and `model` gives the tokenizer.
        pooling: `mean`, `max` or `first`, for a Transposer's sequence head.
        push_to_hub: A repository for the result, private unless `public`.
        args: A recipe in place of the default. `epochs`, `seed`, `learning_rate` and `batch_size` override it.
    """
    check_positive(epochs=epochs, max_rows=max_rows, learning_rate=learning_rate, batch_size=batch_size)
    if seed is None:
        seed = SEED if args is None else args.seed
    prepared = prepare(
        data, task=task, text=text, pair=pair, label=label, test=test, encoding=encoding, max_rows=max_rows, seed=seed
    )
    job, splits = prepared.task, prepared.splits
    shape = None if config is None else load_config(Path(config))
    if shape is not None and args is None:
        learning_rate = learning_rate or RANDOM_START_LEARNING_RATE
    head_boost = HEAD_BOOST if shape is None else 1.0
    args = recipe(
        out,
        len(splits["train"]),
        epochs=epochs,
        learning_rate=learning_rate,
        batch_size=batch_size,
        seed=seed,
        args=args,
    )

    # Both are loaded now, so that a mistyped baseline is found before anything trains.
    set_seed(seed)
    load = partial(load_for_task, job, new_pooling=default_pooling(splits))
    models = {"model": load(model, config=shape, layers=layers, pooling=pooling)}
    names = {"model": public_name(model) if shape is None else shape.model_type}
    if baseline is not None:
        set_seed(seed)
        models["baseline"] = load(baseline, config=None if shape is None else load_config(baseline))
        names["baseline"] = public_name(baseline)

    network, tokenizer = models["model"]
    for split, table in splits.items():
        texts = (table[column][:] for column in ("text", "pair") if column in table.column_names)
        check_lengths(
            network.config, tokenizer, zip(*texts, strict=True), split == "train", table["origin"].__getitem__
        )
    if model == "mini" and args.should_save and (advice := vocabulary_advice(tokenizer, splits["train"]["text"][:])):
        logger.warning(advice)

    results: dict[str, Any] = {
        "task": job.name,
        "metric": job.main_metric,
        "data": data_name(data),
        "columns": prepared.columns.to_dict(),
        "labels": job.labels,
        "rows": {split: len(table) for split, table in splits.items()},
        "skipped": prepared.skipped,
        "recipe": {
            "epochs": args.num_train_epochs,
            "batch_size": args.per_device_train_batch_size * replicas(args),
            "learning_rate": args.learning_rate,
            "head_learning_rate": args.learning_rate * head_boost,
            "seed": seed,
            "pretrained": shape is None,
        },
    }
    command = {
        "results": results,
        "rows": prepared.digest(),
        "models": [names, *(network.config.to_dict() for network, _ in models.values())],
        "args": {name: value for name, value in args.to_dict().items() if name not in ("output_dir", "local_rank")},
    }
    run = Run(out, command, overwrite=overwrite)
    if push_to_hub is not None and run.is_main:
        push_to_hub = hub.open_repository(push_to_hub, public=public)

    announce(describe_plan(results))
    results["device"], results["models"] = describe_device(args), {}
    for role in list(models):
        network, tokenizer = models.pop(role)  # so that the first is freed before the second trains
        stage = run.stage(role)
        if not (stage / COMPLETE).exists():
            args.output_dir = str(stage)
            limit = length_limit(network.config, tokenizer)
            result = fit(network, tokenizer, job, splits, args, limit=limit, head_boost=head_boost, title=names[role])
            if run.is_main:
                if role == "model":
                    job.finish(network)
                    network.config.update({"columns": results["columns"]})  # for `predict`
                    network.save_pretrained(stage / "saved")
                    tokenizer.save_pretrained(stage / "saved")
                write_json(stage / COMPLETE, {"name": names[role], "type": network.config.model_type} | result)
        run.processes.wait_for_everyone()
        results["models"][role] = json.loads((stage / COMPLETE).read_text(encoding="utf-8"))
    run.processes.wait_for_everyone()

    if run.is_main:
        if tfidf.applies(job, splits):
            results["models"]["tfidf"] = tfidf.fit_tfidf(job, splits)
        from_hub = shape is None and is_on_hub(model)
        with run.finish() as folder:
            shutil.copytree(run.stage("model") / "saved", folder, dirs_exist_ok=True)
            write_json(folder / "results.json", results)
            name = push_to_hub or public_name(out)
            write_finetuning_card(folder, name, job, results, base_model=str(model) if from_hub else None)
            if push_to_hub is not None:  # while the run is unfinished, so that the same command retries an upload
                hub.upload(folder, push_to_hub)
    (results,) = broadcast_object_list([results])
    return results
