"""Drawing with seaborn. No figure goes through pyplot, so none needs a display or is left open."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

MOST_ROWS, MOST_LABELS = 400, 48  # of a heatmap
DPI = 100


def plain(text: str) -> str:
    """Text that matplotlib does not read as mathematics."""
    return text.replace("$", r"\$")


def heatmaps(axes: Sequence[Axes], raw: np.ndarray, update: np.ndarray, tokens: Sequence[str], title: str) -> None:
    """States [L, D], what a mixer adds to them, and their sum, on one scale. A long text shows evenly spaced tokens."""
    rows = np.unique(np.linspace(0, len(raw) - 1, MOST_ROWS).round().astype(int))
    limit, every = np.quantile(np.abs(raw[rows]), 0.99), -(-len(rows) // MOST_LABELS)
    panels = {"raw": raw[rows], "transposed": update[rows], "combined": raw[rows] + update[rows]}
    for number, (axis, (name, values)) in enumerate(zip(axes, panels.items(), strict=True)):
        bare = {"xticklabels": False, "yticklabels": False, "rasterized": True}
        sns.heatmap(values, ax=axis, vmin=-limit, vmax=limit, cmap="vlag", cbar=number == 2, **bare)
        axis.set(title=f"{title}: {name}", xlabel=f"{raw.shape[1]} features")
    labels = [plain(tokens[row] if every == 1 else f"{tokens[row]} ({row})") for row in rows[::every]]
    axes[0].set_yticks(np.arange(len(rows))[::every] + 0.5, labels, fontsize=8)


def heatmap_height(tokens: int) -> float:
    """In inches."""
    return 1.2 + 0.125 * min(tokens, MOST_LABELS)


def png(figure: Figure) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        figure.savefig(file, format="png", dpi=DPI)
    return file.getvalue()
