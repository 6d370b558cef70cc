"""Adds up the shares of a value's gradient, joining those that are quicker made together."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from coordinator.compiler.graph import ABSENT, Node, Value, apply, concat, reshape, transpose, zeros

_FEWEST_PRODUCTS_TO_JOIN = 4


def add_up(shares: Sequence[Value]) -> Value:
    if len(shares) == 1:
        return shares[0]
    products: dict[object, list[Node]] = defaultdict(list)
    pieces: dict[int, list[Node]] = defaultdict(list)
    others = []
    for share in shares:
        if (gemm := share.made_by("Gemm")) and gemm.input(2) is ABSENT:
            products[gemm.get("transA", 0), gemm.get("transB", 0), gemm.get("alpha", 1.0)].append(gemm)
        elif (pad := share.made_by("Pad")) and (axis := _padded_axis(pad)) is not None:
            pieces[axis].append(pad)
        else:
            others.append(share)
    for gemms in products.values():
        others += _joined_products(gemms)
    for axis, pads in pieces.items():
        others += _joined_pieces(pads, axis)
    return reduce(Value.__add__, others)


def _joined_products(gemms: list[Node]) -> list[Value]:
    """A weight that is used at every step of a sequence gets its gradient from one product."""
    if len(gemms) < _FEWEST_PRODUCTS_TO_JOIN:
        return [gemm.output for gemm in gemms]
    first, gemms = gemms[0], gemms[::-1]
    left = _stacked([gemm.inputs[0] for gemm in gemms], flipped=not first.get("transA"))
    right = _stacked([gemm.inputs[1] for gemm in gemms], flipped=first.get("transB", False))
    return [apply("Gemm", left, right, transA=1, alpha=first.get("alpha", 1.0))]


def _stacked(matrices: list[Value], *, flipped: bool) -> Value:
    """One below another, each transposed if `flipped`."""
    if not flipped or len({matrix.shape for matrix in matrices}) > 1:
        return concat([transpose(matrix, [1, 0]) if flipped else matrix for matrix in matrices], 0)
    rows, columns = matrices[0].shape
    return reshape(transpose(reshape(concat(matrices, 0), (-1, rows, columns)), [0, 2, 1]), (-1, rows))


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
