"""An inspection as one HTML page, or one picture."""

import base64
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, FileSystemLoader
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure

from .figures import heatmap_height, heatmaps, plain, png

WIDTH = 13  # inches
SHADES = LinearSegmentedColormap.from_list("shades", ["#6d9ae5", "white", "#e57474"], 255)  # from against to for
COLUMNS, LINE_HEIGHT = 127, 0.27  # of the text in a picture, in characters and inches
FONT_SIZE = 12  # at which a character of DejaVu Sans Mono is 0.1 inches wide, as a column is
STRONGEST, BUSIEST = 12, 4  # words behind a decision, and slots of each layer, that are shown at first


class Word(NamedTuple):
    text: str
    tokens: slice
    characters: slice | None


class Slot(NamedTuple):
    head: int
    number: int
    share: float  # of its head's reading
    gathers: list[tuple[str, float]]  # words, with their share of the slot
    readers: list[tuple[str, float]]  # words, with the share of their reading that goes to the slot


class Layer(NamedTuple):
    mixer: str
    raw: np.ndarray  # [L, D] its input
    update: np.ndarray  # [L, D] what its mixer adds
    slots: list[Slot]

    @property
    def busiest(self) -> list[Slot]:
        return sorted(self.slots, key=lambda slot: -slot.share)[:BUSIEST]


class Decision(NamedTuple):
    result: dict[str, Any]  # as `predict` gives it
    label: str  # the output that the words' influences are about

    def describe(self) -> str:
        prediction, score = self.result["prediction"], self.result.get("score")
        items = prediction if isinstance(prediction, list) else [prediction]
        shown = ", ".join(f"{item:,.3f}" if isinstance(item, float) else str(item) for item in items) or "no class"
        if score is None:
            return f"Prediction: {shown}"
        probability = f"{min(score, 0.999):.1%}"  # never rounded up to certainty
        if isinstance(prediction, list):
            return f"Prediction: {shown} (the least certain choice has a probability of {probability})"
        return f"Prediction: {shown}, with a probability of {probability}"


@dataclass
class Inspection:
    model: str
    text: str
    tokens: list[str]
    words: list[Word]
    layers: list[Layer]
    decision: Decision | None
    influences: list[float]  # of each word, on the decision or else on the text's vector. Other heads have none.

    @property
    def headline(self) -> str:
        if self.decision:
            return self.decision.describe()
        return "The words that shape this text's vector" if self.influences else "The text"

    @property
    def legend(self) -> str:
        if not self.influences:
            return ""
        if not self.decision:
            return "Red words give the vector its direction, and blue ones pull it away."
        if "score" not in self.decision.result:
            return f"Red words raise “{self.decision.label}”, and blue ones lower it."
        return f"Red words speak for “{self.decision.label}”, and blue ones against it."

    @property
    def strongest(self) -> list[tuple[str, float]]:
        pairs = zip(self.words, self.influences, strict=False)
        return sorted(((word.text, x) for word, x in pairs if word.characters), key=lambda p: -abs(p[1]))[:STRONGEST]

    @property
    def shaded(self) -> list[tuple[str, float]]:
        """The whole text in runs, each with its influence as a share of the strongest."""
        runs, end, most = [], 0, max((abs(value) for _, value in self.strongest), default=0) or 1.0
        for word, influence in zip(self.words, self.influences or [0.0] * len(self.words), strict=True):
            if span := word.characters:
                runs += [
                    (self.text[end : span.start], 0.0),
                    (self.text[max(span.start, end) : span.stop], influence / most),
                ]
                end = span.stop
        return [*runs, (self.text[end:], 0.0)]

    def draw(self, figure: Any, number: int) -> None:
        layer = self.layers[number]
        heatmaps(figure.subplots(1, 3), layer.raw, layer.update, self.tokens, f"layer {number}")


def shade(share: float) -> str:
    return to_hex(SHADES((share + 1) / 2))


def page(inspection: Inspection) -> bytes:
    def picture(number: int) -> str:
        figure = Figure((WIDTH, heatmap_height(len(inspection.tokens))), layout="constrained")
        inspection.draw(figure, number)
        return base64.b64encode(png(figure)).decode()

    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)
    html = templates.get_template("inspection.html").render(it=inspection, picture=picture, shade=shade)
    return html.encode(errors="replace")


def wrap(runs: list[tuple[str, float]]) -> list[tuple[int, int, str, float]]:
    """The line and column of each visible run. A line break shows as a mark, so that short lines take little room."""
    placed, line, column = [], 0, 0
    for run, share in runs:
        run = re.sub(r"\s+", lambda space: " ¶ " if "\n" in space[0] else " ", run)[:COLUMNS]
        if run.strip():
            line, column = (line + 1, 0) if column + len(run) > COLUMNS else (line, column)
            placed.append((line, column, run, share))
        column += len(run)
    return placed


def draw_text(figure: Any, inspection: Inspection, placed: list[tuple[int, int, str, float]]) -> None:
    axis, shares = figure.subplots(), np.zeros((placed[-1][0] + 1, COLUMNS))
    for line, column, run, share in placed:
        shares[line, column : column + len(run)] = share
        axis.text(column, line + 0.7, plain(run), family="DejaVu Sans Mono", size=FONT_SIZE, in_layout=False)
    axis.pcolormesh(shares, cmap=SHADES, vmin=-1, vmax=1)
    axis.set(xlim=(-1, COLUMNS + 1), ylim=(len(shares), 0), frame_on=False, xticks=[], yticks=[])
    axis.set_title(plain(textwrap.shorten(inspection.headline, 80)), loc="left", size=18, weight="bold", pad=12)
    strongest = "  ".join(f"{word[:20]} {value:+.2f}" for word, value in inspection.strongest[:6])
    note = f"{textwrap.shorten(inspection.legend, 150)}\nStrongest:  {strongest}\n" if strongest else ""
    axis.set_xlabel(plain(note), loc="left", color="#666", labelpad=10)


def picture(inspection: Inspection) -> bytes:
    placed = wrap(inspection.shaded)
    heights = [heatmap_height(len(inspection.tokens)) + 0.7] * len(inspection.layers)
    heights = [1.3 + LINE_HEIGHT * (placed[-1][0] + 1), *heights]
    figure = Figure((WIDTH, sum(heights)), layout="constrained")
    first, *parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    draw_text(first, inspection, placed)
    for number, (part, layer) in enumerate(zip(parts, inspection.layers, strict=True)):
        inspection.draw(part, number)
        lines = (
            f"head {slot.head}, slot {slot.number} gathers: {'  '.join(word for word, _ in slot.gathers)}     |     "
            f"read by: {'  '.join(word for word, _ in slot.readers)}"
            for slot in layer.busiest
        )
        part.supxlabel(plain("\n".join(lines)), fontsize=9, x=0.02, horizontalalignment="left")
    return png(figure)


FORMATS = {".html": page, ".png": picture}
