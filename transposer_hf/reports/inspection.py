"""An inspection as one HTML page, or one picture."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, FileSystemLoader
from matplotlib.figure import Figure

from .figures import heatmap_height, heatmaps, plain, png

WIDTH = 13  # inches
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
    label: str  # the output that `influences` are about
    influences: list[float]  # one for each word


@dataclass
class Inspection:
    model: str
    text: str
    tokens: list[str]
    words: list[Word]
    layers: list[Layer]
    decision: Decision | None

    @property
    def strongest(self) -> list[tuple[str, float]]:
        pairs = zip(self.words, self.decision.influences if self.decision else (), strict=False)
        return sorted(((word.text, x) for word, x in pairs if word.characters), key=lambda p: -abs(p[1]))[:STRONGEST]

    @property
    def shaded(self) -> list[tuple[str, float]]:
        """The whole text in runs, each with its influence as a share of the strongest."""
        assert self.decision is not None
        runs, end, most = [], 0, abs(self.strongest[0][1]) or 1.0
        for word, influence in zip(self.words, self.decision.influences, strict=True):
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


def page(inspection: Inspection) -> bytes:
    def picture(number: int) -> str:
        figure = Figure((WIDTH, heatmap_height(len(inspection.tokens))), layout="constrained")
        inspection.draw(figure, number)
        return base64.b64encode(png(figure)).decode()

    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)
    return templates.get_template("inspection.html").render(it=inspection, picture=picture).encode(errors="replace")


def picture(inspection: Inspection) -> bytes:
    heights = [heatmap_height(len(inspection.tokens)) + 0.7] * len(inspection.layers)
    heights = [3.0, *heights] if inspection.decision else heights
    figure = Figure((WIDTH, sum(heights)), layout="constrained")
    parts = list(figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0])
    if inspection.decision:
        axis, (words, values) = parts.pop(0).subplots(), zip(*inspection.strongest, strict=True)
        colours = ["#a9373b" if value > 0 else "#2369bd" for value in values]
        axis.barh(range(len(words)), values, tick_label=list(map(plain, words)), color=colours)
        axis.set_title(plain(f'What each word adds to "{inspection.decision.label}"'))
        axis.invert_yaxis()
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
