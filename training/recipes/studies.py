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

from ..jobs import Job
from ..rates import FIRST_RATE, best_rate, losses_of, search_rates
from ..sources import location

SIZE = SIZES["small"]


def finalists(chosen: float) -> list[float]:
    """The rates to train at in full. A short search can favour too high a rate, so the usual one runs too."""
    return sorted({chosen, FIRST_RATE})


@dataclass(frozen=True)
class Study:
    name: str
    objective: str
    transposers: Mapping[str, Mapping[str, Any]]  # each one's config fields. They run beside the objective's baselines
    tokens: int
    search_tokens: int  # in each run of the search for a learning rate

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

    def folder(self, options: argparse.Namespace, model: str, rate: float, briefly: bool = False) -> Path:
        return options.runs / self.name / ("search" if briefly else "") / f"{model}-{rate}"

    def train(self, options: argparse.Namespace, model: str, rate: float, briefly: bool) -> dict[str, Any]:
        out, words = self.folder(options, model, rate, briefly), self.tokenizer(options)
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
        """Run the search, and return its jobs with those of the full runs."""
        self.tokenizer(options)  # once, before the workers want it
        jobs, chosen = search_rates(self.models, partial(self.train, options, briefly=True), self.name, options)
        return jobs | {
            f"train.{model}.{rate}": partial(self.train, options, model, rate, briefly=False)
            for model in chosen
            for rate in finalists(chosen[model])
        }

    def best_rates(self, results: Mapping[str, Any]) -> dict[str, float]:
        """For each model that has been trained in full, the rate of its best such run."""
        return {model: best_rate(losses) for model in self.models if (losses := losses_of(model, results, "train"))}
