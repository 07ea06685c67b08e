"""A saved encoder that turns texts, or their passages, into an array of vectors."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from ..storage.heads import head_of
from ..tasks.embedding import Embedding
from .limits import check_lengths
from .saved_model import SavedModel, block_slices


class Passages(NamedTuple):
    """The columns that `predict --passages` writes."""

    row: np.ndarray  # [P] the index of the passage's text
    start: np.ndarray  # [P] in characters
    end: np.ndarray  # [P]
    passage: list[str]
    embedding: np.ndarray  # [P, D]


class Embedder(SavedModel):
    postprocessor: Embedding

    def __init__(self, model: str | Path, command: str, prompts: dict[str, str] | None = None) -> None:
        """`prompts` are added to those that the model declares."""
        super().__init__(model, command)
        if prompts:
            self.sentence_files = self.sentence_files.with_prompts(prompts)
        if (head := head_of(self.config)) not in (None, "MaskedLM"):
            raise ValueError(f"{model} has a {head} head, and gives no embeddings. Choose an encoder, such as mini.")
        self.use_embeddings()

    def embed(self, texts: Sequence[str], title: str | None = None) -> np.ndarray:
        """A row for each text. With a `title`, a progress bar shows if that takes long."""
        rows, will_cut = [(text, None) for text in texts], self.limit is not None
        check_lengths(self.config, self.tokenizer, rows, False, lambda index: f"Text {index + 1}", will_cut)
        size = len(range(self.config.hidden_size)[: self.sentence_files.truncate_dim])
        vectors = np.empty((len(texts), size), np.float32)
        with tqdm(desc=title, total=len(texts), unit="text", delay=2, disable=title is None, leave=False) as progress:
            for block in block_slices(map(len, texts)):
                vectors[block] = [vector for (vector,) in self(rows[block])]
                progress.update(block.stop - block.start)
        return vectors

    def embed_passages(self, texts: Sequence[str], tokens: int, title: str | None = None) -> Passages:
        spans = self.split(texts, tokens)
        places = [(row, start, end) for row in range(len(texts)) for start, end in spans[row]]
        passages = [texts[row][start:end] for row, start, end in places]
        rows, starts, ends = np.array(places, np.int64).reshape(-1, 3).T
        return Passages(rows, starts, ends, passages, self.embed(passages, title))
