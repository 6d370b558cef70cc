"""A result's labels and numbers as text. Labels may come from devices, and are never trusted."""

import math
import unicodedata
from datetime import UTC, datetime
from typing import Any

Result = dict[str, Any]
Figure = dict[str, Any]

NOISE_MARK = "~"
_LABEL_CELLS = 40
# Emoji, flags and several scripts need these joiners and tags. Other invisible characters are spelled out.
_JOINERS = {"\u200c", "\u200d", *map(chr, range(0xE0020, 0xE0080))}


def visible(text: str) -> str:
    """Spells out what a terminal would obey, XML would refuse, or would reverse the text around it."""
    return "".join(ascii(character)[1:-1] if _is_hidden(character) else character for character in text)


def _is_hidden(character: str) -> bool:
    category = unicodedata.category(character)
    is_control = category in ("Cc", "Cf", "Cs", "Zl", "Zp") or character in "\ufffe\uffff"
    return is_control and character not in _JOINERS


def label(figure: Figure) -> str:
    text = visible(figure["label"] if figure["group"] is None else f"{figure['group']}: {figure['label']}")
    return text if len(text) <= _LABEL_CELLS else f"{text[: _LABEL_CELLS - 1]}…"


def amount(figure: Figure) -> str:
    """Such as "54.2 (53.1 to 55.3)", to the digits that the interval justifies."""
    value, low, high = figure["value"], figure["low"], figure["high"]
    mark = f" {NOISE_MARK}" if figure["noise"] else ""
    if value is None:
        return f"unknown{mark}"
    if low == high == value:
        return f"{value:,.10g}{mark}" if isinstance(value, float) else f"{value:,}{mark}"
    digits = 0 if isinstance(value, int) else max(0, -math.floor(math.log10((high - low) / 2 or 1)))
    return f"{value:z,.{digits}f} ({low:z,.{digits}f} to {high:z,.{digits}f}){mark}"


def captions(result: Result) -> list[str]:
    """What goes under the figures."""
    figures = result["figures"]
    lines = [f"{result['devices']:,} devices. {result['bounded']}", *result["notes"]]
    if any(figure["low"] != figure["high"] for figure in figures):
        lines.append("Ranges are 95% intervals.")
    if any(figure["noise"] for figure in figures):
        lines[-1] += f" {NOISE_MARK} marks what can't be told from noise."
    return [visible(line) for line in lines]


def span(figures: list[Figure]) -> tuple[float, float]:
    """An axis that holds 0 and every interval."""
    known = [figure for figure in figures if figure["value"] is not None]
    ends = [0.0, *(figure[end] for figure in known for end in ("low", "high"))]
    return min(ends), max(ends) if max(ends) > min(ends) else 1.0


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"
