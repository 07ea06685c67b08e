"""The checkpoints inside the package."""

from pathlib import Path

CHECKPOINTS = {name: Path(__file__).parents[1] / "checkpoints" / name for name in ("mini", "nano")}


def pretrained(name: str) -> str:
    """The folder of a checkpoint inside the package, for `from_pretrained` or `SentenceTransformer`."""
    if name not in CHECKPOINTS:
        raise ValueError(f"The package has no checkpoint {name!r}. It has: {', '.join(CHECKPOINTS)}.")
    return str(CHECKPOINTS[name])
