"""The results of `convert`, as printed lines and as a model card."""

import re
import textwrap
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
MORE_MINUTES = "repeat the command with more --minutes, a new --out, and --student set to this student's folder"
VERDICTS = {
    "unknown": "Too little text was held back to judge the student. Convert again with thousands of passages.",
    "close": "The student follows its teacher closely on everyday text like the data.",
    "behind": (
        "The student differs noticeably from its teacher. Score it on your task before you rely on it. "
        f"To bring it closer, {MORE_MINUTES}."
    ),
    "far": (
        f"The student is far from its teacher, and should not replace it yet. To go on training, {MORE_MINUTES}. "
        "If that gains little, give it more text or more layers."
    ),
}
# A student's vector can stand in for the teacher's if it is this near, as a share of the distance to another text's.
SAME_INDEX_MAX_DISTANCE = 0.05


def beside_teacher(results: Results) -> Rows:
    """The table of agreement and speed. The results name their own measure of agreement."""
    agreement = results["agreement"]
    return [
        ["beside the teacher", ""],
        [
            f"{agreement['measure']}, on texts from about {agreement['texts']:,} held-back passages",
            f"{agreement['value']:.3f}",
        ],
        *(length_row(row, results["teacher"]["cut"]) for row in results.get("by_length", ())),
        *([f"speed on {work}", f"{ratio:.2f}x"] for work, ratio in results.get("speed", {}).items()),
    ]


def length_row(row: Results, cut: int) -> list[str]:
    title = f"{row['measure']}, on {row['texts']} texts of {row['tokens']:,} tokens"
    return [title + (f" (the teacher reads {cut:,})" if row["tokens"] > cut else ""), f"{row['value']:.3f}"]


def verdict(results: Results) -> str:
    """What the figures mean for someone who wants to replace the teacher."""
    cut, rows = results["teacher"]["cut"], results["by_length"]
    sentences = [VERDICTS[results["agreement"]["verdict"]]]
    if rows[-1]["tokens"] > cut:
        sentences.append(
            f"The teacher stops at {cut:,} tokens and the student reads on, so they differ on longer texts."
        )
    if results["head"] is None:
        fits = [1 - row["value"] <= SAME_INDEX_MAX_DISTANCE * (1 - row["between_texts"]) + 1e-6 for row in rows]
        longest = [0, *(row["tokens"] for row in rows)][[*fits, False].index(False)]
        if longest and results["agreement"]["verdict"] == "close":
            sentences.append(
                f"An index of the teacher's vectors can stay if its texts have at most {longest:,} tokens. "
                "Embed longer ones again with the student."
            )
        else:
            sentences.append("Do not mix its vectors with the teacher's: embed an existing index again.")
    return " ".join(sentences)


def describe_prompts(results: Results) -> str:
    prompts = ", ".join(f"{text!r} ({name})" for name, text in results.get("prompts", {}).items() if text)
    return prompts and f"Like its teacher, it expects one of these prompts before a text: {prompts}."


def describe_training(results: Results) -> str:
    stages = results["stages"].values()
    if not stages:
        return "Every layer kept its attention, so the weights are the teacher's and nothing was trained."
    tokens, seconds = (sum(stage[name] for stage in stages) for name in ("tokens", "seconds"))
    return f"It trained on {tokens:,} tokens in {duration(seconds)} ({results['device']})."


def summary(results: Results) -> str:
    """What the command prints."""
    paragraphs = filter(None, (describe_training(results), describe_prompts(results), verdict(results)))
    wrapped = (textwrap.fill(paragraph, 100, break_on_hyphens=False) for paragraph in paragraphs)
    return "\n\n".join([text_table(beside_teacher(results)), *wrapped])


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
        mix = results["recipe"]["mix"]
        joins = " and from joins of unrelated ones" if mix.get("join") else ""
        longest = teacher["limit"] if mix.get("long") else min(teacher.get("limit", 512), 512)
        limits += (
            f"It takes any length, but learned from texts of at most {longest:,} tokens{joins}: check it on longer "
            "text before use." + (" The cost of its attention grows with the square of the length." if kept else "")
        )
    sections = dict(sections or {})
    standard = {
        "Use": f"{usage(name, results)}\n\n{escape(describe_prompts(results))}".rstrip(),
        "Beside the teacher": f"{markdown_table(beside_teacher(results))}\n\nBoth models ran in float32."
        + (f" {verdict(results)}" if "by_length" in results else ""),
        "Training": f"{describe_training(results)} The text came from: {', '.join(map(escape, results['data']))}.",
    }
    write_card(folder, name, metadata, opening, standard | sections | {"Limits": sections.get("Limits", limits)})
