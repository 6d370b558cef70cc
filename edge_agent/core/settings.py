"""TOML that people write, to dataclasses, with errors that name the file, the key and the cure.

A dataclass checks its own ranges in `__post_init__` by calling `require`. Its `refused`, if it has one, gives
the reason for each key that people may expect and that is left out on purpose.
"""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from difflib import get_close_matches
from typing import Any, Literal, TypeVar, get_args, get_origin

from cattrs.errors import BaseValidationError, ClassValidationError, ForbiddenExtraKeysError

from edge_agent.core.errors import EdgefedError
from edge_agent.core.records import strict_converter
from edge_agent.core.text import decode_text

Settings = TypeVar("Settings")
Defaults = Mapping[str, Mapping[str, Any]]
"""Values, by table and key, for what a file leaves out."""

MAX_SETTINGS_BYTES = 1 << 20

converter = strict_converter(detailed_validation=True)


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise EdgefedError(problem)


def require_range(record: object, low: float, high: float, *keys: str) -> None:
    for key in keys:
        value = getattr(record, key)
        require(low <= value <= high, f"`{key}` must be from {low:,} to {high:,}, not {value}.")


def suggest(word: object, choices: Iterable[str]) -> str:
    if not (choices := list(choices)):
        return "It takes none."
    nearest = get_close_matches(str(word).lower(), choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."


def parse_settings(
    data: bytes, kind: type[Settings], *, source: str, defaults: Defaults | None = None
) -> Settings:
    return settings_from(read_tables(data, source=source), kind, source=source, defaults=defaults)


def read_tables(data: bytes, *, source: str) -> dict[str, Any]:
    require(len(data) <= MAX_SETTINGS_BYTES, f"{source} is over 1 MiB, so it can't be a settings file.")
    text = decode_text(data).replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # Spelled out, a no-break space or a curly quote from a web page shows itself.
        place = re.search(r"at line (\d+), column \d+\)$", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        reading = f" That line reads {line!a:.100}." if not line.isascii() else ""
        raise EdgefedError(f"{source} is not valid TOML: {error}.{reading}") from error


def settings_from(
    tables: Mapping[str, Any], kind: type[Settings], *, source: str, defaults: Defaults | None = None
) -> Settings:
    tables = dict(tables)
    for name, values in (defaults or {}).items():
        if isinstance(tables.setdefault(name, {}), dict):
            tables[name] = {**values, **tables[name]}
    try:
        return converter.structure(tables, kind)
    except BaseValidationError as error:
        raise EdgefedError("\n".join(f"{source}: {problem}" for problem in _problems(error, ()))) from error


def _problems(error: Exception, path: tuple[str, ...]) -> Iterator[str]:
    key = ".".join(path)
    section = f"in [{key}], " if path else ""
    if not isinstance(error, BaseValidationError):
        yield f"`{key}` is missing. Add it." if isinstance(error, KeyError) else _sentence(f"`{key}` {error}")
        return
    for cause in error.exceptions:
        notes = getattr(cause, "__notes__", None)
        if isinstance(cause, ForbiddenExtraKeysError):
            known = [field.name for field in fields(error.cl)]
            for unknown in sorted(cause.extra_fields):
                cure = getattr(error.cl, "refused", {}).get(unknown) or suggest(unknown, known)
                yield f"{section}there is no key `{unknown}`. {cure}"
        elif not notes:
            yield f"{section}{cause}"
        else:
            step = (notes[-1].name,) if isinstance(error, ClassValidationError) else ()
            yield from _problems(cause, path + step)


def _origin(kind: object) -> Any:
    """The type checker takes `get_origin` of an untyped value for a ParamSpec."""
    return get_origin(kind)


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."


def _choice(value: object, kind: Any) -> object:
    if value not in get_args(kind):
        raise EdgefedError(f"can't be {value!r:.40}. {suggest(value, get_args(kind))}")
    return value


def _expecting(container: type, description: str, hook: Any) -> Any:
    def check(value: object, kind: type) -> object:
        require(isinstance(value, container), f"must be {description}, not {value!r:.40}")
        return hook(value, kind)

    return check


def _sequence(kind: Any) -> Any:
    """Left alone, cattrs would read "age" as ("a", "g", "e")."""
    item = get_args(kind)[0]
    return _expecting(
        list, "a list", lambda values, _: get_origin(kind)(converter.structure(v, item) for v in values)
    )


def _table(kind: Any) -> Any:
    return _expecting(dict, "a [table]", converter.gen_structure_attrs_fromdict(kind))


converter.register_structure_hook_func(lambda kind: _origin(kind) is Literal, _choice)
converter.register_structure_hook_factory(lambda kind: _origin(kind) in (list, tuple), _sequence)
converter.register_structure_hook_func(
    lambda kind: kind == dict[str, Any], _expecting(dict, "a [table]", lambda table, _: table)
)
converter.register_structure_hook_factory(lambda kind: hasattr(kind, "__dataclass_fields__"), _table)
