"""The results of `convert`, as printed lines and as a model card."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from .cards import code_block, write_card
from .tables import Rows, duration, escape, markdown_table, text_table

Results = Mapping[str, Any]

PIPELINES = {
    None: "feature-extraction",
    "SequenceClassification": "text-classification",
    "TokenClassification": "token-classification",
    "QuestionAnswering": "question-answering",
    "MaskedLM": "fill-mask",
}


def beside_teacher(results: Results) -> Rows:
    """The table of agreement and speed. The results name their own measure of agreement."""
    agreement = results["agreement"]
    return [
        ["beside the teacher", ""],
        [
            f"{agreement['measure']}, on texts from about {agreement['texts']:,} held-back passages",
            f"{agreement['value']:.3f}",
        ],
        *([f"speed on {work}", f"{ratio:.2f}x"] for work, ratio in results.get("speed", {}).items()),
    ]


def describe_training(results: Results) -> str:
    stages = results["stages"].values()
    if not stages:
        return "Every layer kept its attention, so the weights are the teacher's and nothing was trained."
    tokens, seconds = (sum(stage[name] for stage in stages) for name in ("tokens", "seconds"))
    return f"It trained on {tokens:,} tokens in {duration(seconds)} ({results['device']})."


def summary(results: Results) -> str:
    """What the command prints."""
    return f"{text_table(beside_teacher(results))}\n\n{describe_training(results)}"


def usage(name: str, results: Results) -> str:
    if results["sentence_transformers"] and results["head"] is None:
        return code_block(
            "from sentence_transformers import SentenceTransformer",
            "",
            f"model = SentenceTransformer({name!r}, trust_remote_code=True)",
            'print(model.encode(["Your text."]))',
        )
    auto_class = f"AutoModelFor{results['head']}" if results["head"] else "AutoModel"
    return code_block(
        f"from transformers import {auto_class}, AutoTokenizer",
        "",
        f"tokenizer = AutoTokenizer.from_pretrained({name!r}, trust_remote_code=True)",
        f"model = {auto_class}.from_pretrained({name!r}, trust_remote_code=True)",
    )


def write_conversion_card(
    folder: Path,
    name: str,
    results: Results,
    sections: Mapping[str, str] | None = None,
    scores: list[EvalResult] | None = None,
    language: str | None = None,
) -> None:
    """`name` is what `from_pretrained` will be given. `sections` are added, or replace those of the same heading."""
    teacher, mixers = results["teacher"], results["mixers"]
    licence = teacher["license"]
    metadata = ModelCardData(
        model_name=name,
        library_name="transformers",
        pipeline_tag=PIPELINES.get(results["head"]),
        base_model=teacher["name"] if teacher["from_hub"] else None,
        license=licence if isinstance(licence, str) and re.fullmatch(r"[a-z0-9.-]+", licence) else None,
        tags=["transposer", *(["sentence-transformers"] if results["sentence_transformers"] else [])],
        eval_results=scores,
        language=language,
    )
    kept = mixers.count("attention")
    opening = (
        f"A Transposer with {len(mixers)} layers, {kept or 'none'} of them with attention, converted from "
        f"{escape(teacher['name'])} ({teacher['layers']} layers). "
        + (f"The teacher's licence is {escape(str(licence))}." if licence else "The teacher's card states no licence.")
    )
    limits = "It imitates its teacher, faults and biases included, and does so best on text like that it trained on. "
    if kept == len(mixers):
        limits += "With attention in every layer, it keeps the teacher's position table and limit on length."
    else:
        joins = " and from joins of unrelated ones" if results["recipe"]["mix"].get("join") else ""
        limits += (
            f"It takes any length, but learned from texts of at most 512 tokens{joins}: check it on longer text before "
            "use." + (" The cost of its attention grows with the square of the length." if kept else "")
        )
    sections = dict(sections or {})
    standard = {
        "Use": usage(name, results),
        "Beside the teacher": f"{markdown_table(beside_teacher(results))}\n\nBoth models ran in float32.",
        "Training": f"{describe_training(results)} The text came from: {', '.join(map(escape, results['data']))}.",
    }
    write_card(folder, name, metadata, opening, standard | sections | {"Limits": sections.get("Limits", limits)})
