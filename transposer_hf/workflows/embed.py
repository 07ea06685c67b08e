"""Embed texts from Python. Nothing here needs the `train` extra."""

import logging
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np

from ..runtime.embedder import Embedder, Passages
from ..runtime.passages import long_text_advice
from ..storage.loading import resolve_model

logger = logging.getLogger(__name__)


@lru_cache(maxsize=4)
def cached_embedder(source: str, file_versions: tuple[object, ...]) -> Embedder:
    """`file_versions` is only part of the cache's key, so that a folder is loaded again once it has changed."""
    return Embedder(source, "embed")


def load_embedder(model: str | Path) -> Embedder:
    source = resolve_model(model)
    folder = Path(source).absolute()
    files = sorted(path for path in (*folder.glob("*"), *folder.glob("*/config.json")) if path.is_file())
    return cached_embedder(source, tuple((path, path.stat().st_mtime_ns, path.stat().st_size) for path in files))


def embed(
    model: str | Path, texts: str | Iterable[str], passages: int | None = None, prompt: str | None = None
) -> np.ndarray | Passages:
    """The vectors that `predict` writes: a float32 row for each text, or one vector for a single string.

    The last few models stay loaded between calls.

    Args:
        model: A packaged checkpoint such as `mini`, a folder or a Hub id.
        passages: Split the texts into passages of at most this many tokens. The result is then a `Passages`, whose
            `row`, `start`, `end`, `passage` and `embedding` have an item for each.
        prompt: Text to put before each text, or `query` or `document` for the model's own prompt, if it has one.
            Without it, passages get the model's document prompt, and whole texts its default prompt.
    """
    rows = [texts] if isinstance(texts, str) else list(texts)
    for index, text in enumerate(rows):
        if not isinstance(text, str):
            raise TypeError(f"texts[{index}] is a {type(text).__name__}, and must be a string. Leave it out.")
    embedder = load_embedder(model).with_prompt("document" if prompt is None and passages else prompt)
    if passages is not None:
        result: np.ndarray | Passages = embedder.embed_passages(rows, passages)
    else:
        if advice := long_text_advice(embedder.tokenizer, rows, "passages=200"):
            logger.warning(advice)
        vectors = embedder.embed(rows)
        result = vectors[0] if isinstance(texts, str) else vectors
    if embedder.cut:
        logger.warning("Texts cut to the model's limit of %s tokens: %s.", embedder.limit, embedder.cut)
    return result
