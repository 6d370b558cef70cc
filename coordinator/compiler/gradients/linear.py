"""Gradients of matrix products."""

from string import ascii_letters

from coordinator.compiler.gradients.rule import ANY, Rule, unbroadcast
from coordinator.compiler.graph import Node, ShapeError, Value, apply, expand, reshape, swap_last_axes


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


def _matmul(node: Node, upstream: Value, index: int) -> Value:
    left, right = node.inputs
    left = reshape(left, (1, left.size)) if left.rank == 1 else left
    right = reshape(right, (right.size, 1)) if right.rank == 1 else right
    upstream = reshape(upstream, apply("MatMul", left, right).shape)
    if index == 0:
        share = unbroadcast(apply("MatMul", upstream, swap_last_axes(right)), left.shape)
    else:
        share = unbroadcast(apply("MatMul", swap_last_axes(left), upstream), right.shape)
    return reshape(share, node.inputs[index].shape)


def _einsum(node: Node, upstream: Value, index: int) -> Value:
    """The same sum, with the output and this input changing places."""
    terms, result = _spelled_out(node)
    own, source = terms.pop(index), node.inputs[index]
    if len(set(own)) < len(own):
        raise ShapeError("an Einsum takes a diagonal, which has no rule")
    kept = "".join(letter for letter in own if letter in result + "".join(terms))
    others = [value for position, value in enumerate(node.inputs) if position != index]
    share = apply("Einsum", upstream, *others, equation=f"{','.join([result, *terms])}->{kept}")
    share = reshape(share, [share.shape[kept.index(letter)] if letter in kept else 1 for letter in own])
    return expand(unbroadcast(share, tuple(map(min, share.shape, source.shape))), source.shape)


def _spelled_out(node: Node) -> tuple[list[str], str]:
    """The letters of each input and of the output, with none left implicit."""
    left, arrow, result = node.get("equation").replace(" ", "").partition("->")
    spare = [letter for letter in ascii_letters if letter not in left]

    def spell(term: str, value: Value) -> str:
        return term.replace("...", "".join(spare[: max(value.rank - len(term) + 3, 0)][::-1]))

    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    terms = [spell(term, value) for term, value in zip(left.split(","), node.inputs, strict=True)]
    return terms, spell(result, node.output)


RULES = {
    "Einsum": Rule(_einsum, {"equation": ANY}, inputs=None),
    "Gemm": Rule(_gemm, {"alpha": ANY, "beta": ANY, "transA": ANY, "transB": ANY}, inputs=3),
    "MatMul": Rule(_matmul, inputs=2),
}
