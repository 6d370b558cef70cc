"""A result's labels and numbers as text. Labels may come from devices, and are never trusted."""

import math
import unicodedata
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from coordinator.words import cure_for, explain_obstacles
from edge_agent.core.errors import Reason

Result = dict[str, Any]
Figure = dict[str, Any]

NOISE_MARK = "~"
_LABEL_CELLS = 40
# Emoji, flags and several scripts need these joiners and tags. Other invisible characters are spelled out.
_JOINERS = {"\u200c", "\u200d", *map(chr, range(0xE0020, 0xE0080))}
_CURES: dict[str, str] = {
    Reason.NO_DATASET: "Check the dataset's name.",
    Reason.MISSING_COLUMN: "Check the columns' names, and that the files have a header.",
    Reason.UNREADABLE_DATA: "`edge-agent history` on such a device names the line and the cure.",
    Reason.POLICY: "`edge-agent history` on such a device names the rule; exact counts need --allow-exact.",
    Reason.NO_BUDGET: "A lower epsilon may still fit. An answer is paid for even if its round was lost.",
    Reason.ALREADY_ANSWERED: "Their round was lost after they had answered, so ask again.",
}


def visible(text: str) -> str:
    """Spells out what a terminal would obey, XML would refuse, or would reverse the text around it."""
    if text.isprintable():
        return text
    return "".join(ascii(character)[1:-1] if _is_hidden(character) else character for character in text)


def _is_hidden(character: str) -> bool:
    category = unicodedata.category(character)
    is_control = category in ("Cc", "Cf", "Cs", "Zl", "Zp") or character in "\ufffe\uffff"
    return is_control and character not in _JOINERS


def label(figure: Figure) -> str:
    """Each part is shortened by itself, so that a long group doesn't crowd out what tells its rows apart."""
    return ": ".join(_shortened(visible(part)) for part in (figure["group"], figure["label"]) if part)


def _shortened(text: str) -> str:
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
    spent = f" Epsilon {result['epsilon']:g}, delta {result['delta']:g}." if result.get("epsilon") else ""
    lines = [
        f"{result['devices']:,} devices. {result['bounded']}{spent}",
        *not_counted(result.get("sat_out", {}), result.get("absent", 0)),
        *result["notes"],
    ]
    if any(figure["low"] != figure["high"] for figure in figures):
        lines.append("Ranges are 95% intervals.")
    if any(figure["noise"] for figure in figures):
        lines.append(f"{NOISE_MARK} marks what can't be told from noise.")
    return [visible(line) for line in lines]


def not_counted(sat_out: Mapping[str, int], absent: int) -> list[str]:
    """A line on the devices that sat out and one on those that weren't there, if there were any."""
    cure = cure_for(sat_out, _CURES)
    refused = f"Not counted: {explain_obstacles(sat_out).removeprefix('; ')}. {cure}".strip()
    away = f"Not reached: {absent:,} offline, not eligible or late. `deadline` says how long to wait."
    return [refused] * bool(sat_out) + [away] * bool(absent)


def span(figures: list[Figure]) -> tuple[float, float]:
    """An axis that holds 0 and every interval."""
    known = [figure for figure in figures if figure["value"] is not None]
    ends = [0.0, *(figure[end] for figure in known for end in ("low", "high"))]
    return min(ends), max(ends) if max(ends) > min(ends) else 1.0


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"
