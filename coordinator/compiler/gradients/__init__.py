"""The table of gradient rules, and the backward pass that applies it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from coordinator.compiler.gradients import convolution, elementwise, linear, movement, pooling, reduction
from coordinator.compiler.gradients.rule import OWN_GRADIENT, Rule, unhandled
from coordinator.compiler.gradients.summing import add_up
from coordinator.compiler.graph import FLOAT, Node, Shape, ShapeError, Value, concat, nodes_in_order, zeros

RULES: dict[str, Rule] = {
    operator: rule
    for family in (convolution, elementwise, linear, movement, pooling, reduction)
    for operator, rule in family.RULES.items()
}


def backpropagate(output: Value, seed: Value, weights: Sequence[Value]) -> dict[Value, Value]:
    """The gradient of each weight that affects `output`, given `seed`, the gradient of `output`."""
    return backpropagate_from([(output, seed)], weights)


def backpropagate_from(seeds: Sequence[tuple[Value, Value]], weights: Sequence[Value]) -> dict[Value, Value]:
    """The same for several outputs, each with its seed."""
    nodes = nodes_in_order(output for output, _ in seeds)
    varying = varying_values(nodes, weights)
    shares: dict[Value, list[Value]] = defaultdict(list)
    for output, seed in seeds:
        if output in varying:
            shares[output].append(seed)
    for node in reversed(nodes):
        if gradients := {value: add_up(shares.pop(value)) for value in node.outputs if value in shares}:
            for value, share in _shares(node, _upstream(node, gradients), varying):
                assert share.shape == value.shape, f"{node.operator} gave a gradient of the wrong shape"
                shares[value].append(share)
    return {weight: add_up(shares[weight]) for weight in weights if weight in shares}


def backpropagate_linear(function: Callable[[Value], Value], shape: Shape, seed: Value) -> Value:
    """The gradient of a linear function's input, which doesn't depend on that input."""
    x = Value(shape)
    return backpropagate(function(x), seed, [x])[x]


def varying_values(nodes: Iterable[Node], weights: Iterable[Value]) -> set[Value]:
    """Those through which a gradient could flow to the weights."""
    varying = set(weights)
    for node in nodes:
        if not varying.isdisjoint(_sources(node)):
            varying.update(value for value in node.outputs if value.dtype == FLOAT)
    return varying


def reached_weights(output: Value, weights: Sequence[Value]) -> set[Value]:
    """Those that affect `output` by way of float32 values alone."""
    reached = {output}
    for node in reversed(nodes_in_order([output])):
        if reached.intersection(node.outputs):
            reached.update(value for value in node.inputs if value.dtype == FLOAT)
    return reached.intersection(weights)


def _sources(node: Node) -> Sequence[Value]:
    return node.inputs[1 : 1 + node.get("_sources")] if node.operator == OWN_GRADIENT else node.inputs


def _upstream(node: Node, gradients: Mapping[Value, Value]) -> Value:
    if node.operator == "Split":
        return concat([gradients.get(v) or zeros(v.shape) for v in node.outputs], node.get("axis", 0))
    if list(gradients) != [node.output]:
        raise ShapeError(f"only the first output of {node.operator} has a rule")
    return gradients[node.output]


def _shares(node: Node, upstream: Value, varying: set[Value]) -> Iterator[tuple[Value, Value]]:
    sources = _sources(node)
    for index, value in enumerate(sources):
        if value not in varying:
            continue
        if node.operator == OWN_GRADIENT:
            yield value, node.get("_gradient")(upstream, index, *node.inputs[1 + len(sources) :])
            continue
        rule = RULES.get(node.operator)
        if not rule or unhandled(node.attributes, rule.attributes) or index >= (rule.inputs or len(sources)):
            raise ShapeError(
                f"{node.operator} has no rule for its input {index}, with {dict(node.attributes)}"
            )
        yield value, rule.gradient(node, upstream, index)
