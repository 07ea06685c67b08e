"""The driver around the layers: all that depends on a batch's real lengths, decided once a forward pass.

It sorts a ragged batch's texts into groups of similar length, and keeps padding from the linear layers. That
needs the lengths on the host, so on an accelerator it is done only for large batches, and in a traced graph never.

Shapes: B texts padded to L, as the user gives them; N tokens in the states, which may include some padding.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .configuration_transposer import TransposerConfig
from .texts_transposer import Groups, LongTexts, ShortTexts, Texts, upcast

LARGE_BATCH_TOKENS = 65_536  # with padding; up to here, an accelerator is never waited for
# One more group must save this many tokens of padding. The CPU's figures here were measured on two AMD cores.
CPU_GROUP_MIN_SAVING, ACCELERATOR_GROUP_MIN_SAVING = 256, 16_384
SKIP_MIN_PADDING = 0.08  # the share of padding in the groups from which it pays to keep it from the linear layers
CPU_PIECE_TOKENS, ACCELERATOR_PIECE_TOKENS = 2048, 2**17  # what a layer takes at a time in a large batch
LAZY_ZEROS_MIN_BYTES = 2**25


def lazy_zeros(like: Tensor, rows: int) -> Tensor:
    """Rows like those of `like`. Many zeros come from NumPy: they cost nothing until written, and get huge pages."""
    shape = (rows, *like.shape[1:])
    size = math.prod(shape) * like.element_size()
    if like.is_cpu and not torch.compiler.is_compiling() and size >= LAZY_ZEROS_MIN_BYTES:
        return torch.from_numpy(np.zeros(size, np.uint8)).view(like.dtype).view(shape).detach()
    return like.new_zeros(shape)


def split_lengths(lengths: list[int], min_saving: int, max_tokens: int | None) -> list[list[int]]:
    """Cuts falling lengths wherever that saves enough padding, and until no group of several exceeds `max_tokens`."""
    saving, cut = max(((lengths[0] - length) * (len(lengths) - at), at) for at, length in enumerate(lengths))
    if saving < min_saving:
        if len(lengths) == 1 or max_tokens is None or len(lengths) * lengths[0] <= max_tokens:
            return [lengths]
        cut = len(lengths) // 2
    return [group for part in (lengths[:cut], lengths[cut:]) for group in split_lengths(part, min_saving, max_tokens)]


def word_ids(words: Tensor) -> Tensor:
    """Ids [B, L] as they are, or a hash of each row of embeddings [B, L, D], so that equal rows are the same word."""
    if words.ndim == 2:
        return words
    factors = torch.arange(1, words.shape[2] + 1, device=words.device).sin() * 2**24
    return ((words.detach().float() * 2**32).long() * factors.long()).sum(2)


class Batch(Groups):
    """Moves states between the padded form [B, L, F] that users see and the groups' [N, F] that layers see."""

    def __init__(self, words: Tensor, mask: Tensor | None, config: TransposerConfig, dtype: torch.dtype) -> None:
        """`words` are ids [B, L] or embeddings [B, L, D]; `mask` [B, L] is nonzero at real tokens."""
        if torch.jit.is_tracing():
            raise RuntimeError("TorchScript would freeze this batch's padding and words. Use `torch.export`.")
        count, length = words.shape[:2]
        self.config, self.dtype, self.padding_share = config, dtype, 0.0
        self.order: Tensor | None = None  # [B] the texts as the groups hold them, if that is another order
        self.piece_tokens: int | None = None  # what a layer takes at a time, if not all
        self.kept: Tensor | None = None  # [N] which of the groups' tokens the states hold, if not all
        self.mask = words.new_ones(count, length, dtype=torch.bool) if mask is None else mask != 0
        self.places = (self.mask.cumsum(1) - 1).clamp(min=0)  # [B, L] each token's place in its text
        is_large = not torch.compiler.is_compiling() and count * length > LARGE_BATCH_TOKENS
        if is_large or (words.is_cpu and not torch.compiler.is_compiling()):
            plan = self.plan_groups()
        else:
            plan = [(count, length, mask is not None)]
        self.is_unpadded = len(plan) == 1 and not plan[0][2] and plan[0][1] == length
        self.is_mostly_padding = is_large and count * length > 2 * sum(rows * longest for rows, longest, _ in plan)

        ids = word_ids(words) if "transposition" in config.layer_mixers and not config.is_decoder else None
        if self.is_unpadded:
            super().__init__([self.make_group(ids, self.mask, has_padding=False)])
        else:
            super().__init__(self.gather_groups(ids, plan))
        if self.padding_share >= SKIP_MIN_PADDING and words.is_cpu and not self.piece_tokens:
            self.skip_padding()

    def plan_groups(self) -> list[tuple[int, int, bool]]:
        """Each group's texts, length, and whether it has padding. This is the one wait for the device."""
        lengths, on_cpu = self.mask.sum(1), self.mask.is_cpu
        falling = sorted(lengths.tolist(), reverse=True)
        piece = CPU_PIECE_TOKENS if on_cpu else ACCELERATOR_PIECE_TOKENS
        if not (torch.is_grad_enabled() or self.config.is_decoder) and sum(falling) > 2 * piece:
            self.piece_tokens = piece
        groups = split_lengths(
            falling, CPU_GROUP_MIN_SAVING if on_cpu else ACCELERATOR_GROUP_MIN_SAVING, self.piece_tokens
        )
        if len(groups) > 1:
            self.order = lengths.argsort(descending=True, stable=True)
        self.padding_share = 1 - sum(falling) / sum(len(group) * max(group[0], 1) for group in groups)
        return [(len(group), max(group[0], 1), group[-1] < max(group[0], 1)) for group in groups]

    def gather_groups(self, ids: Tensor | None, plan: list[tuple[int, int, bool]]) -> list[Texts]:
        """The planned groups. Sets `origins` [N], each token's index among B * L, which for padding is B * L."""
        count, length = self.mask.shape
        padding = count * length
        indices = torch.arange(padding, device=self.mask.device).view(count, length)
        # The real tokens move to the front of their row, and padding to a spare column.
        moved = indices.new_full((count, length + 1), padding).scatter(1, self.places.where(self.mask, length), indices)
        parts = [moved] if self.order is None else moved[self.order].split([rows for rows, _, _ in plan])
        groups, origins = [], []
        for part, (_, longest, has_padding) in zip(parts, plan, strict=True):
            part = part[:, :longest]
            words = None if ids is None else ids.flatten()[part.clamp(max=padding - 1)]
            groups.append(self.make_group(words, part < padding, has_padding))
            origins.append(groups[-1].flat(part))
        self.origins = self.join(origins)
        return groups

    def skip_padding(self) -> None:
        """Leave the groups' padding out of the states. `split` fills it with the first token of its own text."""
        keeps = [texts.flat(texts.real.index_fill(1, self.places.new_zeros(1), True)) for texts in self.groups]
        keep, sources = self.join(keeps), []
        for texts, numbers in zip(self.groups, self.split(keep.cumsum(0) - 1), strict=True):
            sources.append(texts.flat(texts.rows(numbers).where(texts.real, texts.rows(numbers)[:, :1])))
        self.sources, self.kept = self.join(sources), keep.nonzero().squeeze(1)
        self.origins = self.origins[self.kept]

    def split(self, x: Tensor) -> Sequence[Tensor]:
        return super().split(x if self.kept is None else x.index_select(0, self.sources))

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return super().join(parts) if self.kept is None else super().join(parts).index_select(0, self.kept)

    def make_group(self, words: Tensor | None, real: Tensor, has_padding: bool) -> Texts:
        is_short = real.shape[1] <= 2 * self.config.window_size
        if torch.compiler.is_exporting():  # an exported graph must serve every length that its inputs allow
            is_short = statically_known_true(is_short)
        texts = (ShortTexts if is_short else LongTexts)(real, has_padding, self.config, self.dtype)
        if words is not None:
            texts.prepare_transposition(texts.find_repeats(words))
        return texts

    def check_length(self, limit: int) -> None:
        """For a table of positions. A batch that is padded to no more than that is not looked at."""
        if torch.compiler.is_compiling() or (self.mask.shape[1] <= limit and not self.config.is_decoder):
            return
        if (longest := int(self.places.max()) + 1) > limit:
            raise ValueError(
                f"A text has {longest} tokens, but the learned table has `num_positions`={limit}. "
                'Shorten it, or use a model with `positions` "none" or "sinusoidal".'
            )

    def pack(self, padded: Tensor, origins: Tensor | None = None) -> Tensor:
        """[B, L, ...] -> [N, ...], with zeros at the padding. `origins` replace the batch's own."""
        if self.is_unpadded:
            return self.groups[0].flat(padded)
        origins, flat = self.origins if origins is None else origins, padded.flatten(0, 1)
        is_padding = (origins == flat.shape[0]).view(-1, *[1] * (flat.ndim - 1))
        return flat.index_select(0, origins.clamp(max=flat.shape[0] - 1)).masked_fill_(is_padding, 0)

    def unpack(self, x: Tensor, origins: Tensor | None = None) -> Tensor:
        """[N, F] -> [B, L, F], with zeros at the padding."""
        if self.is_unpadded:
            return self.groups[0].rows(x).contiguous()
        count, length = self.mask.shape
        padded = lazy_zeros(x, count * length + 1).index_copy_(0, self.origins if origins is None else origins, x)
        return padded[:-1].view(count, length, x.shape[1])  # the spare row took the groups' padding

    def pool(self, x: Tensor, how: str) -> Tensor:
        """One vector for each text, and zeros for an empty one: [N, D] -> [B, D]"""

        def pool(texts: Texts, x: Tensor) -> Tensor:
            if how == "mean":
                sums = texts.rows(texts.zero_padding(upcast(x))).sum(1)
                return (sums / texts.real.sum(1, keepdim=True).clamp(min=1)).to(x.dtype)
            rows = texts.rows(x)
            if how == "max" and texts.has_padding:
                rows = rows.masked_fill(~texts.real[..., None], torch.finfo(x.dtype).min)
            return (rows.amax(1) if how == "max" else rows[:, 0]).masked_fill(~texts.real[:, :1], 0)

        pooled = torch.cat([pool(*group) for group in zip(self.groups, self.split(x), strict=True)])
        return pooled if self.order is None else pooled[self.order.argsort()]
