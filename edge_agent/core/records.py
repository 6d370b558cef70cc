"""Dataclasses to bytes and back, with every type checked on the way in."""

from collections.abc import Callable
from typing import Any, TypeVar

import cattrs
import msgpack

from edge_agent.core.errors import BadMessage, EdgefedError

Record = TypeVar("Record")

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


def pack(record: object, kind: Any = None) -> bytes:
    """Give `kind` where the reader expects a tagged union."""
    packed: bytes = msgpack.packb(converter.unstructure(record, kind))
    return packed


def unpack(data: bytes, kind: type[Record]) -> Record:
    try:
        return converter.structure(msgpack.unpackb(data), kind)
    except Exception as error:  # Arbitrary bytes can fail in many ways, which all mean the same.
        raise BadMessage(f"malformed data: {error!r:.200}") from error
