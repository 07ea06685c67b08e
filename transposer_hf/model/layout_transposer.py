"""Where a batch's real tokens are. Built once a forward pass, it holds every host synchronisation.

Shapes: B texts padded to L, N packed tokens, M chunks of C tokens, R tokens whose word repeats in their text.
"""

import torch
from torch import Tensor

from .configuration_transposer import TransposerConfig
from .operations_transposer import add_into

# What a chunk costs beside its tokens, counted in tokens: its slots, and for part of a text its halo and sums too.
WHOLE_COST, PART_COST = 16, 32


def chunk_size(lengths: list[int], window: int) -> int:
    """The size that wastes least. Chunks must tile the windows, unless every text lies within two of them."""
    sizes = [size for size in (16, 32, 64, 128) if window % size == 0] + [window]
    costs = {size: sum(-(-length // size) for length in lengths) * (size + PART_COST) for size in sizes}
    if (longest := max(lengths)) <= 2 * window:
        costs[longest] = len(lengths) * (longest + WHOLE_COST)
    return min(costs, key=costs.__getitem__)


class Layout:
    """Moves states between three forms: padded [B, L, ...], packed [N, ...] and chunked [C, M, ...].

    Linear layers work on packed tokens. Mixers work on chunks, each a run of one text's real tokens. Chunks lie along
    the second axis so that chunks and heads merge into the batch axis of a matrix product without a copy.

    While a graph is traced, no shape may depend on the mask. Padding is then packed too, behind its text, as filler.
    """

    def __init__(self, words: Tensor, mask: Tensor | None, config: TransposerConfig) -> None:
        """`words` are ids [B, L] or embeddings [B, L, D]; `mask` [B, L] is nonzero at real tokens."""
        self.batch, self.width = words.shape[:2]
        self.traced = torch.compiler.is_compiling()
        self.mask = torch.ones(words.shape[:2], dtype=torch.bool, device=words.device) if mask is None else mask != 0
        self.lengths = self.mask.sum(1)  # [B]
        self.filler: Tensor | None = None  # [N, 1] true at packed tokens that are not real, if there are any
        window = config.window_size

        if self.traced:
            self.longest, self.has_padding, has_filler = self.width, True, True
            flat = torch.arange(self.batch * self.width, device=words.device)
            self.text = flat // self.width
            self.place = flat - self.text * self.width  # ONNX has no `%` by a dynamic size
            self.index = (flat + (self.text + ~self.mask.flatten()) * self.width).argsort()
            self.starts = flat[: self.batch] * self.width
            size, each = torch.sym_min(self.width, window), (self.width + window - 1) // window
            self.chunk_text = torch.arange(self.batch * each, device=words.device) // each
            first_chunk = flat[: self.batch] * each
        else:
            lengths = self.lengths.tolist()
            self.longest, self.has_padding, has_filler = max(lengths), min(lengths) < self.width, 0 in lengths
            packed, spans = self.mask.clone(), self.lengths.clamp(min=1)
            packed[:, 0] |= self.lengths == 0  # one filler stands for an empty text
            self.index = packed.flatten().nonzero().squeeze(1)  # [N] each packed token's place in the padded batch
            self.text, self.starts = self.index // self.width, spans.cumsum(0) - spans  # [N]; [B] first packed tokens
            self.place = torch.arange(len(self.index), device=words.device) - self.starts[self.text]  # [N] in its text
            size = chunk_size([max(length, 1) for length in lengths], window)
            counts = (spans + size - 1) // size
            self.chunk_text, first_chunk = torch.repeat_interleave(counts), counts.cumsum(0) - counts  # [M]; [B]
        if has_filler:
            self.filler = (self.place >= self.lengths[self.text])[:, None]

        # Within two windows, every token reaches its whole text, so local and global heads do the same.
        self.windowed = self.traced or self.longest > 2 * window
        self.whole = not self.windowed and self.longest <= size  # each text is one chunk
        self.dense = self.whole and not self.has_padding
        self.halo = 0 if self.whole else config.kernel_size // 2
        if self.dense:  # pack in the chunks' order, so that the two forms share their memory
            self.index = self.index.view(self.batch, self.width).T.flatten()
            self.text, self.place, self.starts = self.index // self.width, self.index % self.width, self.chunk_text
        else:
            self._cut_chunks(size, first_chunk, window)
        if "transposition" in config.layer_mixers:
            self._group_words(self.pack(words))

    def _cut_chunks(self, size: int, first_chunk: Tensor, window: int) -> None:
        count, device = self.chunk_text.shape[0], self.text.device
        begin = (torch.arange(count, device=device) - first_chunk[self.chunk_text]) * size  # [M] in its text
        places = torch.arange(size + 2 * self.halo, device=device)[:, None] - self.halo + begin  # [halo + C + halo, M]
        inside = (places >= 0) & (places < self.lengths[self.chunk_text])
        # A cell outside its text copies that text's first token, so that not even a NaN crosses between texts.
        source = places * inside + self.starts[self.chunk_text]
        inner = slice(self.halo, self.halo + size)
        self._with_halo = source.flatten(), inside.reshape(-1, 1)
        self._without_halo = source[inner].flatten(), inside[inner].reshape(-1, 1)
        chunk = first_chunk[self.text] + self.place // size  # [N]
        self._cell = (self.place - begin[chunk]) * count + chunk  # [N] among the C x M
        if self.windowed:
            # Windows are numbered through the batch, with an empty one before and after each text.
            self.chunk_window = (begin % window == 0).cumsum(0) + self.chunk_text  # [M]
            self.num_windows = count + self.batch + 1 if self.traced else int(self.chunk_window[-1]) + 2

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
        others = others[self.repeated, None]
        self.others = others.clamp(min=1)  # [R, 1] how often the word occurs elsewhere in the text
        self.has_others = others > 0  # [R, 1] false only while tracing

    def pack(self, padded: Tensor) -> Tensor:
        """[B, L, ...] -> [N, ...]"""
        return padded.flatten(0, 1).index_select(0, self.index)

    def unpack(self, packed: Tensor, fill: float = 0.0) -> Tensor:
        """[N, F] -> [B, L, F], with `fill` at the padding."""
        if self.dense:
            return self.chunk(packed).transpose(0, 1).contiguous()
        if self.filler is not None:
            packed = packed.masked_fill(self.filler, fill)
        if self.has_padding:
            packed = packed.new_full((self.batch * self.width, packed.shape[1]), fill).index_copy_(
                0, self.index, packed
            )
        return packed.unflatten(0, (self.batch, self.width))

    def chunk(self, packed: Tensor, zeros: bool = True, halo: bool = False) -> Tensor:
        """[N, F] -> [C, M, F]. Cells outside the text are zeros, or else copies of its first token."""
        if not self.dense:
            source, inside = self._with_halo if halo else self._without_halo
            packed = packed.index_select(0, source)
            if zeros:
                packed.mul_(inside.to(packed.dtype))
        return packed.view(-1, self.chunk_text.shape[0], packed.shape[1])

    def unchunk(self, chunked: Tensor) -> Tensor:
        """[C, M, ...] -> [N, F]"""
        cells = chunked.reshape(chunked.shape[0] * chunked.shape[1], -1)
        return cells if self.dense else cells.index_select(0, self._cell)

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
            peaks = self.chunk(packed, zeros=False).amax(0)  # [M, D]
            pooled = peaks.new_full((self.batch, peaks.shape[1]), torch.finfo(peaks.dtype).min)
            pooled = pooled.scatter_reduce(0, self.chunk_text[:, None].expand_as(peaks), peaks, "amax")
        return pooled if self.filler is None else pooled.masked_fill(self.lengths[:, None] == 0, 0)
