"""An SVG page with a title, captions and round-numbered axes. The XML library escapes all text."""

import math
import textwrap
from dataclasses import dataclass
from xml.etree import ElementTree

WIDTH = 860
MARGIN = 20
GREY, FAINT = "#5f6670", "#e3e6ea"


@dataclass(frozen=True)
class Axis:
    """Maps `low`..`high` to the pixels `start`..`end`."""

    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low or 1)
        return round(self.start + min(1.0, max(0.0, share)) * (self.end - self.start), 1)

    def ticks(self) -> list[float]:
        rough = (self.high - self.low) / 6
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * digit for digit in (1, 2, 5, 10, 20) if power * digit >= rough)
        return [step * index for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


class Canvas:
    def __init__(self, title: str) -> None:
        self._root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
        self._root.attrib |= {"font-family": "sans-serif", "font-size": "12"}
        ElementTree.SubElement(self._root, "title").text = title
        self._background = self.add("rect", width=WIDTH, fill="white")
        lines = textwrap.wrap(title, 90)
        for index, line in enumerate(lines):
            self.text(MARGIN, 30 + 20 * index, line, font_size=15, font_weight="bold")
        self.top = 30 + 20 * len(lines)

    def add(self, tag: str, **attributes: object) -> ElementTree.Element:
        named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        return ElementTree.SubElement(self._root, tag, named)

    def text(self, x: float, y: float, text: str, **attributes: object) -> None:
        self.add("text", x=x, y=y, **attributes).text = text

    def line(self, x1: float, y1: float, x2: float, y2: float, colour: str) -> None:
        self.add("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour)

    def finish(self, bottom: float, captions: list[str]) -> bytes:
        lines = [line for caption in captions for line in textwrap.wrap(caption, 125)]
        for index, line in enumerate(lines):
            self.text(MARGIN, bottom + 44 + 17 * index, line, fill=GREY)
        height = f"{bottom + 44 + 17 * len(lines):.0f}"
        self._background.set("height", height)
        self._root.attrib |= {"width": str(WIDTH), "height": height, "viewBox": f"0 0 {WIDTH} {height}"}
        document: bytes = ElementTree.tostring(self._root, encoding="utf-8", xml_declaration=True)
        return document
