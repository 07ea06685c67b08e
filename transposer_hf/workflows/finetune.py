"""Fine-tune a model on a table, beside its baselines."""

import logging
import math
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from transformers import TrainingArguments, set_seed

from ..data.tables import Data, data_name
from ..engine import tfidf
from ..engine.arguments import (
    SEED,
    batches_per_step,
    check_positive,
    command_arguments,
    describe_device,
    refuse_unsupported,
    settings_to_resume,
)
from ..engine.checkpoints import is_complete, mark_complete, read_record
from ..engine.runs import RESULTS, Run
from ..engine.scope import announce, command_scope
from ..engine.task_model import check_split_lengths, default_pooling, load_for_task
from ..reports.finetuning import describe_plan, write_finetuning_card
from ..runtime.batches import length_limit
from ..runtime.limits import vocabulary_advice
from ..storage import hub
from ..storage.files import write_json
from ..storage.loading import is_on_hub, load_config, public_name
from ..storage.packaged import CHECKPOINTS
from .fit import HEAD_BOOST, fit
from .tables import prepare

logger = logging.getLogger(__name__)

LEARNING_RATE = 1e-4
RANDOM_START_LEARNING_RATE = 5e-4
BATCH_SIZE = 32
WARMUP = 0.1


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
        batch_size = batch_size or BATCH_SIZE
        epochs = epochs or default_epochs(rows, batch_size)
    args = command_arguments(output_dir, args, learning_rate=LEARNING_RATE, warmup_steps=WARMUP, weight_decay=0.01)
    args.num_train_epochs = epochs or args.num_train_epochs
    args.learning_rate = learning_rate or args.learning_rate
    args.seed = args.seed if seed is None else seed
    if batch_size:
        args.per_device_train_batch_size = math.ceil(batch_size / batches_per_step(args))
    return args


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
    label: str | Sequence[str] | None = None,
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
        model: A packaged checkpoint such as `mini`, a folder or a Hub id.
        baseline: Another model to train on the same rows with the same recipe. It is scored but not saved.
        task: A key of `TASKS`. Like the columns `text`, `pair` and `label`, it is found from the data if not given.
        label: The label's column, or one column for each class.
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
    refuse_unsupported(args)
    if seed is None:
        seed = SEED if args is None else args.seed
    prepared = prepare(
        data, task=task, text=text, pair=pair, label=label, test=test, encoding=encoding, max_rows=max_rows, seed=seed
    )
    splits = prepared.splits
    scratch_config = None if config is None else load_config(Path(config))
    if config is not None and args is None:
        learning_rate = learning_rate or RANDOM_START_LEARNING_RATE
    head_boost = HEAD_BOOST if config is None else 1.0
    overrides: dict[str, Any] = {"epochs": epochs, "learning_rate": learning_rate, "batch_size": batch_size}
    args = recipe(out, len(splits["train"]), seed=seed, args=args, **overrides)
    names = {"model": public_name(model) if scratch_config is None else scratch_config.model_type}
    if baseline is not None:
        names["baseline"] = public_name(baseline)
    base_model = str(model) if config is None and is_on_hub(model) else None
    results: dict[str, Any] = {
        "task": prepared.task.name,
        "metric": prepared.task.main_metric,
        "data": data_name(data),
        "columns": prepared.columns.to_dict(),
        "labels": prepared.task.labels,
        "rows": {split: len(table) for split, table in splits.items()},
        "skipped": prepared.skipped,
        "recipe": {
            "epochs": args.num_train_epochs,
            "batch_size": args.per_device_train_batch_size * batches_per_step(args),
            "learning_rate": args.learning_rate,
            "head_learning_rate": args.learning_rate * head_boost,
            "seed": seed,
            "pretrained": config is None,
        },
    }

    def train(role: str) -> dict[str, Any]:
        (network, tokenizer), stage = models.pop(role), run.stage(role)  # popped, to free it before the next trains
        if not is_complete(stage):
            args.output_dir, limit = str(stage), length_limit(network.config, tokenizer)
            result = fit(
                network, tokenizer, prepared.task, splits, args, limit=limit, head_boost=head_boost, title=names[role]
            )
            if run.is_main:
                if role == "model":
                    prepared.task.finish(network)
                    network.config.update({"columns": results["columns"]})  # for `predict`
                    network.save_pretrained(stage / "saved")
                    tokenizer.save_pretrained(stage / "saved")
                mark_complete(stage, {"name": names[role], "type": network.config.model_type} | result)
        return run.on_main(lambda: read_record(stage))

    def save(folder: Path) -> None:
        shutil.copytree(run.stage("model") / "saved", folder, dirs_exist_ok=True)
        write_json(folder / RESULTS, results)
        write_finetuning_card(folder, push_to_hub or public_name(out), prepared.task, results, base_model=base_model)

    def finish() -> dict[str, Any]:
        if tfidf.applies(prepared.task, splits):
            results["models"]["tfidf"] = tfidf.fit_tfidf(prepared.task, splits)
        with run.finish() as folder:
            save(folder)
            if push_to_hub is not None:  # while the run is unfinished, so that the same command retries an upload
                hub.upload(folder, push_to_hub)
        return results

    command = [results, prepared.digest(), names, layers, pooling, settings_to_resume(args)]
    with Run(out, command, overwrite=overwrite, data=[data, test], models=[model, baseline, config]) as run:
        if run.already_finished:
            return run.results()
        # Both are loaded now, so that a mistyped baseline is found before anything trains.
        set_seed(seed)
        load = partial(load_for_task, prepared.task, new_pooling=default_pooling(splits))
        models = {"model": load(model, config=scratch_config, layers=layers, pooling=pooling)}
        if baseline is not None:
            set_seed(seed)
            models["baseline"] = load(baseline, config=None if config is None else load_config(baseline))
        check_split_lengths(models["model"][0].config, models["model"][1], splits)
        packaged = model in CHECKPOINTS and run.is_main
        if packaged and (advice := vocabulary_advice(models["model"][1], splits["train"]["text"][:])):
            logger.warning(advice)
        run.start(*models["model"], *models.get("baseline", ()))
        if push_to_hub is not None:
            push_to_hub = run.on_main(partial(hub.open_repository, push_to_hub, public=public))

        announce(describe_plan(results))
        results |= {"device": describe_device(args), "models": {"model": train("model")}}
        if baseline is not None or tfidf.applies(prepared.task, splits):
            run.deliver_early(save)
        if baseline is not None:
            results["models"]["baseline"] = train("baseline")
        return run.on_main(finish)
