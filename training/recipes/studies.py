"""Architectures pretrained side by side: one tokenizer, the same batches, and as many parameters as a `small` one."""

import argparse
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from transposer_hf import pretrain
from transposer_hf.pretraining.objectives import OBJECTIVES
from transposer_hf.pretraining.packing import train_tokenizer
from transposer_hf.pretraining.sizes import SIZES, as_large_as, baseline_of, changed, for_tokenizer
from transposer_hf.storage.loading import load_tokenizer
from transposer_hf.workflows.pretrain import texts_of

from ..jobs import Job
from ..rates import with_search
from ..sources import location

SIZE = SIZES["small"]


@dataclass(frozen=True)
class Study:
    name: str
    objective: str
    transposers: Mapping[str, Mapping[str, Any]]  # each one's config fields. They run beside the objective's baselines
    tokens: int
    search_tokens: int  # in each run of the search for a learning rate
    overrides: Mapping[str, float] = field(default_factory=dict)  # see `with_search`

    @property
    def models(self) -> list[str]:
        return [*self.transposers, *OBJECTIVES[self.objective].baselines]

    def config(self, model: str, tokenizer: PreTrainedTokenizerBase) -> PreTrainedConfig:
        goal, ours = OBJECTIVES[self.objective], for_tokenizer(SIZE.config(), tokenizer)
        if model in self.transposers:
            return as_large_as(ours, changed(ours, **self.transposers[model]), goal.model)
        return baseline_of(ours, model, goal, tokenizer, SIZE.length)

    def tokenizer(self, options: argparse.Namespace) -> Path:
        folder = options.runs / self.name / "tokenizer"
        if not folder.exists():
            texts = texts_of(location("wikipedia", options.data_root), (), None, 0)
            blank = OBJECTIVES[self.objective].blank_tokenizer()
            train_tokenizer(blank, texts, SIZE.vocabulary).save_pretrained(folder)
        return folder

    def train(self, options: argparse.Namespace, model: str, rate: float, briefly: bool) -> dict[str, Any]:
        suffix = f"-{rate}" if briefly else "" if self.overrides.get(model, rate) == rate else f"-{rate}-full"
        out, words = options.runs / self.name / f"{model}{suffix}", self.tokenizer(options)
        if not (out / "results.json").exists():
            pretrain(
                location("wikipedia", options.data_root),
                out,
                objective=self.objective,
                tokens=self.search_tokens if briefly else self.tokens,
                config=self.config(model, load_tokenizer(words)),
                tokenizer=words,
                learning_rate=rate,
            )
        results = json.loads((out / "results.json").read_text())
        taken = results["models"]["model"]
        curve = {point["tokens"]: point["validation_loss"] for point in taken["curve"]}
        kept = {"recipe": results["recipe"], "device": results["device"], "parameters": taken["parameters"]}
        return kept | {"loss": curve[max(curve)]} | ({} if briefly else {"curve": curve})

    def run(self, options: argparse.Namespace) -> dict[str, Job]:
        self.tokenizer(options)  # once, before the workers want it
        return with_search(self.models, partial(self.train, options), self.name, options, self.overrides)
