"""The results of `pretrain`, as a printed comparison and as a model card."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import ModelCardData

from .cards import code_block, write_card
from .tables import Rows, duration, escape, markdown_table, parameters, text_table

Results = Mapping[str, Any]


class Wording(NamedTuple):
    kind: str
    pipeline: str
    loss: str
    limit: str


EARLY_LEARNING = "A small budget measures early learning, not the limit of an architecture."
WORDINGS = {
    "masked": Wording(
        "encoder",
        "fill-mask",
        "masked-token loss",
        "It has learned only to fill in masked words: fine-tune it before use.",
    ),
    "causal": Wording(
        "decoder", "text-generation", "next-token loss", "It has learned only to continue text, true or not."
    ),
}


def title(role: str, model: Results) -> str:
    return model["type"] + (" (baseline)" if role == "baseline" else "")


def comparison(results: Results) -> Rows:
    rows = [["model", WORDINGS[results["objective"]].loss, "parameters", "tokens", "training", "tokens/s"]]
    for role, model in results["models"].items():
        sizes = [parameters(model["parameters"]), f"{model['tokens']:,}", duration(model["seconds"])]
        loss = model["curve"][-1]["validation_loss"]
        rows.append([title(role, model), f"{loss:.3f}", *sizes, f"{model['tokens'] / model['seconds']:,.0f}"])
    return rows


def describe_text(results: Results) -> str:
    passes = results["models"]["model"]["tokens"] / results["corpus_tokens"]
    repeats = f" The model saw the training text {passes:.1f} times: more text would help." if passes > 2 else ""
    return f"The loss is on held-back text ({results['device']}).{repeats}"


def summary(results: Results) -> str:
    """What the command prints."""
    return f"{text_table(comparison(results))}\n\n{describe_text(results)}"


def usage(name: str, objective: str, mask: Any = "[MASK]") -> str:
    prompt = f"Your {mask} text." if objective == "masked" else "The history of"
    return code_block(
        "from transformers import pipeline",
        "",
        f'model = pipeline("{WORDINGS[objective].pipeline}", model={name!r}, trust_remote_code=True)',
        f"print(model({prompt!r}))",
    )


def write_pretraining_card(folder: Path, name: str, results: Results, mask: Any) -> None:
    kind, recipe, wording = results["models"]["model"]["type"], results["recipe"], WORDINGS[results["objective"]]
    curve = [
        [title(role, model), f"{point['tokens']:,}", duration(point["seconds"]), f"{point['validation_loss']:.3f}"]
        for role, model in results["models"].items()
        for point in model["curve"]
    ]
    tokenizer = f"is that of {escape(results['tokenizer'])}" if results["tokenizer"] else "was trained on the same text"
    sections = {
        "Use": usage(name, results["objective"], mask),
        "Results": f"{markdown_table(comparison(results))}\n\n{describe_text(results)}",
        "Training": f"Steps of {recipe['batch_size']} rows of {recipe['length']} tokens, with a peak learning rate of "
        f"{recipe['learning_rate']:g} and seed {recipe['seed']}. The tokenizer {tokenizer}.\n\n"
        + markdown_table([["model", "tokens", "time", "loss"], *curve]),
        "Limits": f"{wording.limit} It can repeat its training text and that text's biases. {EARLY_LEARNING}",
    }
    metadata = ModelCardData(model_name=name, library_name="transformers", pipeline_tag=wording.pipeline, tags=[kind])
    write_card(folder, name, metadata, f"A {kind} {wording.kind}, pretrained on {escape(results['data'])}.", sections)
