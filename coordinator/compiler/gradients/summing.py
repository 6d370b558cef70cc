"""Adds up the shares of a value's gradient, joining those that are pieces of one whole."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from coordinator.compiler.graph import Node, Value, concat, zeros


def add_up(shares: Sequence[Value]) -> Value:
    if len(shares) == 1:
        return shares[0]
    pieces: dict[int, list[Node]] = defaultdict(list)
    others = []
    for share in shares:
        if (pad := share.made_by("Pad")) and (axis := _padded_axis(pad)) is not None:
            pieces[axis].append(pad)
        else:
            others.append(share)
    for axis, pads in pieces.items():
        others += _joined_pieces(pads, axis)
    return reduce(Value.__add__, others)


def _joined_pieces(pads: list[Node], axis: int) -> list[Value]:
    """Slices that don't overlap are laid side by side, with no zeros added to them."""
    shape, laid, end = pads[0].output.shape, list[Value](), 0
    for pad in sorted(pads, key=lambda pad: pad.inputs[1].integers()[axis]):
        start = pad.inputs[1].integers()[axis]
        if start < end:
            return [pad.output for pad in pads]
        laid += [zeros((*shape[:axis], start - end, *shape[axis + 1 :]))] * (start > end) + [pad.inputs[0]]
        end = start + pad.inputs[0].shape[axis]
    laid += [zeros((*shape[:axis], shape[axis] - end, *shape[axis + 1 :]))] * (end < shape[axis])
    return [concat(laid, axis)]


def _padded_axis(pad: Node) -> int | None:
    if pad.attributes or len(pad.inputs) > 2 or min(amounts := pad.inputs[1].integers()) < 0:
        return None
    axes = {index % pad.output.rank for index, amount in enumerate(amounts) if amount}
    return axes.pop() if len(axes) == 1 else None
