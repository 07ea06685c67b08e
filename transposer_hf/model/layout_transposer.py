"""Where a batch's real tokens are. Built once a forward pass, it holds every host synchronisation.

Shapes: B texts padded to L, N packed tokens, M chunks of C tokens, H heads, R tokens whose word repeats in their text.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .configuration_transposer import TransposerConfig
from .operations_transposer import add_into, filled, reuse, widen

# What a chunk's slots cost, counted in tokens. Where a text has several chunks, their slots must be summed as well.
WHOLE_COST, PART_COST = 14, 28


def chunk_size(lengths: list[int], window: int) -> int:
    """The size that wastes least. Chunks must tile the windows, unless every text lies within two of them."""
    longest = max(lengths)
    sizes = [size for size in (16, 24, 32, 48, 64, 128, window) if longest <= 2 * window or window % size == 0]
    costs = {size: sum(-(-length // size) for length in lengths) * (size + PART_COST) for size in sizes}
    if longest <= 2 * window:
        costs[longest] = len(lengths) * (longest + WHOLE_COST)
    return min(costs, key=costs.__getitem__)


def traced_reach(sums: Tensor, lengths: Tensor, global_heads: int) -> Tensor:
    """`Layout.reach` where each chunk is a window, and each text has as many."""
    shape, sums = sums.shape, sums.unflatten(0, (lengths.shape[0], -1))
    windows = F.pad(sums[:, :, global_heads:], (0, 0) * 3 + (1, 1))
    parts = (
        [sums[:, :, :global_heads].sum(1, keepdim=True).expand_as(sums[:, :, :global_heads])] if global_heads else []
    )
    if global_heads < sums.shape[2]:
        parts.append(windows[:, :-2] + windows[:, 1:-1] + windows[:, 2:])
    return torch.cat(parts, 2).reshape(shape)


class Chunks:
    """Packed tokens that make up whole chunks: all of a batch's, or a piece of them. Moves states between these forms:

    packed   [N, F]         the real tokens, text after text: for linear layers and norms
    chunked  [M, H, C, f]   runs of one text's tokens, by head: for the matrix products of slots
    spaced   [rows, T, F]   texts with zeros between them: for the convolution
    """

    traced: bool  # whether a graph is being traced, so that no choice may depend on the lengths
    heads: int
    size: int  # C
    chunk_text: Tensor  # [M] each chunk's text
    dense: bool  # whether the chunks are views of the packed tokens. Otherwise the next three gather them
    inside: Tensor  # [M, 1, C, 1] the cells that hold a token
    to_chunks: Tensor  # [M * H * C] among N * H
    from_chunks: Tensor  # [N * H] among M * H * C
    rows: int | None  # how many texts there are, if all have one length. Otherwise they are spaced in one row
    repeated: Tensor  # [R] among the packed tokens
    group: Tensor  # [R] equal for one word in one text
    num_groups: int
    others: Tensor  # [R, 1] how often the word occurs elsewhere in the text
    has_others: Tensor  # [R, 1, 1] false only while tracing

    def _space_texts(self, text: Tensor, texts: int, gap: int) -> None:
        tokens = torch.arange(text.shape[0], device=text.device)
        self._from_spaced = tokens + gap * text  # [N] among T
        source = tokens.new_full((text.shape[0] + gap * texts,), -1).index_copy_(0, self._from_spaced, tokens)
        if self.traced:
            torch._check(source.shape[0] > min(gap, 1))  # the convolution asks, and torch 2.11 cannot infer it
            self._to_spaced = source + 1  # among a row of zeros and the packed tokens
        else:
            self._to_spaced, self._gaps = source.clamp(min=0), (source < 0).nonzero().squeeze(1)

    def chunk(self, packed: Tensor, zeros: bool = False) -> Tensor:
        """[N, H * f] -> [M, H, C, f]. Cells past a text's end are `zeros`, or else copies of its own tokens."""
        count = self.chunk_text.shape[0]
        if self.dense:
            return packed.view(count, self.size, self.heads, -1).transpose(1, 2)
        cells = packed.reshape(packed.shape[0] * self.heads, -1).index_select(0, self.to_chunks)
        cells = cells.view(count, self.heads, self.size, -1)
        return torch.mul(cells, self.inside.to(cells.dtype), out=reuse(cells)) if zeros else cells

    def unchunk(self, chunked: Tensor) -> Tensor:
        """[M, H, C, f] -> [N, H, f]"""
        if self.dense:
            return chunked.transpose(1, 2).flatten(0, 1)
        return chunked.flatten(0, 2).index_select(0, self.from_chunks).view(-1, self.heads, chunked.shape[3])

    def space(self, packed: Tensor) -> Tensor:
        """[N, F] -> [rows, T, F]"""
        if self.traced:
            return F.pad(packed, (0, 0, 1, 0)).index_select(0, self._to_spaced)[None]
        if self.rows is None:
            return packed.index_select(0, self._to_spaced).index_fill_(0, self._gaps, 0)[None]
        return packed.unflatten(0, (self.rows, -1))

    def unspace(self, spaced: Tensor) -> Tensor:
        """[rows, T, F] -> [N, F]"""
        flat = spaced.flatten(0, 1)
        return flat.index_select(0, self._from_spaced) if self.rows is None else flat

    def repeats(self, packed: Tensor) -> Tensor:
        """[N, ...] -> [R, ...]"""
        return packed.index_select(0, self.repeated)


