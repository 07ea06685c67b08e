"""Fine-tune a model on a table, beside its baselines."""

import logging
import math
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments, set_seed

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
from ..storage.sentence_files import named_prompts
from ..tasks.retrieval import RETRIEVAL, complete_splits
from ..tasks.retrieval_data import beir_parts, read_collection
from .fit import HEAD_BOOST, fit
from .tables import Prepared, prepare

logger = logging.getLogger(__name__)

LEARNING_RATE = 1e-4
RANDOM_START_LEARNING_RATE = 5e-4
BATCH_SIZE = 32
WARMUP = 0.1

type Loaded = tuple[PreTrainedModel, PreTrainedTokenizerBase]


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


class Training(Protocol):
    """What differs between training a task's head and training for retrieval. Each has its own form of loaded model."""

    rows: int  # in an epoch
    texts: Sequence[Any]  # to check the vocabulary on
    learning_rate: float  # the default
    has_lexical_baseline: bool
    divides_batch: bool  # among the devices, which gives the same step only if its rows do not meet in the loss

    def describe_data(self) -> dict[str, Any]:
        """The fields of results.json that come from the data."""

    def describe_recipe(self, args: TrainingArguments) -> dict[str, Any]:
        """The settings that only this kind of training has."""

    def describe_plan(self, results: dict[str, Any]) -> str: ...

    def digest(self) -> str:
        """A hash of the data."""

    def load(self, model: str | Path, role: str) -> Any:
        """Load the `model` or the `baseline`, and refuse texts that are too long for it."""

    def inputs(self, loaded: Any) -> tuple[Any, ...]:
        """The network, the tokenizer, and whatever else must be unchanged for a run to resume."""

    def fit(self, loaded: Any, args: TrainingArguments, title: str) -> dict[str, Any]: ...

    def save(self, loaded: Any, folder: Path) -> None: ...

    def lexical_baseline(self) -> dict[str, Any]:
        """The figures of a method that only counts words, under its role."""

    def write_card(self, folder: Path, name: str, results: dict[str, Any], base_model: str | None) -> None: ...


