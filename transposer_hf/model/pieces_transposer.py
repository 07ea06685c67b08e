"""A large batch in pieces of whole chunks, so that without gradients its temporaries stay small and in cache."""

from itertools import pairwise

import torch

from .layout_transposer import Chunks, Layout

CPU_PIECE, ACCELERATOR_PIECE = 2048, 2**17  # tokens


class Piece(Chunks):
    """Some chunks of a layout. Sums over texts and windows are left to the whole."""

    def __init__(self, whole: Layout, chunks: slice, tokens: slice, repeats: slice, halo: int) -> None:
        self.chunks, self.tokens = chunks, tokens
        self.heads, self.size, self.dense, self.traced = whole.heads, whole.size, whole.dense, False
        self.chunk_text = whole.chunk_text[chunks]
        if not self.dense:
            cells = self.heads * self.size
            self.inside = whole.inside[chunks]
            self.to_chunks = whole.to_chunks[chunks.start * cells : chunks.stop * cells] - tokens.start * self.heads
            own = whole.from_chunks[tokens.start * self.heads : tokens.stop * self.heads]
            self.from_chunks = own - chunks.start * cells

        self.repeated, self.group = whole.repeated[repeats] - tokens.start, whole.group[repeats]
        self.others, self.has_others = whole.others[repeats], whole.has_others[repeats]
        self.num_groups = whole.num_groups

        self.around = slice(max(tokens.start - halo, 0), tokens.stop + halo)  # what `space` takes
        self.rows, text = None, whole.text[self.around]
        self._space_texts(text - text[0], int(text[-1] - text[0]), halo)
        self._from_spaced = self._from_spaced[tokens.start - self.around.start : tokens.stop - self.around.start]


def cut(whole: Layout, halo: int) -> list[Piece]:
    """The layout's pieces, or none if it should run at once. The convolution reaches `halo` tokens to each side."""
    size = CPU_PIECE if whole.text.is_cpu else ACCELERATOR_PIECE
    if whole.traced or torch.is_grad_enabled() or len(whole.text) <= 2 * size:
        return []
    starts = (whole.place % whole.size == 0).nonzero().squeeze(1)  # [M] each chunk's first token
    total = len(whole.text)
    count = max(total // max(size, halo + whole.size), 1)  # no piece is shorter than the halo
    even = torch.arange(count + 1, device=starts.device) * total // count
    chunks = torch.searchsorted(starts, even).unique()
    tokens = torch.cat([starts, even[-1:]])[chunks]
    bounds = (pairwise(ends.tolist()) for ends in (chunks, tokens, torch.searchsorted(whole.repeated, tokens)))
    return [Piece(whole, slice(*c), slice(*t), slice(*r), halo) for c, t, r in zip(*bounds, strict=True)]
