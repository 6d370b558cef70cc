"""Gradients of matrix products."""

from coordinator.compiler.gradients.rule import ANY, Rule, unbroadcast
from coordinator.compiler.graph import Node, Value, apply, reshape, transpose


def _gemm(node: Node, upstream: Value, index: int) -> Value:
    if index == 2:
        share, beta = unbroadcast(upstream, node.inputs[2].shape), node.get("beta", 1.0)
        return share if beta == 1 else share * beta
    flipped = [node.get("transA", 0), node.get("transB", 0)]
    factors = [(upstream, 0), (node.inputs[1 - index], int(not flipped[1 - index]))]
    if index == 1:
        factors.reverse()
    if flipped[index]:  # (PQ)' = Q'P' gives the gradient in the input's own layout, with no Transpose.
        factors = [(value, 1 - flag) for value, flag in reversed(factors)]
    (left, flip_left), (right, flip_right) = factors
    return apply("Gemm", left, right, transA=flip_left, transB=flip_right, alpha=node.get("alpha", 1.0))


def _swap_last_axes(value: Value) -> Value:
    return transpose(value, [*range(value.rank - 2), value.rank - 1, value.rank - 2])


def _matmul(node: Node, upstream: Value, index: int) -> Value:
    left, right = node.inputs
    left = reshape(left, (1, left.size)) if left.rank == 1 else left
    right = reshape(right, (right.size, 1)) if right.rank == 1 else right
    upstream = reshape(upstream, apply("MatMul", left, right).shape)
    if index == 0:
        share = unbroadcast(apply("MatMul", upstream, _swap_last_axes(right)), left.shape)
    else:
        share = unbroadcast(apply("MatMul", _swap_last_axes(left), upstream), right.shape)
    return reshape(share, node.inputs[index].shape)


RULES = {
    "Gemm": Rule(_gemm, {"alpha": ANY, "beta": ANY, "transA": ANY, "transB": ANY}, inputs=3),
    "MatMul": Rule(_matmul, inputs=2),
}
