"""Where a batch's real tokens are. Built once a forward pass, it holds every host synchronisation.

Shapes: B texts padded to L, N packed tokens, M chunks of C tokens, R tokens whose word repeats in their text.
"""

import torch
from torch import Tensor

from .configuration_transposer import TransposerConfig

# A chunk's slots and halo cost about as much as this many of its tokens.
CHUNK_OVERHEAD = 48


class Layout:
    """Moves states between three forms: padded [B, L, ...], packed [N, ...] and chunked [C, M, ...].

    Linear layers work on packed tokens. Mixers work on chunks, each within one window of one text. Chunks lie along
    the second axis so that chunks and heads merge into the batch axis of a matrix product without a copy.

    While a graph is traced, no shape may depend on the mask. Padding is then packed too, behind its text, as filler.
    """

    def __init__(self, words: Tensor, mask: Tensor | None, config: TransposerConfig) -> None:
        """`words` are ids [B, L] or embeddings [B, L, D]; `mask` [B, L] is nonzero at real tokens."""
        self.batch, self.width = words.shape[:2]
        self.traced = torch.compiler.is_compiling()
        self.mask = torch.ones(words.shape[:2], dtype=torch.bool, device=words.device) if mask is None else mask != 0
        self.lengths = self.mask.sum(1)  # [B]
        self.index: Tensor | None = None  # [N] each packed token's place in the padded batch, unless the two agree
        self.filler: Tensor | None = None  # [N, 1] true at packed tokens that are not real, if there are any

        if self.traced:
            self.longest, spans = self.width, torch.full_like(self.lengths, self.width)
            flat = torch.arange(self.batch * self.width, device=words.device)
            self.text = flat // self.width
            self.index = (self.text * 2 * self.width + flat + ~self.mask.flatten() * self.width).argsort()
            lengths = []
        else:
            lengths = self.lengths.tolist()
            self.longest, spans = max(lengths), self.lengths.clamp(min=1)
            self.text = torch.repeat_interleave(spans)  # [N]
            if min(lengths) < self.width:
                packed = self.mask.clone()
                packed[:, 0] |= self.lengths == 0  # one filler stands for an empty text
                self.index = packed.flatten().nonzero().squeeze(1)
        self.starts = spans.cumsum(0) - spans  # [B] each text's first packed token
        self.place = torch.arange(self.text.shape[0], device=words.device) - self.starts[self.text]  # [N] in its text
        if self.traced or min(lengths) == 0:
            self.filler = (self.place >= self.lengths[self.text])[:, None]

        self._cut_chunks(lengths, config)
        if "transposition" in config.layer_mixers:
            self._group_words(self.pack(words))

    def _cut_chunks(self, lengths: list[int], config: TransposerConfig) -> None:
        window, device = config.window_size, self.text.device
        # Within two windows, every token reaches the whole text, so local and global heads do the same.
        self.windowed = self.traced or self.longest > 2 * window
        if self.traced:
            size = torch.sym_min(self.width, window)
            each = (self.width + window - 1) // window
            chunks = torch.arange(self.batch * each, device=device)
            self.chunk_text, first_chunk = chunks // each, torch.arange(self.batch, device=device) * each
        else:
            sizes = [size for size in (16, 32, 64, 128) if window % size == 0]
            sizes += [window] if self.windowed else [max(self.longest, 1)]
            size = min(sizes, key=lambda size: sum(-(-n // size) for n in lengths) * (size + CHUNK_OVERHEAD))
            counts = (self.lengths.clamp(min=1) + size - 1) // size
            self.chunk_text, first_chunk = torch.repeat_interleave(counts), counts.cumsum(0) - counts
        count = self.chunk_text.shape[0]
        self.whole = not self.windowed and count == self.batch  # each text is one chunk
        self.halo = 0 if self.whole else config.kernel_size // 2
        self.chunk_shape = (size, count)

        begin = (torch.arange(count, device=device) - first_chunk[self.chunk_text]) * size  # [M] in its text
        places = torch.arange(size + 2 * self.halo, device=device)[:, None] - self.halo + begin  # [halo + C + halo, M]
        empty = (places < 0) | (places >= self.lengths[self.chunk_text])
        source = (places + self.starts[self.chunk_text]).masked_fill(empty, 0)
        inner = slice(self.halo, self.halo + size)
        self._with_halo = self._picks(source, empty)
        self._without_halo = self._picks(source[inner], empty[inner]) if self.halo else self._with_halo
        self._cell = self.place % size * count + first_chunk[self.text] + self.place // size  # [N] in C x M
        self._alone = self.whole and self.batch == 1 and self.filler is None  # packed and chunked forms agree

        if self.windowed:
            # Windows are numbered through the batch, with an empty one before and after each text.
            self.chunk_window = (begin % window == 0).cumsum(0) + self.chunk_text  # [M]
            self.num_windows = (count if self.traced else int(self.chunk_window[-1]) - self.batch + 1) + self.batch + 1

    def _picks(self, source: Tensor, empty: Tensor) -> tuple[Tensor, Tensor]:
        return source.flatten(), empty.reshape(-1, 1) if self.traced else empty.flatten().nonzero().squeeze(1)

    def _group_words(self, words: Tensor) -> None:
        if words.ndim == 2:
            words = words.detach().float().unique(dim=0, return_inverse=True)[1]
        keys = words.long() * self.batch + self.text
        if self.filler is not None:
            keys = keys.masked_fill(self.filler[:, 0], -1)
        _, group, counts = keys.unique(return_inverse=True, return_counts=True)
        others = counts[group] - 1
        if self.traced:
            self.repeated = torch.arange(keys.shape[0], device=keys.device)
            self.group, self.num_groups = group, keys.shape[0]
        else:
            self.repeated = others.nonzero().squeeze(1)  # [R] among the packed tokens
            groups, self.group = group[self.repeated].unique(return_inverse=True)  # [R]
            self.num_groups = len(groups)
        self.others = others[self.repeated, None]  # [R, 1] the word's other occurrences; 0 only when traced

    def pack(self, padded: Tensor) -> Tensor:
        """[B, L, ...] -> [N, ...]"""
        flat = padded.flatten(0, 1)
        return flat if self.index is None else flat.index_select(0, self.index)

    def unpack(self, packed: Tensor, fill: float = 0.0) -> Tensor:
        """[N, F] -> [B, L, F], with `fill` at the padding."""
        if self.filler is not None:
            packed = packed.masked_fill(self.filler, fill)
        if self.index is not None:
            padded = packed.new_full((self.batch * self.width, packed.shape[1]), fill)
            packed = padded.index_copy_(0, self.index, packed)
        return packed.unflatten(0, (self.batch, self.width))

    def chunk(self, packed: Tensor, fill: float | None = 0.0, halo: bool = False) -> Tensor:
        """[N, F] -> [C, M, F], with `fill` outside the text (anything, if None) and its halo if asked."""
        if self._alone:
            return packed[:, None]
        source, empty = self._with_halo if halo else self._without_halo
        cells = packed.index_select(0, source)
        if fill is not None and self.traced:
            cells = cells.masked_fill(empty, fill)
        elif fill is not None and len(empty):
            cells.index_fill_(0, empty, fill)
        return cells.unflatten(0, (-1, self.chunk_shape[1]))

    def unchunk(self, chunked: Tensor) -> Tensor:
        """[C, M, F] -> [N, F]"""
        cells = chunked.flatten(0, 1)
        return cells if self._alone else cells.index_select(0, self._cell)

    def total(self, sums: Tensor) -> Tensor:
        """Adds what each chunk holds into its text: [M, ...] -> [B, ...]"""
        return sums if self.whole else add_into(self.batch, self.chunk_text, sums)

    def reach(self, sums: Tensor, global_heads: int) -> Tensor:
        """For each chunk and head, the total of `sums` over the chunks within its reach: [M, H, ...] -> [M, H, ...]"""
        if self.whole:
            return sums
        if not self.windowed:
            return self.total(sums).index_select(0, self.chunk_text)
        text = self.total(sums[:, :global_heads]).index_select(0, self.chunk_text)
        windows = add_into(self.num_windows, self.chunk_window, sums[:, global_heads:])
        nearby = (windows[:-2] + windows[1:-1] + windows[2:]).index_select(0, self.chunk_window - 1)
        return torch.cat([text, nearby], 1)

    def pool(self, packed: Tensor, how: str) -> Tensor:
        """One vector for each text, and zeros for an empty one: [N, D] -> [B, D]"""
        if how == "first":
            pooled = packed.index_select(0, self.starts)
        elif how == "mean":
            sums = self.chunk(packed).sum(0, dtype=torch.promote_types(packed.dtype, torch.float32))
            pooled = (self.total(sums) / self.lengths.clamp(min=1)[:, None]).to(packed.dtype)
        else:
            lowest = torch.finfo(packed.dtype).min
            peaks = self.chunk(packed, lowest).amax(0)  # [M, D]
            pooled = peaks.new_full((self.batch, peaks.shape[1]), lowest)
            pooled = pooled.scatter_reduce(0, self.chunk_text[:, None].expand_as(peaks), peaks, "amax")
        return pooled if self.filler is None else pooled.masked_fill(self.lengths[:, None] == 0, 0)


def add_into(size: int, index: Tensor, rows: Tensor) -> Tensor:
    """`size` rows, each the sum of the `rows` whose `index` names it."""
    return rows.new_zeros(size, *rows.shape[1:]).index_add_(0, index, rows)
