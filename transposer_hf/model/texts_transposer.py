"""Texts padded to one length, and how a mixer moves data between their tokens.

No shape here depends on the data, so nothing waits for a device, and eager, compiled and exported runs are the same.
Each text's real tokens come first. States are flat, [B * L, F], in the order of tokens that suits the class.

Shapes: B texts padded to L; H heads of d features and K slots; M windows of C tokens.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .configuration_transposer import TransposerConfig

NO_WEIGHT = 1e-22  # far below any token's weight in a slot: what an empty text's sums are divided by
CPU_PAIRS_MAX_TOKENS = 40  # in longer texts, a CPU sums each word's values faster than it compares all pairs


def upcast(x: Tensor) -> Tensor:
    """Half precision as float32; float64 stays."""
    return x.float() if x.element_size() < 4 else x


def convolve(x: Tensor, kernel: Tensor, same_length: bool = True) -> Tensor:
    """A depthwise `F.conv1d` with the features last: [B, L, D] and [D, 1, width] -> [B, L, D]"""
    reach = kernel.shape[2] // 2 if same_length else 0
    # A CPU is fastest on an image with channels last: forward if a text is a row of it, and backward if a column.
    axis = 2 if torch.is_grad_enabled() else 1
    image, padding = x.unsqueeze(axis).permute(0, 3, 1, 2), (0, reach) if axis == 1 else (reach, 0)
    image = F.conv2d(image, kernel.unsqueeze(axis + 1), padding=padding, groups=x.shape[2])
    return image.permute(0, 2, 3, 1).squeeze(axis)


class WordPairs:
    """Averages over a word's other occurrences by one product with the [L, L] matrix of equal words."""

    def __init__(self, words: Tensor, texts: "Texts") -> None:
        place = torch.arange(texts.length, device=words.device)
        equal = (words[:, :, None] == words[:, None]) & (place[:, None] != place) & texts.real[:, None]
        others = equal.sum(2, keepdim=True)
        self.weights, self.found = equal / others.clamp(min=1).to(texts.sum_dtype), texts.flat(others > 0)

    def mean(self, value: Tensor, texts: "Texts") -> Tensor:
        """[B * L, D] -> the same in `texts.grid`"""
        return texts.as_grid(self.weights @ texts.rows(value))


class WordSums:
    """Averages over a word's other occurrences by summing each word's values, in linear time."""

    def __init__(self, words: Tensor, texts: "Texts") -> None:
        ordered, order = words.sort(1)
        ranks = F.pad((ordered[:, 1:] != ordered[:, :-1]).long(), (1, 0)).cumsum(1)
        first = texts.length * torch.arange(texts.count, device=words.device)[:, None]
        self.word = texts.flat((ranks.scatter(1, order, ranks) + first)[..., None])[:, 0]  # [B * L] a row of the sums
        real = texts.flat(texts.real[..., None])[:, 0].long()
        others = torch.zeros_like(real).scatter_add(0, self.word, real)[self.word, None] - 1
        self.share, self.found = 1 / others.clamp(min=1).to(texts.sum_dtype), others > 0

    def mean(self, value: Tensor, texts: "Texts") -> Tensor:
        zeros = texts.zero.expand_as(value)
        if torch.compiler.is_exporting():  # `index_add` becomes ScatterND, whose threads in ONNX Runtime lose additions
            sums = zeros.scatter_add(0, self.word[:, None].expand_as(value), value)
        else:
            sums = zeros.index_add(0, self.word, value)
        return texts.grid(self.without_own(sums, value))

    def without_own(self, sums: Tensor, value: Tensor, tokens: slice = slice(None)) -> Tensor:
        return sums.index_select(0, self.word[tokens]).sub_(value).mul_(self.share[tokens])


