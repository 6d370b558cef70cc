"""The templates, and the words and numbers that they use. Every value is escaped."""

import time
from functools import cache
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from coordinator.dashboard import charts
from coordinator.dashboard.assets import ASSETS
from coordinator.query_output import wording
from coordinator.store.tasks import UNFINISHED
from coordinator.words import CURES, describe_obstacle
from edge_agent import __version__
from edge_agent.host.tables import TIME_UNITS, duration, size


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


def compile_pages() -> None:
    """Spares the first visitor the wait."""
    for name in _environment().list_templates():
        _environment().get_template(name)


@cache
def _environment() -> Environment:
    templates = Environment(
        loader=PackageLoader("coordinator.dashboard"),
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"default": vars, "separators": (",", ":")}
    templates.globals |= {
        "assets": ASSETS,
        "charts": charts,
        "wording": wording,
        "cures": CURES,
        "unfinished": UNFINISHED,
        "version": __version__,
    }
    templates.filters |= {
        "ago": _ago,
        "code": _code,
        "duration": duration,
        "moment": lambda seconds: f"{wording.moment(seconds)} UTC",
        "number": _number,
        "obstacle": describe_obstacle,
        "percent": lambda share: f"{share:.1%}",
        "plural": lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
        "size": size,
        "task_url": _task_url,
    }
    return templates


def _visible(value: object) -> object:
    """Text from a device mustn't hide, or reverse what stands around it."""
    is_suspect = isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable()
    return wording.visible(str(value)) if is_suspect else value


def _code(message: str) -> Markup:
    """Shows what a message has in backticks as code."""
    parts = wording.visible(message).split("`")
    return Markup().join(
        Markup("<code>{}</code>").format(part) if i % 2 else part for i, part in enumerate(parts)
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if isinstance(value, int) or 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def _ago(timestamp: float) -> str:
    seconds = int(time.time() - timestamp)
    whole = (f"{seconds // length:,} {unit} ago" for unit, length in TIME_UNITS.items() if seconds >= length)
    return next(whole, "just now")


def _task_url(task: dict[str, Any]) -> str:
    """The name of a task that has ended may pass to another."""
    return f"/tasks/{quote(task['name']) if task['state'] in UNFINISHED else task['id']}"
