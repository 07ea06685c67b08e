"""What is checked of the texts before any work starts: their length, and whether the vocabulary suits them."""

import re
from collections.abc import Callable, Iterable, Sequence

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from ..tasks.examples import Text, joined

MOST_TO_PREDICT = 1_250_000  # tokens in a text
MOST_TO_TRAIN = 100_000
BLOCK = 1_000_000  # characters counted at a time
MOST_TOKENS_A_WORD = 1.75  # in mini's vocabulary, news takes about 1.1, biology 1.4 and German 2.4


def check_lengths(
    config: PreTrainedConfig,
    tokenizer: PreTrainedTokenizerBase,
    rows: Iterable[Sequence[Text | None]],
    training: bool,
    name: Callable[[int], str],
) -> None:
    """Refuse the first row whose texts have too many tokens together. `name` gives the row of an index."""
    limit, work = (MOST_TO_TRAIN, "training") if training else (MOST_TO_PREDICT, "prediction")
    if getattr(config, "positions", None) == "learned":
        limit, work = config.num_positions, "this model's table of positions"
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
    """The mean over an even sample of the words of four letters or more. An unknown token counts as three."""
    sample = (joined(text)[:2000] for text in texts[:: len(texts) // 500 + 1])
    words = [word for text in sample for word in re.findall(r"[^\W\d_]{4,}", text)]
    rows = tokenizer(words, add_special_tokens=False).input_ids if words else []
    return sum(max(len(ids), 3 * (tokenizer.unk_token_id in ids)) for ids in rows) / max(len(words), 1)


def vocabulary_advice(tokenizer: PreTrainedTokenizerBase, texts: Sequence[Text]) -> str | None:
    """What to tell someone whose text does not suit `mini`."""
    if (tokens := tokens_a_word(tokenizer, texts)) <= MOST_TOKENS_A_WORD:
        return None
    return (
        f"mini is English, and its vocabulary fits this text badly ({tokens:.1f} tokens a word). For another language, "
        "run `transposer convert sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 --data DATA --out DIR`, "
        "and fine-tune with --model DIR."
    )