class HeadTraining:
    """The `Training` of a task's head. A loaded model is a network and its tokenizer."""

    divides_batch = True

    def __init__(
        self, prepared: Prepared, config: PreTrainedConfig | None, layers: int | None, pooling: str | None
    ) -> None:
        self.prepared, self.task, self.splits = prepared, prepared.task, prepared.splits
        self.config, self.layers, self.pooling = config, layers, pooling
        self.rows, self.texts = len(self.splits["train"]), self.splits["train"]["text"]
        self.learning_rate = LEARNING_RATE if config is None else RANDOM_START_LEARNING_RATE
        self.head_boost = HEAD_BOOST if config is None else 1.0
        self.has_lexical_baseline = tfidf.applies(self.task, self.splits)

    def describe_data(self) -> dict[str, Any]:
        return {
            "task": self.task.name,
            "metric": self.task.main_metric,
            "columns": self.prepared.columns.to_dict(),
            "labels": self.task.labels,
            "rows": {split: len(table) for split, table in self.splits.items()},
            "skipped": self.prepared.skipped,
        }

    def describe_recipe(self, args: TrainingArguments) -> dict[str, Any]:
        return {"head_learning_rate": args.learning_rate * self.head_boost}

    describe_plan = staticmethod(describe_plan)

    def digest(self) -> str:
        return self.prepared.digest()

    def load(self, model: str | Path, role: str) -> Loaded:
        load = partial(load_for_task, self.task, model, new_pooling=default_pooling(self.splits))
        if role == "baseline":
            return load(config=None if self.config is None else load_config(model))
        network, tokenizer = load(config=self.config, layers=self.layers, pooling=self.pooling)
        check_split_lengths(network.config, tokenizer, self.splits)
        return network, tokenizer

    def inputs(self, loaded: Loaded) -> tuple[Any, ...]:
        return loaded

    def fit(self, loaded: Loaded, args: TrainingArguments, title: str) -> dict[str, Any]:
        limit = length_limit(loaded[0].config, loaded[1])
        return fit(*loaded, self.task, self.splits, args, limit=limit, head_boost=self.head_boost, title=title)

    def save(self, loaded: Loaded, folder: Path) -> None:
        network, tokenizer = loaded
        self.task.finish(network)
        network.config.update({"columns": self.prepared.columns.to_dict()})  # for `predict`
        network.save_pretrained(folder)
        tokenizer.save_pretrained(folder)

    def lexical_baseline(self) -> dict[str, Any]:
        return {"tfidf": tfidf.fit_tfidf(self.task, self.splits)}

    def write_card(self, folder: Path, name: str, results: dict[str, Any], base_model: str | None) -> None:
        write_finetuning_card(folder, name, self.task, results, base_model)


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
    prompt: str | Sequence[str] = (),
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
            With `retrieval`, `text` is the query, `pair` the document, and `label` any column of relevance.
        label: The label's column, or one column for each class.
        test: The rows to score, in place of the data's test split or of held-out rows.
        max_rows: Train on a sample of this many rows.
        layers: Keep the first layers of `model`. The baseline stays whole.
        batch_size: Rows a step, over all devices. For retrieval it counts documents, on each device.
        config: A config file or folder. Both models then start from random weights, and `model` gives the tokenizer.
        pooling: `mean`, `max` or `first`, for a Transposer's sequence head.
        prompt: For retrieval, what `model` expects before a query, then before a document. It is saved with the model.
        push_to_hub: A repository for the result, private unless `public`.
        args: A recipe in place of the default. `epochs`, `seed`, `learning_rate` and `batch_size` override it.
    """
    check_positive(epochs=epochs, max_rows=max_rows, learning_rate=learning_rate, batch_size=batch_size)
    refuse_unsupported(args)
    if seed is None:
        seed = SEED if args is None else args.seed
    reading: dict[str, Any] = {"text": text, "pair": pair, "label": label, "test": test, "encoding": encoding}
    scratch_config = None if config is None else load_config(Path(config))
    training: Training
    if task == RETRIEVAL or (task is None and beir_parts(data)):
        from .finetune_retrieval import RetrievalTraining  # sentence-transformers is slow to import

        if any(option is not None for option in (layers, pooling, config)):
            raise ValueError(
                "For retrieval, the model is trained as it is. Leave out --layers, --pooling and --config."
            )
        collection = read_collection(data, **reading)
        complete_splits(collection, seed, max_rows)
        training = RetrievalTraining(collection, seed, named_prompts(prompt))
    elif prompt:
        raise ValueError("--prompt is for queries and documents. Leave it out, or pass --task retrieval.")
    else:
        prepared = prepare(data, task=task, max_rows=max_rows, seed=seed, **reading)
        training = HeadTraining(prepared, scratch_config, layers, pooling)
    if args is None:
        learning_rate = learning_rate or training.learning_rate
    overrides: dict[str, Any] = {"epochs": epochs, "learning_rate": learning_rate, "batch_size": batch_size}
    whole_batch = batch_size or (BATCH_SIZE if args is None else args.per_device_train_batch_size)
    args = recipe(out, training.rows, seed=seed, args=args, **overrides)
    if not training.divides_batch:
        args.per_device_train_batch_size = whole_batch
    sources = {"model": model} | ({} if baseline is None else {"baseline": baseline})
    names = {role: public_name(source) for role, source in sources.items()}
    if scratch_config is not None:
        names["model"] = scratch_config.model_type
    base_model = str(model) if config is None and is_on_hub(model) else None
    results: dict[str, Any] = {
        "data": data_name(data),
        **training.describe_data(),
        "recipe": {
            "epochs": args.num_train_epochs,
            "batch_size": args.per_device_train_batch_size * batches_per_step(args),
            "learning_rate": args.learning_rate,
            **training.describe_recipe(args),
            "seed": seed,
            "pretrained": config is None,
        },
    }

    def train(role: str) -> dict[str, Any]:
        loaded, stage = models.pop(role), run.stage(role)  # popped, to free it before the next trains
        if not is_complete(stage):
            args.output_dir = str(stage)
            result = training.fit(loaded, args, names[role])
            if run.is_main:
                if role == "model":
                    training.save(loaded, stage / "saved")
                network = training.inputs(loaded)[0]
                mark_complete(stage, {"name": names[role], "type": network.config.model_type} | result)
        return run.on_main(lambda: read_record(stage))

    def save(folder: Path) -> None:
        shutil.copytree(run.stage("model") / "saved", folder, dirs_exist_ok=True)
        write_json(folder / RESULTS, results)
        training.write_card(folder, push_to_hub or public_name(out), results, base_model)

    def finish() -> dict[str, Any]:
        if training.has_lexical_baseline:
            results["models"] |= training.lexical_baseline()
        with run.finish() as folder:
            save(folder)
            if push_to_hub is not None:  # while the run is unfinished, so that the same command retries an upload
                hub.upload(folder, push_to_hub)
        return results

    command = [results, training.digest(), names, layers, pooling, settings_to_resume(args)]
    with Run(out, command, overwrite=overwrite, data=[data, test], models=[model, baseline, config]) as run:
        if run.already_finished:
            return run.results()
        models: dict[str, Any] = {}
        for role, source in sources.items():  # both now, so that a mistyped baseline is found before anything trains
            set_seed(seed)
            models[role] = training.load(source, role)
        packaged = model in CHECKPOINTS and run.is_main
        if packaged and (advice := vocabulary_advice(training.inputs(models["model"])[1], training.texts[:])):
            logger.warning(advice)
        run.start(*(part for loaded in models.values() for part in training.inputs(loaded)))
        if push_to_hub is not None:
            push_to_hub = run.on_main(partial(hub.open_repository, push_to_hub, public=public))

        announce(training.describe_plan(results))
        results |= {"device": describe_device(args), "models": {"model": train("model")}}
        if baseline is not None or training.has_lexical_baseline:
            run.deliver_early(save)
        if baseline is not None:
            results["models"]["baseline"] = train("baseline")
        return run.on_main(finish)