class Texts(ABC):
    """What every layer needs to know of some texts, worked out once a forward pass.

    Args:
        real: [B, L] true at real tokens.
        has_padding: false if all tokens are known to be real.
        dtype: that of the states.
    """

    def __init__(self, real: Tensor, has_padding: bool, config: TransposerConfig, dtype: torch.dtype) -> None:
        self.real, self.has_padding, self.config = real, has_padding, config
        self.count, self.length = real.shape
        self.size = self.count * self.length
        self.sum_dtype = torch.promote_types(dtype, torch.float32)  # sums over tokens overflow float16
        self.weight = self.flat(real[..., None]).to(self.sum_dtype)  # [B * L, 1]

    def prepare_transposition(self, repeats: WordPairs | WordSums, tokens: slice = slice(None)) -> None:
        """`tokens` are these texts' among those of `repeats`."""
        self.repeats, found = repeats, repeats.found[tokens]
        self.zero = self.weight.new_zeros(())
        self.window_weight = self.windows(self.weight).permute(1, 2, 0).contiguous()  # [M, 1, C]
        self.no_weight = (1 - self.window_weight[..., :1]) * NO_WEIGHT  # [M, 1, 1] for the windows of padding alone
        # What the sigmoids of the gates are multiplied by. The block computes minus far, and only repeats have same.
        twos = torch.full_like(self.weight, 2)
        self.gate_scales = torch.stack([twos, -twos, twos * found], 1)  # [B * L, 3, 1]

    def find_repeats(self, words: Tensor) -> WordPairs | WordSums:
        """`words` [B, L] are equal where tokens are the same word."""
        return WordSums(words, self)

    def zero_padding(self, x: Tensor) -> Tensor:
        return x * self.weight if self.has_padding else x

    @abstractmethod
    def grid(self, x: Tensor) -> Tensor:
        """[B * L, ...] -> [B, L, ...] or [L, B, ...], whichever is the order of the tokens."""

    @abstractmethod
    def as_grid(self, rows: Tensor) -> Tensor:
        """[B, L, ...] -> the shape of `grid`, and back."""

    def rows(self, x: Tensor) -> Tensor:
        """[B * L, ...] -> [B, L, ...]"""
        return self.as_grid(self.grid(x))

    def flat(self, rows: Tensor) -> Tensor:
        """[B, L, ...] -> [B * L, ...]"""
        return self.as_grid(rows).flatten(0, 1)

    @abstractmethod
    def convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        """Each text by itself: [B * L, D] -> the same in `grid`"""

    @abstractmethod
    def windows(self, x: Tensor) -> Tensor:
        """[B * L, F] -> [C, M, F], with zeros past L. In this order, windows and heads merge without a copy."""

    @abstractmethod
    def from_windows(self, x: Tensor) -> Tensor:
        """[M * H, C, d] -> [..., H, d] in `grid`"""

    @abstractmethod
    def within_reach(self, sums: Tensor, totals: Tensor) -> tuple[Tensor, Tensor]:
        """Adds [M, H, K, d] and [M, H, K, 1] up over the windows that each head reaches from each window."""


class ShortTexts(Texts):
    """At most two windows long, so that every head reaches the whole text. Tokens are in the order [L, B]."""

    def find_repeats(self, words: Tensor) -> WordPairs | WordSums:
        if words.is_cpu and not torch.compiler.is_compiling() and self.length > CPU_PAIRS_MAX_TOKENS:
            return WordSums(words, self)
        return WordPairs(words, self)

    def grid(self, x: Tensor) -> Tensor:
        return x.unflatten(0, (self.length, self.count))

    def as_grid(self, rows: Tensor) -> Tensor:
        return rows.transpose(0, 1)

    def convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        image = self.grid(x)[None].permute(0, 3, 1, 2)  # each text is a column
        image = F.conv2d(image, kernel[..., None], padding=(kernel.shape[2] // 2, 0), groups=x.shape[1])
        return image.permute(0, 2, 3, 1).squeeze(0)

    def windows(self, x: Tensor) -> Tensor:
        return self.grid(x)

    def from_windows(self, x: Tensor) -> Tensor:
        return x.transpose(0, 1).unflatten(1, (self.count, self.config.num_heads))

    def within_reach(self, sums: Tensor, totals: Tensor) -> tuple[Tensor, Tensor]:
        return sums, totals


class LongTexts(Texts):
    """Of any length. Tokens are in the order [B, L]."""

    @property
    def window_count(self) -> int:
        """In each text."""
        return (self.length + self.config.window_size - 1) // self.config.window_size

    def grid(self, x: Tensor) -> Tensor:
        return x.unflatten(0, (self.count, self.length))

    def as_grid(self, rows: Tensor) -> Tensor:
        return rows

    def convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        return convolve(self.grid(x), kernel)

    def windows(self, x: Tensor) -> Tensor:
        size, rows = self.config.window_size, self.grid(x)
        if torch.compiler.is_compiling() or self.length % size:
            rows = F.pad(rows, (0, 0, 0, self.window_count * size - self.length))
        return rows.reshape(self.count * self.window_count, size, x.shape[1]).transpose(0, 1).contiguous()

    def from_windows(self, x: Tensor) -> Tensor:
        heads, size = self.config.num_heads, self.config.window_size
        by_token = x.unflatten(0, (-1, heads)).transpose(1, 2)
        return by_token.reshape(self.count, self.window_count * size, heads, x.shape[2]).narrow(1, 0, self.length)

    def within_reach(self, sums: Tensor, totals: Tensor) -> tuple[Tensor, Tensor]:
        both = torch.cat([sums, totals], 3).unflatten(0, (self.count, self.window_count))  # [B, W, H, K, d + 1]
        image = both.flatten(2)[:, :, None].permute(0, 3, 1, 2)
        nearby = F.avg_pool2d(image, (3, 1), 1, (1, 0), divisor_override=1).permute(0, 2, 3, 1).reshape(both.shape)
        heads = self.config.num_global_heads
        whole = both[:, :, :heads].sum(1, keepdim=True).expand(-1, self.window_count, -1, -1, -1)
        both = torch.cat([whole, nearby[:, :, heads:]], 2).flatten(0, 1)
        return both[..., :-1], both[..., -1:]


class Groups:
    """Groups of texts, each padded to its own length. Their states follow each other in one tensor, [N, F]."""

    def __init__(self, groups: Sequence[Texts]) -> None:
        self.groups = groups

    def split(self, x: Tensor) -> Sequence[Tensor]:
        return [x] if len(self.groups) == 1 else x.split([texts.size for texts in self.groups])

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0] if len(parts) == 1 else torch.cat(list(parts))
