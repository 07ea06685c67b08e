"""Splitting long texts into the passages that are embedded for search."""

from collections.abc import Sequence
from itertools import pairwise

from semantic_text_splitter import TextSplitter
from transformers import PreTrainedTokenizerBase

LONG_TEXT_TOKENS = 2000
SAMPLE_CHARACTERS = 20 * LONG_TEXT_TOKENS  # enough of a text to tell whether it has that many tokens


def split_passages(
    tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], tokens: int
) -> list[list[tuple[int, int]]]:
    """The start and end, in characters, of each text's passages. They cover the text, and a blank text has none.

    A passage has at most `tokens` tokens, besides special tokens and the white space after it. It ends at a paragraph
    if one fits, or else at a line, a sentence or a word. Passages are documents: embed them with `prompt="document"`.
    """
    if tokens < 1:
        raise ValueError(f"--passages is {tokens}, and must be above 0.")
    tokenizer.backend_tokenizer.no_truncation()  # the last call of the tokenizer leaves its settings behind
    splitter = TextSplitter.from_huggingface_tokenizer(tokenizer.backend_tokenizer, tokens)
    return [
        list(pairwise([0, *(start for start, _ in chunks[1:]), len(text)])) if chunks else []
        for text, chunks in zip(texts, splitter.chunk_all_indices(list(texts)), strict=True)
    ]


def long_text_advice(
    tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], option: str = "--passages 200"
) -> str | None:
    """What to tell someone who embeds these texts whole, or None if the longest is short enough for that."""
    longest = max(texts, key=len, default="")[:SAMPLE_CHARACTERS]
    if len(tokenizer(longest, verbose=False).input_ids) <= LONG_TEXT_TOKENS:
        return None
    return (
        f"Some texts have over {LONG_TEXT_TOKENS:,} tokens, and one vector holds little of so long a text. "
        f"For search, pass {option} to get a vector for each passage."
    )
