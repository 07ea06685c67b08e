"""Model cards."""

from collections.abc import Mapping
from pathlib import Path

from huggingface_hub import ModelCard, ModelCardData

from .tables import escape


def code_block(*lines: str) -> str:
    """Python source. Put users' text in with `repr`, which keeps it on its line."""
    return "\n".join(["```python", *lines, "```"])


def write_card(folder: Path, title: str, metadata: ModelCardData, summary: str, sections: Mapping[str, str]) -> None:
    """Write `README.md`. The summary and the sections are Markdown, so pass users' text in them through `escape`."""
    parts = [f"# {escape(title)}", summary, *(f"## {heading}\n\n{body}" for heading, body in sections.items())]
    ModelCard(f"---\n{metadata.to_yaml()}\n---\n\n" + "\n\n".join(parts) + "\n").save(folder / "README.md")
