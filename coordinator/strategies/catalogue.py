"""From a task's [strategy] and [personalization] tables to what they name."""

from collections.abc import Mapping
from dataclasses import make_dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pkgutil import iter_modules
from typing import Any, TypeVar, cast

from coordinator.strategies import presets
from coordinator.strategies.strategy import PARTS, Strategy
from edge_agent.core.errors import EdgefedError
from edge_agent.core.learning.personal import PERSONALIZATIONS, Personalization
from edge_agent.core.settings import require, settings_from, suggest

Chosen = TypeVar("Chosen")

ENTRY_POINTS = "edgefed.strategies"
PRESETS = sorted(module.name for module in iter_modules(presets.__path__))


def strategy_from(table: Mapping[str, Any]) -> Strategy:
    """`name` may list several strategies that each replace a different part."""
    names = table.get("name", "fedavg")
    names = [names] if isinstance(names, str) else names
    require(
        isinstance(names, list) and 0 < len(names) <= len(PARTS) and all(type(name) is str for name in names),
        f"`strategy.name` must be a name, or a list of up to {len(PARTS)}.",
    )
    return _with_keys(_composed(*names), table, f"in [strategy] for {' and '.join(names)}")


def personalization_from(table: Mapping[str, Any]) -> Personalization:
    name = str(table.get("name", "none"))
    require(
        name in PERSONALIZATIONS,
        f"`personalization.name` can't be {name!r:.40}. {suggest(name, PERSONALIZATIONS)}",
    )
    return _with_keys(PERSONALIZATIONS[name], table, f"in [personalization] for {name}")


def _with_keys(kind: type[Chosen], table: Mapping[str, Any], source: str) -> Chosen:
    return settings_from({key: value for key, value in table.items() if key != "name"}, kind, source=source)


@cache
def _composed(*names: str) -> type[Strategy]:
    kinds = {name: kind for name in names if (kind := _named(name)) is not Strategy}
    for part, meaning in PARTS.items():
        rivals = [name for name, kind in kinds.items() if kind.replaces(part)]
        require(len(rivals) < 2, f"{' and '.join(rivals)} each replace {meaning}. Choose one of them.")
    if len(kinds) < 2:
        return next(iter(kinds.values()), Strategy)

    def check_each(strategy: Strategy) -> None:
        for kind in kinds.values():
            kind.__post_init__(strategy)

    bases, namespace = tuple(kinds.values()), {"__post_init__": check_each}
    composed = make_dataclass("Composed", [], bases=bases, namespace=namespace, frozen=True, kw_only=True)
    return cast(type[Strategy], composed)


def _named(name: str) -> type[Strategy]:
    if name in PRESETS:
        return cast(type[Strategy], import_module(f"{presets.__name__}.{name}").PRESET)
    installed = entry_points(group=ENTRY_POINTS)
    require(
        name in installed.names,
        f"`strategy.name` can't be {name!r:.40}. "
        + (
            "That one goes under [personalization]."
            if name in PERSONALIZATIONS
            else suggest(name, [*PRESETS, *installed.names])
        ),
    )
    try:
        kind = installed[name].load()
    except Exception as error:
        raise EdgefedError(
            f"The strategy {name!r} ({installed[name].value}) can't be loaded: {error!r}."
        ) from error
    require(
        isinstance(kind, type) and issubclass(kind, Strategy),
        f"{installed[name].value} must be a subclass of coordinator.strategies.Strategy.",
    )
    return cast(type[Strategy], kind)
