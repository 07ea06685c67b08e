"""English to German on Multi30k: a pure Transposer, a hybrid with cross-attention, and the classic Transformer.

They share the tokenizer, the batches, the steps and the number of parameters, and train with `Seq2SeqTrainer`.

Usage: python -m training.recipes.translation [--only PATTERN] [--workers N].
Writes model_cards/translation/results.json.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from sacrebleu import BLEU
from tokenizers.processors import TemplateProcessing
from transformers import (
    AutoModelForSeq2SeqLM,
    DataCollatorForSeq2Seq,
    PreTrainedTokenizerBase,
    PrinterCallback,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    set_seed,
)

from transposer_hf import TransposerConfig
from transposer_hf.engine.arguments import describe_device, training_arguments
from transposer_hf.pretraining.objectives import OBJECTIVES
from transposer_hf.pretraining.packing import train_tokenizer
from transposer_hf.pretraining.sizes import as_large_as, changed, for_tokenizer
from transposer_hf.storage.loading import load_tokenizer

from ..jobs import CARDS, parser, record, run_jobs
from ..rates import search_rates
from ..sources import load

SHAPE = TransposerConfig(
    hidden_size=256, num_hidden_layers=3, intermediate_size=512, num_heads=8, num_slots=32, type_vocab_size=0
)
MODELS: dict[str, dict[str, Any]] = {
    "pure": {},
    "hybrid": {"cross_mixer": "attention"},
    "classic": {
        "mixers": "attention",
        "cross_mixer": "attention",
        "positions": "sinusoidal",
        "hidden_act": "relu",
        "embedding_norm": False,
        "scale_embedding": True,
        "final_norm": True,
    },
}
VOCABULARY, ROWS, STEPS, SEARCH_STEPS, BEAMS = 6000, 64, 3000, 300, 4


def shared_tokenizer(options: argparse.Namespace) -> PreTrainedTokenizerBase:
    """Byte-level pieces of both languages. It ends each text with its end token."""
    folder: Path = options.runs / "translation" / "tokenizer"
    if not folder.exists():
        rows = load("multi30k", options.data_root)["train"][:]
        words = train_tokenizer(OBJECTIVES["causal"].blank_tokenizer(), rows["en"] + rows["de"], VOCABULARY)
        end = (words.eos_token, words.eos_token_id)
        words.backend_tokenizer.post_processor = TemplateProcessing(f"$A {words.eos_token}", special_tokens=[end])
        words.save_pretrained(folder)
    return load_tokenizer(folder)


def train(options: argparse.Namespace, name: str, rate: float, briefly: bool) -> dict[str, Any]:
    words, data = shared_tokenizer(options), load("multi30k", options.data_root)
    pure = changed(for_tokenizer(SHAPE, words), decoder_start_token_id=words.eos_token_id)
    set_seed(0)
    build = AutoModelForSeq2SeqLM.from_config
    model = build(as_large_as(pure, changed(pure, **MODELS[name]), build))
    rows = data.map(lambda batch: words(batch["en"], text_target=batch["de"]), batched=True, keep_in_memory=True)
    out = options.runs / "translation" / name
    args = training_arguments(
        out,
        Seq2SeqTrainingArguments,
        max_steps=SEARCH_STEPS if briefly else STEPS,
        learning_rate=rate,
        warmup_steps=0.1,
        adam_beta2=0.98,
        label_smoothing_factor=0.1,
        per_device_train_batch_size=ROWS,
        per_device_eval_batch_size=ROWS,
        train_sampling_strategy="group_by_length",
        remove_unused_columns=True,
        predict_with_generate=True,
        disable_tqdm=True,
    )
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape of batch
    trainer = Seq2SeqTrainer(model, args, DataCollatorForSeq2Seq(words, model), rows["train"], processing_class=words)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    validation = rows["validation"].select_columns(["input_ids", "labels"])
    sources = validation["input_ids"][:]
    mismatched = Dataset.from_dict({"input_ids": sources[1:] + sources[:1], "labels": validation["labels"][:]})
    results = {
        "loss": trainer.evaluate(validation)["eval_loss"],
        "loss_with_wrong_sources": trainer.evaluate(mismatched)["eval_loss"],  # the same, if the source is ignored
    }
    if briefly:
        return results
    model.generation_config.update(max_length=80, num_beams=BEAMS)
    trainer.save_model()
    args.train_sampling_strategy = "sequential"  # or the predictions come in order of length
    for split in ("validation", "test"):
        ids = np.asarray(trainer.predict(rows[split]).predictions)
        found = words.batch_decode(np.where(ids < 0, words.pad_token_id, ids), skip_special_tokens=True)
        bleu = BLEU()
        results[f"{split}_bleu"] = bleu.corpus_score(found, [data[split]["de"][:]]).score
    recipe = {"steps": STEPS, "batch_size": ROWS, "learning_rate": rate, "beams": BEAMS, "seed": args.seed}
    taken = {"parameters": model.num_parameters(), "device": describe_device(args), "recipe": recipe}
    return results | taken | {"signature": str(bleu.get_signature())}


def main() -> None:
    options = parser(__doc__).parse_args()
    shared_tokenizer(options)  # once, before the workers want it
    jobs, rates = search_rates(MODELS, partial(train, options, briefly=True), "translation", options)
    jobs |= {f"train.{model}": partial(train, options, model, rate, briefly=False) for model, rate in rates.items()}
    record(CARDS / "translation" / "results.json", run_jobs(jobs, "translation", options))


if __name__ == "__main__":
    main()
