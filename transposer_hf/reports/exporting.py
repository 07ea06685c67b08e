"""The results of `export`, as printed lines and as a part of the model's card."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

HEADING = "\n## ONNX\n"


def summary(results: Mapping[str, Any]) -> str:
    agreement = results["agreement"]
    return (
        f"model.onnx has {results['megabytes']:,.0f} MB. In float32, its outputs are within "
        f"{results['float32_difference']:.0e} of PyTorch's."
    ) + (
        f"\nIt multiplies in int8: on {results['texts']} texts, the {agreement['measure']} is {agreement['value']:.4f}."
        if results["int8"]
        else ""
    )


def add_to_card(folder: Path, results: Mapping[str, Any]) -> None:
    """If the model has a card, end it with a section on this export, which replaces that of an earlier one."""
    if (card := folder / "README.md").exists():
        text = card.read_text(encoding="utf-8")
        before, _, last = text.rpartition(HEADING)
        text = before if last.startswith("\nmodel.onnx has") and "\n#" not in last else text
        card.write_text(f"{text}{HEADING}\n{summary(results)} Any scores above are PyTorch's.\n", encoding="utf-8")