class Layout(Chunks):
    """A whole batch. It also packs the padded form [B, L, F] that users see, and sums over texts and windows.

    While a graph is traced, every text gets the same chunks, a window each.
    """

    def __init__(self, words: Tensor, mask: Tensor | None, config: TransposerConfig) -> None:
        """`words` are ids [B, L] or embeddings [B, L, D]; `mask` [B, L] is nonzero at real tokens."""
        if torch.jit.is_tracing():
            raise RuntimeError("`torch.jit.trace` would freeze this batch's padding and words. Use `torch.export`.")
        self.batch, self.width = words.shape[:2]
        self.traced = torch.compiler.is_compiling()
        self.mask = torch.ones(words.shape[:2], dtype=torch.bool, device=words.device) if mask is None else mask != 0
        self.lengths = self.mask.sum(1)  # [B]
        self.heads, window = config.num_heads, config.window_size
        packed, spans = self.mask.clone(), self.lengths.clamp(min=1)
        packed[:, 0] |= self.lengths == 0  # one filler stands for an empty text
        self.index = packed.flatten().nonzero().squeeze(1)  # [N] each packed token's place in the padded batch
        self.text, self.starts = self.index // self.width, spans.cumsum(0) - spans  # [N]; [B] first packed tokens
        self.place = torch.arange(self.text.shape[0], device=words.device) - self.starts[self.text]  # [N] in its text

        if self.traced:
            torch._check(self.index.shape[0] > 0)
            self.longest, self.has_padding, has_filler = self.width, True, True
            self.size, each = min(self.width, window), (self.width + window - 1) // window
            counts = torch.full_like(self.lengths, each)
            self.chunk_text = torch.arange(self.batch * each, device=words.device) // each
        else:
            lengths = self.lengths.tolist()
            self.longest, self.has_padding, has_filler = max(lengths), min(lengths) < self.width, 0 in lengths
            self.spans = [max(length, 1) for length in lengths]  # packed tokens of each text
            self.size = chunk_size(self.spans, window)
            counts = (spans + self.size - 1) // self.size
            self.chunk_text = torch.repeat_interleave(counts)
        self.filler = (self.lengths[self.text] == 0)[:, None] if has_filler else None  # [N, 1]

        # Within two windows, every token reaches its whole text, so local and global heads do the same.
        self.windowed = self.traced or self.longest > 2 * window
        self.whole = not self.windowed and self.longest <= self.size  # each text is one chunk
        self.dense = not self.has_padding and self.width % self.size == 0
        self.rows = None if self.has_padding else self.batch
        if self.windowed or not self.dense:
            self._cut_chunks(counts.cumsum(0) - counts, window)
        if "transposition" in config.layer_mixers and not config.is_decoder:
            self._group_words(self.pack(words))
            if self.has_padding:
                self._space_texts(self.text, self.batch, config.kernel_size // 2)

    def _cut_chunks(self, first_chunk: Tensor, window: int) -> None:
        count, device = self.chunk_text.shape[0], self.text.device
        begin = (torch.arange(count, device=device) - first_chunk[self.chunk_text]) * self.size  # [M] in its text
        places = begin[:, None] + torch.arange(self.size, device=device)  # [M, C]
        inside = places < self.lengths[self.chunk_text, None]
        # A cell past its text copies its chunk's first token, so that not even a NaN crosses between texts.
        source = places.where(inside, begin[:, None] * inside[:, :1]) + self.starts[self.chunk_text, None]
        head = torch.arange(self.heads, device=device)
        self.inside = inside[:, None, :, None]
        self.to_chunks = (source[:, None] * self.heads + head[:, None]).flatten()
        chunk = first_chunk[self.text] + self.place // self.size  # [N]
        cell = (chunk[:, None] * self.heads + head) * self.size + (self.place - begin[chunk])[:, None]
        self.from_chunks = cell.flatten()
        if self.windowed and not self.traced:
            # Windows are numbered through the batch, with an empty one before and after each text.
            self.chunk_window = (begin % window == 0).cumsum(0) + self.chunk_text  # [M]
            self.num_windows = int(self.chunk_window[-1]) + 2

    def _group_words(self, words: Tensor) -> None:
        if words.ndim == 2:
            words = words.detach().float().unique(dim=0, return_inverse=True)[1]
        keys = words.long() * self.batch + self.text
        _, group, counts = keys.unique(return_inverse=True, return_counts=True)
        others = counts[group] - 1
        # A graph is spared empty tensors: the first token always counts there, though it may have no others.
        wanted = (others > 0) | (self.index == self.index[:1]) if self.traced else others
        self.repeated = wanted.nonzero().squeeze(1)
        groups, self.group = group[self.repeated].unique(return_inverse=True)
        self.num_groups = groups.shape[0]
        others = others[self.repeated, None]
        self.others, self.has_others = others.clamp(min=1), others[..., None] > 0

    def pack(self, padded: Tensor, index: Tensor | None = None) -> Tensor:
        """[B, L, ...] -> [N, ...]. An `index` gives the tokens other places than the mask's."""
        flat = padded.flatten(0, 1)
        return flat.index_select(0, self.index if index is None else index) if self.has_padding else flat

    def unpack(self, packed: Tensor, fill: float = 0.0, index: Tensor | None = None) -> Tensor:
        """[N, F] -> [B, L, F], with `fill` at the padding."""
        if self.filler is not None:
            packed = packed.masked_fill(self.filler, fill)
        if self.has_padding:
            index = self.index if index is None else index
            packed = filled(packed, self.batch * self.width, fill).index_copy_(0, index, packed)
        return packed.view(self.batch, self.width, -1)

    def total(self, sums: Tensor) -> Tensor:
        """Adds what each chunk holds into its text: [M, ...] -> [B, ...]"""
        if self.traced:
            return sums.unflatten(0, (self.batch, -1)).sum(1)
        return sums if self.whole else add_into(self.batch, self.chunk_text, sums)

    def reach(self, sums: Tensor, global_heads: int) -> Tensor:
        """For each chunk and head, the total of `sums` over the chunks within its reach: [M, H, ...] -> [M, H, ...]"""
        if self.traced:
            reach = partial(traced_reach, global_heads=global_heads)
            if sums.requires_grad or not torch.compiler.is_exporting():  # gradients do not export through `torch.cond`
                return reach(sums, self.lengths)
            # A graph skips this for short texts, whose slots hold more numbers than their tokens.
            return torch.cond(self.width == self.size, lambda own, _: own.clone(), reach, (sums, self.lengths))
        if self.whole:
            return sums
        if not self.windowed or global_heads == self.heads:
            return self.total(sums).index_select(0, self.chunk_text)
        windows = add_into(self.num_windows, self.chunk_window, sums[:, global_heads:])
        nearby = (windows[:-2] + windows[1:-1] + windows[2:]).index_select(0, self.chunk_window - 1)
        if not global_heads:
            return nearby
        return torch.cat([self.total(sums[:, :global_heads]).index_select(0, self.chunk_text), nearby], 1)

    def pool(self, packed: Tensor, how: str) -> Tensor:
        """One vector for each text, and zeros for an empty one: [N, D] -> [B, D]"""
        if how == "first":
            pooled = packed.index_select(0, self.starts)
        elif how == "mean":
            sums = widen(self.chunk(packed, zeros=True)).sum(2).flatten(1)  # [M, D]
            pooled = (self.total(sums) / self.lengths.clamp(min=1)[:, None]).to(packed.dtype)
        else:
            peaks = self.chunk(packed).amax(2).flatten(1)  # [M, D]
            pooled = peaks.new_full((self.batch, peaks.shape[1]), torch.finfo(peaks.dtype).min)
            pooled = pooled.scatter_reduce(0, self.chunk_text[:, None].expand_as(peaks), peaks, "amax")
        return pooled if self.filler is None else pooled.masked_fill(self.lengths[:, None] == 0, 0)
