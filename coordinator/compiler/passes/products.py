"""Passes that rearrange matrix products."""

from coordinator.compiler.cost import cheapest, cost_of
from coordinator.compiler.graph import ABSENT, Node, Value, apply, reshape, swap_last_axes

# The cost model is rough, so a form must promise this share of the time or less.
_WORTH_TURNING = 0.9


def turn_product(node: Node, private: list[bool]) -> Value | None:
    """AB is also (B'A')', and a transposition can be done apart. Either can save copying a large factor."""
    if node.operator not in ("Gemm", "MatMul") or min(value.rank for value in node.inputs[:2]) < 2:
        return None
    left, right = node.inputs[:2]
    if node.operator == "MatMul":
        given = [
            moved.inputs[0] if alone and (moved := value.made_by("Transpose")) else value
            for value, alone in zip(node.inputs, private, strict=True)
        ]
        choices = [swap_last_axes(apply("MatMul", swap_last_axes(right), swap_last_axes(left)))]
    else:
        given, choices = list(node.inputs), _other_gemms(node)
    best = cheapest([node.output, *choices], given)
    return best if cost_of([best], given) < _WORTH_TURNING * cost_of([node.output], given) else None


def _other_gemms(node: Node) -> list[Value]:
    left, right = node.inputs[:2]
    flip_left, flip_right, alpha = node.get("transA", 0), node.get("transB", 0), node.get("alpha", 1.0)

    def product(first: Value, second: Value, flip_first: int, flip_second: int) -> Value:
        return apply(
            "Gemm", swap_last_axes(first) if flip_first else first, second, transB=flip_second, alpha=alpha
        )

    choices = [
        product(left, right, flip_left, flip_right),
        swap_last_axes(product(right, left, 1 - flip_right, 1 - flip_left)),
    ]
    if node.input(2) is ABSENT:
        return choices
    return [choice + node.input(2) for choice in choices if node.get("beta", 1.0) == 1]


def add_before_reshape(node: Node, private: list[bool]) -> Value | None:
    """Brings the bias of a layer over a sequence next to its product."""
    for index, value in enumerate(node.inputs if node.operator == "Add" else ()):
        bias, moved = node.inputs[1 - index], value.made_by("Reshape")
        product = moved.inputs[0] if moved and private[index] else ABSENT
        if product.made_by("Gemm") and bias.shape == product.shape[1:] == value.shape[-1:]:
            return reshape(product + bias, value.shape)
    return None


def apply_adapters_apart(node: Node, _: list[bool]) -> Value | None:
    """x(W + PQ) is xW + (xP)Q, in which neither the sum nor its gradient is ever formed."""
    total = node.inputs[1].made_by("Add") if node.operator == "Gemm" else None
    product = total.inputs[1].made_by("Gemm") if total and total.inputs[0].constant is not None else None
    if not (total and product) or product.attributes or len(product.inputs) > 2:
        return None
    if not total.inputs[0].shape == total.inputs[1].shape == total.output.shape:
        return None
    x, flipped = node.inputs[0], node.get("transB", 0)
    first, second = product.inputs[:: -1 if flipped else 1]
    narrow = apply(
        "Gemm", x, first, transA=node.get("transA", 0), transB=flipped, alpha=node.get("alpha", 1.0)
    )
    frozen = apply("Gemm", x, total.inputs[0], *node.inputs[2:], **node.attributes)
    return apply("Gemm", narrow, second, frozen, transB=flipped)


def add_within_gemm(node: Node, private: list[bool]) -> Value | None:
    """Folds in a bias, or a whole update: a weight's gradient then never exists in memory."""
    if node.operator != "Add":
        return None
    for index, product in enumerate(node.inputs):
        gemm = product.made_by("Gemm")
        if gemm and private[index] and gemm.input(2) is ABSENT and product.shape == node.output.shape:
            addend, beta = _without_scalar_factor(node.inputs[1 - index])
            return apply("Gemm", *gemm.inputs[:2], addend, **{**gemm.attributes, "beta": beta})
    return None


def _without_scalar_factor(value: Value) -> tuple[Value, float]:
    node = value.made_by("Mul")
    if node and (factor := node.inputs[1].constant) is not None and factor.ndim == 0 and factor != 0:
        return node.inputs[0], float(factor)
    return value, 1.0
