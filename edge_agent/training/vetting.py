"""Refuses a graph that could run foreign code or read a file, by walking its protobuf encoding."""

from collections.abc import Iterator
from typing import NoReturn

from edge_agent.core.errors import Reason, SitOut
from edge_agent.training.standard_operators import STANDARD_OPERATORS

# Field numbers are those of onnx.proto. For each kind of message: the fields that hold other messages.
_CHILDREN: dict[str, dict[int, str]] = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
_FORBIDDEN = {
    ("model", 20): "holds graphs outside its main one",
    ("model", 25): "defines a custom function",
    ("tensor", 13): "refers to an outside file",
}
_OPERATOR, _DOMAIN, _DATA_LOCATION = ("node", 4), ("node", 7), ("tensor", 14)
_VARINT, _LENGTH_PREFIXED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_MAX_DEPTH = 64


def vet_graph(model: bytes) -> None:
    """Raises SitOut unless the ONNX model is self-contained and uses only standard operators."""
    _vet(memoryview(model), "model", 0)


def _vet(message: memoryview, kind: str, depth: int) -> None:
    if depth > _MAX_DEPTH:
        _refuse("is nested too deeply")
    for number, content in _fields(message):
        _vet_field((kind, number), content)
        if number in _CHILDREN[kind]:
            _vet(content, _CHILDREN[kind][number], depth + 1)


def _vet_field(field: tuple[str, int], content: memoryview) -> None:
    if field in _FORBIDDEN:
        _refuse(_FORBIDDEN[field])
    if field == _DATA_LOCATION and bytes(content) != b"\0":
        _refuse("refers to an outside file")
    if field == _DOMAIN and _text(content) not in ("", "ai.onnx"):
        _refuse(f"uses the non-standard operator domain {_text(content)!r:.60}")
    if field == _OPERATOR and _text(content) not in STANDARD_OPERATORS:
        _refuse(f"uses the non-standard operator {_text(content)!r:.60}")


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    position = 0
    while position < len(message):
        tag, start = _varint(message, position)
        start, position = _extent(message, tag & 7, start)
        # Protobuf drops a tag's bits above 32, so it would see another field than we do.
        if position > len(message) or tag >> 32:
            _refuse("is malformed")
        yield tag >> 3, message[start:position]


def _extent(message: memoryview, wire_type: int, start: int) -> tuple[int, int]:
    if wire_type == _VARINT:
        return start, _varint(message, start)[1]
    if wire_type == _LENGTH_PREFIXED:
        length, start = _varint(message, start)
        return start, start + length
    if wire_type not in _FIXED_WIDTHS:
        _refuse("is malformed")
    return start, start + _FIXED_WIDTHS[wire_type]


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            break
    else:
        _refuse("is malformed")
    return value, start + index + 1


def _text(content: memoryview) -> str:
    return str(content, "utf-8", "replace")


def _refuse(problem: str) -> NoReturn:
    raise SitOut(Reason.BAD_PLAN, f"The graph {problem}, so it won't be run.")
