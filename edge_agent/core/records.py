"""Dataclasses to bytes and back, with every type checked on the way in."""

from collections.abc import Callable, Sized
from dataclasses import dataclass
from types import UnionType
from typing import Any, TypeVar, overload

import cattrs
import msgpack
from cattrs.strategies import configure_tagged_union

from edge_agent.core.errors import BadMessage, EdgefedError

Record = TypeVar("Record")

MAX_ITEMS = 1 << 20
"""In all of a record's lists and maps. A byte can stand for an item that takes 60 in memory."""

_PRIMITIVES = {bool: "true or false", bytes: "bytes", float: "a number", int: "a whole number", str: "text"}


def _exactly(kind: type) -> Callable[[object, type], object]:
    """cattrs would coerce: "false" to True, 2.7 to 2, and 10**9 to a gigabyte of zeros."""

    def check(value: object, _: type) -> object:
        if type(value) is kind:
            return value
        if kind is float and type(value) is int:
            return float(value)
        raise EdgefedError(f"must be {_PRIMITIVES[kind]}, not {value!r:.40}")

    return check


def strict_converter(*, detailed_validation: bool) -> cattrs.Converter:
    converter = cattrs.Converter(
        forbid_extra_keys=True, omit_if_default=True, detailed_validation=detailed_validation
    )
    for kind in _PRIMITIVES:
        converter.register_structure_hook(kind, _exactly(kind))
    return converter


converter = strict_converter(detailed_validation=False)


def tag_union(union: Any) -> None:
    """Lets a union of dataclasses travel, by adding each record's class name to it."""
    configure_tagged_union(union, converter, tag_name="_")


def pack(record: object, kind: Any = None) -> bytes:
    """Give `kind` where the reader expects a tagged union."""
    packed: bytes = msgpack.packb(converter.unstructure(record, kind))
    return packed


@overload
def unpack(data: bytes, kind: type[Record], *, most_items: int = ...) -> Record: ...
@overload
def unpack(data: bytes, kind: UnionType, *, most_items: int = ...) -> Any: ...
def unpack(data: bytes, kind: Any, *, most_items: int = MAX_ITEMS) -> Any:
    try:
        return converter.structure(_parse(data, most_items), kind)
    except Exception as error:  # Arbitrary bytes can fail in many ways, which all mean the same.
        raise BadMessage(f"malformed data: {error!r:.200}") from error


def peek(data: bytes, kind: type[Record], *, most_items: int) -> Record:
    """Reads the fields that `kind` has from a record that may have more."""
    try:
        whole = _parse(data, most_items)
        return converter.structure({name: whole[name] for name in kind.__annotations__}, kind)
    except Exception as error:
        raise BadMessage(f"malformed data: {error!r:.200}") from error


def _parse(data: bytes, most_items: int) -> Any:
    longest, left = min(most_items, len(data)), most_items

    def counted(items: Sized) -> Sized:
        nonlocal left
        if (left := left - len(items)) < 0:
            raise ValueError(f"over {most_items:,} items")
        return items

    return msgpack.unpackb(
        data, list_hook=counted, object_hook=counted, max_array_len=longest, max_map_len=longest
    )


@dataclass(frozen=True)
class _Versioned:
    """Any release can read this much, and so tell a newer file from a damaged one."""

    version: int
    body: bytes


def pack_versioned(record: object, version: int) -> bytes:
    return pack(_Versioned(version, pack(record)))


def unpack_versioned(data: bytes, kind: type[Record], version: int) -> Record:
    stored = unpack(data, _Versioned)
    if stored.version != version:
        raise EdgefedError(
            f"This {kind.__name__.lower()} has format {stored.version}, and this edgefed reads format "
            f"{version}. Install the release that wrote it, or a later one."
        )
    return unpack(stored.body, kind)
