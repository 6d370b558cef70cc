"""What each chart shows. static/charts.js draws it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from coordinator.query_output.wording import Figure, Result, label

Row = Mapping[str, Any]
Unit = Literal["number", "count", "percent", "bytes", "seconds"]

MOST_LINES = 8
_HELD_OUT, _WORST_TENTH = 1, 3  # Their colours, in every chart.
_REST = "The rest"
_PHASES = {"trained models": "Download and train", "unmasking shares": "Unmasking"}
_FUNNEL = {"trained models": "Trained", "key shares": "Shared keys", "uploads": "Uploaded"}


@dataclass(frozen=True)
class Line:
    label: str
    x: list[float]
    y: list[float]
    low: list[float] | None = None
    high: list[float] | None = None
    hollow: list[bool] | None = None
    """The points not to trust: noise, or rounds that were undone."""
    reference: bool = False
    colour: int | None = None
    """Its place in the palette, if not its place in the chart."""


@dataclass(frozen=True)
class Chart:
    key: str
    title: str
    unit: Unit
    lines: list[Line]
    note: str = ""
    across: Literal["round", "time", "name"] = "round"
    names: list[str] = field(default_factory=list)
    stacked: bool = False
    reaches: list[float] = field(default_factory=list)
    """Places that the axis has though no line does, so that it agrees with its neighbours'."""

    def __post_init__(self) -> None:
        self.lines[:] = [line for line in self.lines if line.x]


def training_charts(summary: Row, history: Row) -> list[Chart]:
    """Those that have something to show."""
    rounds = history["rounds"]
    float32 = _line("float32, each way", rounds, lambda _: 4 * summary["parameters"], reference=True)
    limit = _line("Limit", rounds, lambda _: summary.get("epsilon_limit"), reference=True)
    selected = _line("Selected", [] if in_groups(rounds) else rounds, _selected, reference=True)
    charts = [
        loss_chart(history),
        _accuracy_chart(history),
        _phase_chart(rounds, simulated=summary.get("simulated", False)),
        Chart(
            "bytes",
            "Bytes per device summed",
            "bytes",
            [
                _line("Up", rounds, _per_device("bytes_up")),
                _line("Down", rounds, _per_device("bytes_down")),
                float32,
            ],
            "All of a round's traffic, with keys and attempts that were lost.",
        ),
        Chart("devices", "Devices per round", "count", [_line("Summed", rounds, "devices"), selected]),
        Chart(
            "epsilon",
            "Epsilon spent",
            "number",
            [_line("Spent", rounds, "epsilon"), limit],
            "By the device that has given the most, when each round ended.",
        ),
        Chart(
            "elapsed",
            "Time elapsed",
            "seconds",
            [_line("Since the first round began", rounds, _elapsed)],
            "On the fleet's clock. A steep stretch is a wait for devices.",
        ),
    ]
    return [chart for chart in charts if chart.lines]


def loss_chart(history: Row, key: str = "loss") -> Chart:
    rounds = [row for row in history["rounds"] if row["loss"] is not None]
    lines = [_line("Training", rounds, "loss", hollow=_undone(rounds, history)), _held_out(history, "loss")]
    return Chart(key, "Loss", "number", lines, _explain(lines))


def comparison_charts(histories: Mapping[str, Row]) -> list[Chart]:
    """A line for each run. One that has nothing to show keeps its place, and so its colour."""
    plans: list[tuple[str, Unit, str, str | Callable[[Row], float | None]]] = [
        ("Training loss", "number", "rounds", "loss"),
        ("Held-out loss", "number", "evaluations", "loss"),
        ("Accuracy", "percent", "evaluations", "accuracy"),
        ("Spread of accuracy across devices", "percent", "evaluations", "accuracy_spread"),
        ("Accuracy of the worst tenth", "percent", "evaluations", "accuracy_worst_tenth"),
        ("Time elapsed", "seconds", "rounds", _elapsed),
        ("Bytes up per device summed", "bytes", "rounds", _per_device("bytes_up")),
        ("Bytes down per device summed", "bytes", "rounds", _per_device("bytes_down")),
        ("Epsilon spent", "number", "rounds", "epsilon"),
    ]
    charts = [
        Chart(
            title.lower().replace(" ", "-"),
            title,
            unit,
            [
                _line(name, history[part], value, colour=colour)
                for colour, (name, history) in enumerate(histories.items())
            ],
        )
        for title, unit, part, value in plans
    ]
    return [chart for chart in charts if chart.lines]


def series_chart(results: Sequence[Result]) -> Chart:
    """A repeated query: a line for each of its highest figures."""
    points: dict[tuple[str | None, str], list[Figure]] = defaultdict(list)
    for result in results:
        for figure in filter(is_drawn, result["figures"]):
            points[figure["group"], figure["label"]].append(figure | {"x": result["asked_at"]})
    highest = sorted(points, key=lambda key: -max(figure["value"] for figure in points[key]))[:MOST_LINES]
    lines = [_figure_line(label(figures[0]), figures) for key, figures in points.items() if key in highest]
    omitted = f" The {MOST_LINES} highest of {len(points):,} are drawn." if len(points) > MOST_LINES else ""
    note = f"Bands are 95% intervals. A hollow point can't be told from noise.{omitted}"
    return Chart("series", "Over time", "number", lines, note, across="time")


