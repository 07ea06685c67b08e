"""Fine-tuning any of the compared models with the default recipe of `finetune`."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import torch
import torch.nn.functional as F
from datasets import DatasetDict
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase, set_seed
from transformers.modeling_outputs import BaseModelOutput

from transposer_hf.engine.task_model import default_pooling, load_for_task
from transposer_hf.storage.loading import load_config, load_tokenizer
from transposer_hf.workflows.finetune import recipe
from transposer_hf.workflows.fit import fit
from transposer_hf.workflows.tables import Prepared

from ..jobs import TEACHER
from .windows import WINDOW, PooledBert

IDLE_VALIDATION_ROWS = 16  # for a run of one epoch, which has no epoch to choose


def fill_every_row(encoder: Any, length: int) -> None:
    """Make an FNet repeat each text until its row has `length` tokens.

    It has no mask, and its Fourier transform mixes tokens differently at each length, so it knows only the rows of its
    pretraining: of one length, and full of text. Padding tokens would do as much harm as another length.
    """
    forward = encoder.forward

    def filled(input_ids: Tensor, token_type_ids: Tensor | None = None, **_: Any) -> BaseModelOutput:
        repeated = (input_ids[:, 1:] != encoder.config.pad_token_id).sum(1, keepdim=True)  # all but the first token
        places = F.pad(1 + torch.arange(length - 1, device=input_ids.device) % repeated, (1, 0))  # [B, length]
        types = None if token_type_ids is None else token_type_ids.gather(1, places)
        return BaseModelOutput(forward(input_ids.gather(1, places), types)[0][:, : input_ids.shape[1]])

    encoder.forward = filled


@dataclass(frozen=True)
class Contender:
    model: str | Path
    limit: int | None = None  # where texts are cut
    layers: int | None = None
    pooling: str | None = None
    fixed_length: int | None = None  # that every text is cut to or repeated up to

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
        if self.fixed_length:
            fill_every_row(cast(Any, network).base_model, self.fixed_length)
        with TemporaryDirectory() as folder:
            args = recipe(folder, len(splits["train"]), seed=seed, **settings)
            args.disable_tqdm = True
            if args.num_train_epochs <= 1:
                few = splits["validation"].select(range(len(splits["validation"]))[:IDLE_VALIDATION_ROWS])
                splits = DatasetDict(splits, validation=few)
            result = fit(network, tokenizer, task, splits, args, limit=self.fixed_length or self.limit)
        rows = {split: len(table) for split, table in splits.items()}
        kept = {name: result[name] for name in ("scores", "validation", "best_epoch", "cut")}
        return network, tokenizer, kept | {"rows": rows, "epochs": args.num_train_epochs, "bfloat16": args.bf16}


CUT_TEACHER = Contender(TEACHER, limit=WINDOW)
