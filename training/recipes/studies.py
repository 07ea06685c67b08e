"""Architectures pretrained side by side: one tokenizer, the same batches, and as many parameters as a `small` one."""

import argparse
import json
from collections.abc import Mapping
from dataclasses import dataclass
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

from ..jobs import Job, with_search
from ..sources import location

SIZE = SIZES["small"]
RATES = (4e-4, 1e-3, 2.5e-3)
SEARCH_SHARE = 20  # a run of the search has this many times fewer tokens


@dataclass(frozen=True)
class Study:
    name: str
    objective: str
    mixers: Mapping[str, str | list[str]]  # of the Transposers, which run beside every baseline of the objective
    tokens: int

    @property
    def models(self) -> list[str]:
        return [*self.mixers, *OBJECTIVES[self.objective].baselines]

    def config(self, model: str, tokenizer: PreTrainedTokenizerBase) -> PreTrainedConfig:
        goal, ours = OBJECTIVES[self.objective], for_tokenizer(SIZE.config(), tokenizer)
        if model in self.mixers:
            return as_large_as(ours, changed(ours, mixers=self.mixers[model]), goal.model)
        return baseline_of(ours, model, goal, tokenizer, SIZE.length)

    def tokenizer(self, options: argparse.Namespace) -> Path:
        folder = options.runs / self.name / "tokenizer"
        if not folder.exists():
            texts = texts_of(location("wikipedia", options.data_root), (), None, 0)
            blank = OBJECTIVES[self.objective].blank_tokenizer()
            train_tokenizer(blank, texts, SIZE.vocabulary).save_pretrained(folder)
        return folder

    def train(self, options: argparse.Namespace, model: str, rate: float, briefly: bool) -> dict[str, Any]:
        out, words = options.runs / self.name / (f"{model}-{rate}" if briefly else model), self.tokenizer(options)
        if not (out / "results.json").exists():
            pretrain(
                location("wikipedia", options.data_root),
                out,
                objective=self.objective,
                tokens=self.tokens // (SEARCH_SHARE if briefly else 1),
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
        return with_search(self.models, RATES, partial(self.train, options), self.name, options)