def profile_chart(result: Result) -> Chart:
    """For more figures than could each have a bar."""
    figures = [figure | {"x": x} for x, figure in enumerate(filter(is_drawn, result["figures"]))]
    lines, names = [_figure_line("Value", figures)], list(map(label, figures))
    return Chart("profile", "Every figure", "number", lines, "The band is a 95% interval.", "name", names)


def is_drawn(figure: Figure) -> bool:
    return not figure["aside"] and figure["value"] is not None


def funnel(rounds: Sequence[Row]) -> dict[str, float]:
    """How many devices reach each step, in the mean round. Of a phase that was repeated, the last counts."""
    rounds = [row for row in rounds if row["phases"]]
    reached: Counter[str] = Counter()
    for row in rounds:
        reached.update({phase["what"]: phase["answered"] for phase in row["phases"]})
    steps = {
        "Selected": sum(row["phases"][0]["asked"] for row in rounds),
        **{step: reached[what] for what, step in _FUNNEL.items() if what in reached},
        "Summed": sum(map(_in_last_sum, rounds)),
    }
    return {step: total / len(rounds) for step, total in steps.items() if rounds}


def in_groups(rounds: Sequence[Row]) -> bool:
    """Whether a round took several sums. Its phases are then those of the last group alone."""
    return any(_in_last_sum(row) < row["devices"] for row in rounds)


def _in_last_sum(row: Row) -> int:
    uploads = [phase["answered"] for phase in row["phases"] if phase["what"] == "uploads"]
    return int(min([row["devices"], *uploads[-1:]]))


def _line(name: str, rows: Sequence[Row], value: str | Callable[[Row], float | None], **style: Any) -> Line:
    values = ((row["round"], row.get(value) if isinstance(value, str) else value(row)) for row in rows)
    points = {x: _short(y) for x, y in values if y is not None}
    return Line(name, list(points), list(points.values()), **style)


def _accuracy_chart(history: Row) -> Chart:
    lines = [
        _held_out(history, "accuracy", most=1),
        _line("Worst tenth of devices", history["evaluations"], "accuracy_worst_tenth", colour=_WORST_TENTH),
    ]
    ends = sorted({history["rounds"][0]["round"], history["rounds"][-1]["round"]})
    return Chart("accuracy", "Accuracy", "percent", lines, _explain(lines), reaches=ends)


def _explain(lines: Sequence[Line]) -> str:
    band = "The band is one standard deviation across devices. " * any(line.low for line in lines)
    return (band + "Hollow rounds were undone." * any(line.hollow for line in lines)).strip()


def _undone(rows: Sequence[Row], history: Row) -> list[bool] | None:
    undone = {row["round"] for row in history["rounds"] if row["undone"]}
    return [row["round"] in undone for row in rows] if undone else None


def _held_out(history: Row, key: str, *, most: float = float("inf")) -> Line:
    rows = [row for row in history["evaluations"] if row[key] is not None]
    low = [_short(max(0, row[key] - row[f"{key}_spread"])) for row in rows]
    high = [_short(min(most, row[key] + row[f"{key}_spread"])) for row in rows]
    return _line("Held out", rows, key, low=low, high=high, hollow=_undone(rows, history), colour=_HELD_OUT)


def _figure_line(name: str, figures: Sequence[Figure]) -> Line:
    keys = ("x", "value", "low", "high", "noise")
    x, y, low, high, noise = ([figure[key] for figure in figures] for key in keys)
    return Line(name, x, y, low, high, noise)


def _phase_chart(rounds: Sequence[Row], *, simulated: bool) -> Chart:
    rest = "the other groups" if in_groups(rounds) else "attempts that were lost"
    note = "The simulator's own time. " * simulated + f"The rest is the coordinator's work and {rest}."
    return Chart("phases", "Time per phase", "seconds", _phase_lines(rounds), note, stacked=True)


def _phase_lines(rounds: Sequence[Row]) -> list[Line]:
    rows = []
    for row in rounds:
        seconds: dict[str, float] = defaultdict(float)
        for phase in row["phases"]:
            seconds[_PHASES.get(phase["what"], phase["what"].capitalize())] += phase["seconds"]
        rest = max(0, row["seconds"] - sum(seconds.values()))
        rows.append(seconds | {_REST: rest})
    names = sorted(dict.fromkeys(name for row in rows for name in row), key=lambda name: name == _REST)
    x = [row["round"] for row in rounds]
    return [Line(name, x, [_short(row.get(name, 0)) for row in rows]) for name in names]


def _selected(row: Row) -> int | None:
    return row["phases"][0]["asked"] if row["phases"] else None


def _elapsed(row: Row) -> float | None:
    """No time passes in a simulation whose devices have no delays."""
    return row.get("elapsed") or None


def _per_device(key: str) -> Callable[[Row], float]:
    return lambda row: float(row[key] / row["devices"])


def _short(value: float) -> float:
    return float(f"{value:.6g}")
