"""One result as bars, or a series as lines, each with its intervals."""

import math
from collections import defaultdict

from rich.cells import cell_len

from coordinator.query_output.canvas import FAINT, GREY, MARGIN, WIDTH, Axis, Canvas
from coordinator.query_output.wording import Figure, Result, amount, captions, label, moment, span, visible

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_NOISE_COLOUR = "#c3c8cf"
_ROW, _TALLEST, _CHARACTER = 22, 900, 7

Points = list[tuple[float, Figure]]


def draw_bars(result: Result) -> bytes:
    canvas, figures = Canvas(visible(result["counted"])), result["figures"]
    left, right = (
        MARGIN + 10 + _CHARACTER * max((cell_len(words(figure)) for figure in figures), default=0)
        for words in (label, amount)
    )
    axis = Axis(*span([figure for figure in figures if not figure["aside"]]), left, WIDTH - right)
    pitch = min(_ROW, _TALLEST / max(1, len(figures)))
    bottom = canvas.top + pitch * len(figures)
    for tick in axis.ticks() if figures else ():
        canvas.line(axis(tick), canvas.top, axis(tick), bottom, FAINT)
        canvas.text(axis(tick), bottom + 16, f"{tick:,.8g}", text_anchor="middle", fill=GREY)
    groups = list(dict.fromkeys(figure["group"] for figure in figures))
    for index, figure in enumerate(figures):
        middle = round(canvas.top + pitch * (index + 0.5), 2)
        if index % math.ceil(14 / pitch) == 0:
            canvas.text(left - 8, middle + 4, label(figure), text_anchor="end")
            canvas.text(axis.end + 10, middle + 4, amount(figure), fill=GREY)
        if not figure["aside"] and figure["value"] is not None:
            colour = _COLOURS[groups.index(figure["group"]) % (len(_COLOURS) - 1)]
            _bar(canvas, axis, figure, middle, pitch, _NOISE_COLOUR if figure["noise"] else colour)
    return canvas.finish(bottom, ([] if figures else ["Nothing was found."]) + captions(result))


def _bar(canvas: Canvas, axis: Axis, figure: Figure, middle: float, pitch: float, colour: str) -> None:
    start, end = sorted((axis(0), axis(figure["value"])))
    top, height = round(middle - 0.38 * pitch, 2), round(0.76 * pitch, 2)
    canvas.add("rect", x=start, y=top, width=round(end - start, 1), height=height, fill=colour)
    if figure["low"] != figure["high"]:
        low, high = axis(figure["low"]), axis(figure["high"])
        canvas.line(low, middle, high, middle, "black")
        for x in (low, high):
            canvas.line(x, middle - pitch / 5, x, middle + pitch / 5, "black")


def draw_series(results: list[Result]) -> bytes:
    """`results` are in order of time."""
    canvas, lines = Canvas(visible(results[-1]["counted"])), _lines(results)
    shown = sorted(lines, key=lambda key: -max(figure["value"] for _, figure in lines[key]))[: len(_COLOURS)]
    bottom = canvas.top + 320
    across = Axis(results[0]["asked_at"], results[-1]["asked_at"], 90, WIDTH - 220)
    up = Axis(*span([figure for key in shown for _, figure in lines[key]]), bottom, canvas.top)
    for tick in up.ticks():
        canvas.line(across.start, up(tick), across.end, up(tick), FAINT)
        canvas.text(across.start - 8, up(tick) + 4, f"{tick:,.8g}", text_anchor="end", fill=GREY)
    for time in (across.low, (across.low + across.high) / 2, across.high):
        canvas.text(across(time), bottom + 18, moment(time), text_anchor="middle", fill=GREY)
    for index, key in enumerate(key for key in lines if key in shown):
        _line(canvas, across, up, lines[key], _COLOURS[index])
        y = canvas.top + 20 * index
        canvas.add("rect", x=across.end + 20, y=y, width=10, height=10, fill=_COLOURS[index])
        canvas.text(across.end + 36, y + 10, label(lines[key][0][1]))
    omitted = f" The {len(shown)} highest of {len(lines)} lines are drawn." if lines.keys() - shown else ""
    key_line = f"Times are UTC. A hollow point can't be told from noise.{omitted} In the last result:"
    return canvas.finish(bottom, [key_line, *captions(results[-1])])


def _lines(results: list[Result]) -> dict[tuple[str | None, str], Points]:
    lines = defaultdict(list)
    for result in results:
        for figure in result["figures"]:
            if not figure["aside"] and figure["value"] is not None:
                lines[figure["group"], figure["label"]].append((result["asked_at"], figure))
    return lines


def _line(canvas: Canvas, across: Axis, up: Axis, points: Points, colour: str) -> None:
    low, value, high = (
        [f"{across(time)},{up(figure[key])}" for time, figure in points] for key in ("low", "value", "high")
    )
    canvas.add("polygon", points=" ".join(low + high[::-1]), fill=colour, fill_opacity=0.15)
    canvas.add("polyline", points=" ".join(value), fill="none", stroke=colour, stroke_width=2)
    for time, figure in points:
        fill = "white" if figure["noise"] else colour
        canvas.add("circle", cx=across(time), cy=up(figure["value"]), r=3, fill=fill, stroke=colour)
