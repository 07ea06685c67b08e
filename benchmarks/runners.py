"""Each way to run a model on texts. All of them include tokenizing, and give every model the same batches."""

from collections.abc import Callable, Mapping
from functools import partial
from inspect import signature
from typing import Any

import torch
from accelerate import PartialState
from datasets import Dataset
from sentence_transformers import SentenceTransformer
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForSequenceClassification, PrinterCallback, Trainer, pipeline

from training.evaluation.control import control
from transposer_hf.engine.arguments import training_arguments
from transposer_hf.storage.loading import load_model
from transposer_hf.tasks import Embedding

from .meters import Figures, compare, once, transposer
from .peers import of_minis_shape
from .stock import BERT, POSITIONS, Stock, Workload

Runner = Callable[[list[str], int], Any]  # takes the texts and a batch size

CONTROL, RANDOM = "control", ("ModernBERT", "FNet")
TURNS = 4
FIRST = ["A first text brings the weights into memory."]


def embedder(stock: Stock, network: nn.Module) -> Runner:
    device, takes = next(network.parameters(), torch.empty(0)).device, signature(network.forward).parameters

    @torch.no_grad()
    def run(texts: list[str], rows: int) -> Tensor:
        vectors = []
        for start in range(0, len(texts), rows):
            batch = stock.tokenizer(texts[start : start + rows], padding=True, return_tensors="pt").to(device)
            # FNet has no mask, and ModernBERT no token types. A graph picks its inputs itself.
            output = network(**({name: x for name, x in batch.items() if name in takes} or batch))
            vectors.append(Embedding().select(output, batch["attention_mask"]))
        return torch.cat(vectors)

    return run


def plain(stock: Stock, name: str, dtype: torch.dtype = torch.float32) -> Runner:
    if name in RANDOM:
        network = of_minis_shape(name, POSITIONS[BERT])
    elif name == CONTROL:
        network = control(load_model(AutoModel, stock.source(BERT)))
    else:
        network = load_model(AutoModel, stock.source(name))
    return embedder(stock, network.to(PartialState().device, dtype))


def exported(stock: Stock, name: str, form: str) -> Runner:
    return embedder(stock, stock.exported(name, form))


def piped(stock: Stock, name: str) -> Runner:
    """It returns tensors, since lists of every token's state would take longer than the model."""
    run = pipeline("feature-extraction", stock.source(name), device=PartialState().device, dtype=torch.float32)
    return lambda texts, rows: run(texts if len(texts) > 1 else texts[0], batch_size=rows, return_tensors=True)


def sentence_encoder(stock: Stock, name: str) -> Runner:
    model = SentenceTransformer(stock.source(name), device=str(PartialState().device))
    return lambda texts, rows: model.encode(texts, batch_size=rows)


def take_turns(stock: Stock, runners: Mapping[str, Runner], work: Workload) -> dict[str, Figures]:
    """The seconds are for one pass over the texts."""

    def turn(run: Runner, texts: list[str]) -> None:
        for _ in range(work.calls):
            run(texts, work.batch_size)

    size = -(-len(work.texts) // (TURNS * work.batch_size)) * work.batch_size
    parts = [work.texts[start : start + size] for start in range(0, len(work.texts), size)]
    for run in runners.values():
        run(FIRST, 1)
    jobs = {name: [partial(turn, run, stock.as_read_by(name, part)) for part in parts] for name, run in runners.items()}
    found = compare(jobs, stock.rounds * (3 if len(parts) == 1 else 1))
    return {name: figures | {"seconds": figures["seconds"] / work.calls} for name, figures in found.items()}


def labelled(texts: list[str]) -> Dataset:
    return Dataset.from_dict({"text": texts, "label": [row % 2 for row in range(len(texts))]})


def trainer(stock: Stock, name: str, work: Workload) -> Figures:
    """One epoch in float32, after one step on another text."""
    model = load_model(AutoModelForSequenceClassification, stock.source(name), new_head=True)
    args = training_arguments(stock.scratch(), num_train_epochs=1, bf16=False, disable_tqdm=True)
    args.per_device_train_batch_size, args.train_sampling_strategy = work.batch_size, "sequential"

    def train(texts: list[str]) -> None:
        rows = [{**stock.tokenizer(row["text"]), "label": row["label"]} for row in labelled(texts)]
        stock_trainer = Trainer(model, args, train_dataset=rows, processing_class=stock.tokenizer)
        stock_trainer.remove_callback(PrinterCallback)
        stock_trainer.train()

    train(FIRST)
    return once(partial(train, stock.as_read_by(name, work.texts)))


def finetune(stock: Stock, name: str, work: Workload) -> Figures:
    """One epoch with the command's own batches and precision. It validates and tests on two short texts each."""
    folder = stock.scratch()
    held_out = {split: [f"One {split} text.", f"Another {split} text."] for split in ("validation", "test")}
    for split, texts in {"train": stock.as_read_by(name, work.texts), **held_out}.items():
        labelled(texts).to_parquet(folder / "data" / f"{split}.parquet")
    options = ("--model", stock.source(name), "--epochs", "1", "--text", "text", "--label", "label")
    return transposer("finetune", folder / "data", "--out", folder / "model", *options)


def predict(stock: Stock, name: str, work: Workload) -> Figures:
    folder = stock.scratch()
    Dataset.from_dict({"text": stock.as_read_by(name, work.texts)}).to_parquet(folder / "texts.parquet")
    return transposer("predict", stock.source(name), folder / "texts.parquet", "--out", folder / "vectors.parquet")
