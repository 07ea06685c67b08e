"""What is checked of the texts before any work starts: their length, and whether the vocabulary suits them."""

import re
from collections.abc import Callable, Iterable, Sequence

from transformers import PreTrainedConfig, PreTrainedTokenizerBase
from transformers.tokenization_utils_base import LARGE_INTEGER

from ..storage.packaged import CHECKPOINTS
from ..storage.sentence_files import SentenceFiles
from ..tasks.examples import Text, joined
from .batches import length_limit

MOST_TO_PREDICT = 1_250_000  # tokens in a text
MOST_TO_TRAIN = 100_000
BLOCK = 1_000_000  # characters tokenized at a time, so that a huge text is refused quickly
MOST_TOKENS_A_WORD = 1.75  # in the packaged vocabulary, news takes about 1.1, biology 1.4 and German 2.4


def table_size(config: PreTrainedConfig) -> int | None:
    """The most tokens that a Transposer with learned positions can read, or None for any other model."""
    return config.num_positions if getattr(config, "positions", None) == "learned" else None


def saved_length_limit(
    config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase, files: SentenceFiles
) -> int | None:
    """Where a saved model's texts are cut. A Transposer's are cut only if sentence-transformers saved a limit."""
    tokenizer.model_max_length = files.max_length or tokenizer.model_max_length
    # A student with a table of positions saves that table's size as its limit, and refuses longer texts.
    is_limited = tokenizer.model_max_length < (table_size(config) or LARGE_INTEGER)
    return length_limit(config, tokenizer) or (tokenizer.model_max_length if files.modules and is_limited else None)


def check_lengths(
    config: PreTrainedConfig,
    tokenizer: PreTrainedTokenizerBase,
    rows: Iterable[Sequence[Text | None]],
    training: bool,
    name: Callable[[int], str],
    will_cut: bool = False,
) -> None:
    """Refuse the first row whose texts have too many tokens together. `name` describes the row at an index."""
    limit, work = (MOST_TO_TRAIN, "training") if training else (MOST_TO_PREDICT, "prediction")
    if not will_cut and (positions := table_size(config)):
        limit, work = positions, "this model's table of positions"
    special = {count: tokenizer.num_special_tokens_to_add(pair=count == 2) for count in (1, 2)}
    for index, row in enumerate(rows):
        texts = [joined(text) for text in row if text is not None]
        text, tokens = " ".join(texts), special[len(texts)]
        if tokens + len(text.encode(errors="replace")) <= limit:  # a token has at least a byte
            continue
        for start in range(0, len(text), BLOCK):
            tokens += len(tokenizer.backend_tokenizer.encode(text[start : start + BLOCK], add_special_tokens=False))
            if tokens > limit:
                raise ValueError(f"{name(index)} has more than {limit:,} tokens, the limit for {work}. Split it.")


def tokens_a_word(tokenizer: PreTrainedTokenizerBase, texts: Sequence[Text]) -> float:
    """The mean tokens in a word of four letters or more, over a sample of texts. An unknown word counts as three."""
    sample = (joined(text)[:2000] for text in texts[:: len(texts) // 500 + 1])
    words = [word for text in sample for word in re.findall(r"[^\W\d_]{4,}", text)]
    rows = tokenizer(words, add_special_tokens=False).input_ids if words else []
    return sum(max(len(ids), 3 * (tokenizer.unk_token_id in ids)) for ids in rows) / max(len(words), 1)


def vocabulary_advice(tokenizer: PreTrainedTokenizerBase, texts: Sequence[Text]) -> str | None:
    """What to tell someone whose text does not suit a packaged checkpoint."""
    if (tokens := tokens_a_word(tokenizer, texts)) <= MOST_TOKENS_A_WORD:
        return None
    return (
        f"The packaged models ({', '.join(CHECKPOINTS)}) are English, and their vocabulary fits this text badly "
        f"({tokens:.1f} tokens a word). For another language, run `transposer convert "
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 --data DATA --out DIR`, "
        "and fine-tune with --model DIR."
    )
