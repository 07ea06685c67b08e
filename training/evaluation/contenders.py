"""Fine-tuning any of the compared models with the default recipe of `finetune`."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import nn
from transformers import PreTrainedTokenizerBase, set_seed

from transposer_hf.engine.task_model import default_pooling, load_for_task
from transposer_hf.storage.loading import load_config, load_tokenizer
from transposer_hf.workflows.finetune import recipe
from transposer_hf.workflows.fit import fit
from transposer_hf.workflows.tables import Prepared

from ..jobs import TEACHER
from .windows import WINDOW, PooledBert


@dataclass(frozen=True)
class Contender:
    model: str | Path
    limit: int | None = None  # where texts are cut
    layers: int | None = None
    pooling: str | None = None

    def finetune(
        self, prepared: Prepared, seed: int, **settings: Any
    ) -> tuple[nn.Module, PreTrainedTokenizerBase, dict[str, Any]]:
        """The trained model, its tokenizer and its scores. `settings` go to `recipe`.

        Times are left out, since jobs may share a device.
        """
        task, splits = prepared.task, prepared.splits
        pooling = self.pooling or default_pooling(splits)
        set_seed(seed)
        network: nn.Module
        # BERT's own head, on the first token, would be a handicap.
        if task.problem_type and load_config(self.model).model_type != "transposer":
            network, tokenizer = PooledBert(self.model, task, pooling), load_tokenizer(self.model)
        else:
            network, tokenizer = load_for_task(task, self.model, layers=self.layers, new_pooling=pooling)
        with TemporaryDirectory() as folder:
            args = recipe(folder, len(splits["train"]), seed=seed, **settings)
            args.disable_tqdm = True
            result = fit(network, tokenizer, task, splits, args, limit=self.limit)
        rows = {split: len(table) for split, table in splits.items()}
        kept = {name: result[name] for name in ("scores", "validation", "best_epoch", "cut")}
        return network, tokenizer, kept | {"rows": rows, "epochs": args.num_train_epochs, "bfloat16": args.bf16}


CUT_TEACHER = Contender(TEACHER, limit=WINDOW)
