"""Run a layer on a large batch piece by piece, to bound memory and to stay in the cache. Inference only."""

from typing import Any

import torch
from torch import Tensor

from .batching_transposer import Batch, lazy_zeros
from .mixers_transposer import Gathered, Transposition, without_autocast
from .texts_transposer import Groups, LongTexts, Texts, WordSums, convolve, upcast


class Piece(LongTexts):
    """Whole windows of one long text."""

    def __init__(self, text: Texts, tokens: slice) -> None:
        super().__init__(text.real[:, tokens], False, text.config, text.sum_dtype)
        self.prepare_transposition(text.repeats, tokens)
        self.tokens, size = tokens, text.config.window_size
        self.own_windows = slice(tokens.start // size, tokens.start // size + self.window_count)

    def convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        """`x` includes the tokens before and after the piece that the kernel reaches."""
        before = min(self.tokens.start, kernel.shape[2] // 2)
        return convolve(x[None], kernel)[:, before : before + self.length]


def run_in_pieces(layer: Any, x: Tensor, batch: Batch) -> Tensor:
    """`layer(x, batch)`, with no tensor of their size but its input and its output."""
    assert batch.piece_tokens is not None
    output = lazy_zeros(x, len(x))
    for texts, own, own_output in zip(batch.groups, batch.split(x), batch.split(output), strict=True):
        is_long = isinstance(texts, LongTexts) and texts.size > 2 * batch.piece_tokens
        if is_long and isinstance(layer.mixer, Transposition):
            run_long_text(layer, own, texts, own_output, batch.piece_tokens)
        else:
            own_output.copy_(layer(own, Groups([texts])))
    return output


def run_long_text(layer: Any, x: Tensor, text: Texts, output: Tensor, piece_tokens: int) -> None:
    """Gather from all pieces first, then run the layer on each. `output` holds the values until a piece is done."""
    assert isinstance(text, LongTexts) and isinstance(text.repeats, WordSums)
    mixer, window, reach = layer.mixer, text.config.window_size, text.config.kernel_size // 2
    step = window * -(-text.window_count // (text.length // piece_tokens))
    pieces = [Piece(text, slice(start, min(start + step, text.length))) for start in range(0, text.length, step)]

    word_sums = lazy_zeros(upcast(x[:1]), text.length)
    slots = word_sums.new_empty(text.window_count, mixer.heads, mixer.slots, x.shape[1] // mixer.heads)
    totals = torch.empty_like(slots[..., :1])
    for piece in pieces:
        mixer_input = layer.mixer_input(x[piece.tokens])
        value, write = upcast(mixer.value(mixer_input)), mixer.write(mixer_input)
        output[piece.tokens] = value
        word_sums.index_add_(0, text.repeats.word[piece.tokens], value)
        with without_autocast(x):
            slots[piece.own_windows], totals[piece.own_windows] = mixer.slot_sums(piece, value, write)
    for few, few_totals in zip(slots.split(4, 2), totals.split(4, 2), strict=True):  # a few slots at a time
        torch.div(*text.within_reach(few, few_totals), out=few)

    before = upcast(output[:0])  # the last values of the piece before, which its result has replaced
    for piece in pieces:
        value = torch.cat([before, output[piece.tokens.start : piece.tokens.stop + reach]])
        end = len(before) + piece.length
        repeats = text.repeats.without_own(word_sums, value[len(before) : end], piece.tokens)
        gathered = Gathered(value, slots[piece.own_windows], piece.grid(repeats))
        output[piece.tokens] = layer(x[piece.tokens], Groups([piece]), [gathered])
        before = value[max(end - reach, 0) : end]
