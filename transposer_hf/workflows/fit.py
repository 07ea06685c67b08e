"""Training and scoring one loaded model on prepared splits."""

import time
from typing import Any

import numpy as np
from datasets import Dataset, DatasetDict
from torch import nn
from transformers import PreTrainedTokenizerBase, TrainingArguments

from ..engine.checkpoints import BEST_EPOCH
from ..engine.task_trainer import BestEpoch, TaskTrainer
from ..runtime.batches import infer, outputs_of
from ..storage.heads import logits_layer
from ..tasks import Example, Task, encode
from ..tasks.calibration import temperature
from ..tasks.examples import IGNORED

HEAD_BOOST = 10.0  # a new head's learning rate, as a multiple of a pretrained encoder's


def fit(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    task: Task,
    splits: DatasetDict,
    args: TrainingArguments,
    *,
    limit: int | None = None,
    head_boost: float = HEAD_BOOST,
    title: str = "Training",
) -> dict[str, Any]:
    """Train `model`, keep its best epoch and calibrate it on the validation rows, and score it on the test rows.

    Args:
        model: Any module that takes a padded batch and the task's targets, and returns a mapping with the mean
            `loss` (given targets) and `logits`, as the task's Auto class does.
        splits: `train`, `validation` and `test` with the columns `text`, `label` and perhaps `pair`, as from `prepare`.
        args: The recipe. Its `output_dir` takes the checkpoints, and a run found there is resumed.
        limit: Where to cut texts, in tokens.
        head_boost: How many times the learning rate the parameters named `classifier` or `qa_outputs` get.
    """
    cut: dict[str, int] = {}

    def tokenize(split: str) -> list[Example]:
        table: Dataset = splits[split]
        pairs = table["pair"][:] if "pair" in table.column_names else None
        examples = list(encode(tokenizer, table["text"][:], pairs, limit))
        cut[split] = sum(example.cut for example in examples)
        return examples

    def validate() -> dict[str, Any]:
        predictions, decisions = [None] * len(validation), []
        for index, values in outputs_of(model, task, validation, tokenizer.pad_token_id):
            predictions[index] = task.decode(validation[index], values)[0]
            decisions.append(task.decisions(validation[index], values))
        scores = task.score(predictions, splits["validation"]["label"][:])
        trainer.log({f"eval_{name}": value for name, value in scores.items()})
        return {"validation": scores, "temperature": temperature(decisions)}

    train, validation = tokenize("train"), tokenize("validation")
    start = time.perf_counter()
    test = tokenize("test")
    tokenizing = time.perf_counter() - start
    for example, label in zip(
        train + validation, splits["train"]["label"][:] + splits["validation"]["label"][:], strict=True
    ):
        example.targets = task.targets(example, label)
    # A batch in which no token has a label would have a loss of NaN.
    train = [example for example in train if np.any(example.targets.get("labels") != IGNORED)]
    trainer = TaskTrainer(model, args, train, tokenizer.pad_token_id, head_boost, title)
    best_epoch = BestEpoch(model, validate, task.main_metric, trainer.folder / BEST_EPOCH)
    trainer.add_callback(best_epoch)
    trainer.train()
    train_seconds = trainer.seconds

    trainer.accelerator.wait_for_everyone()
    trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)  # score in float32, as `predict` runs
    best = best_epoch.load()
    model.load_state_dict(best.pop("weights"))
    try:
        for weight in logits_layer(model).parameters():  # so that `pipeline` and other callers get calibrated scores
            weight.data /= best["temperature"]
    except ValueError:  # a user's module that does not end in a linear layer stays uncalibrated
        best["temperature"] = 1.0
    start = time.perf_counter()
    outputs, references = infer(model, task, test, tokenizer.pad_token_id), splits["test"]["label"][:]
    texts_per_second = len(outputs) / (tokenizing + time.perf_counter() - start)
    return {
        **task.assess(outputs, references),
        **best,
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "train_seconds": train_seconds,
        "texts_per_second": texts_per_second,
        "cut": cut,
    }
