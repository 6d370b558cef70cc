"""Finds the weights that a step can overwrite, which halves their memory and keeps them in the caches.

The runtime doesn't know that two of its arrays are one, and orders nodes only by what they read. So an
update may overwrite a weight only if every other reader of that weight leads to the update.
"""

from collections import defaultdict
from collections.abc import Sequence

from coordinator.compiler.graph import Node, Value, apply, concat, integers, make_node, nodes_in_order

# The input that each of these only copies to its output, before it adds to that.
_COPIED_INPUT = {"Gemm": 2, "ScatterElements": 0}
# For a smaller weight, the nodes that enforce the order cost more than they save.
_FEWEST_VALUES = 1 << 15


def update_in_place(
    state: Sequence[Value], others: Sequence[Value], following: Sequence[Value]
) -> dict[int, Value]:
    """For each place in the state that qualifies, a next value that waits for the old one's readers."""
    outputs = {*others, *following}
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in nodes_in_order([*others, *following]):
        for value in node.inputs:
            readers[value].append(node)
    updates = {}
    for index, (old, new) in enumerate(zip(state, following, strict=True)):
        if not (update := new.made_by(*_COPIED_INPUT)) or readers[new] or old.size < _FEWEST_VALUES:
            continue
        if update.input(_COPIED_INPUT[update.operator]) is not old or old.shape != new.shape:
            continue
        rest = [node for node in readers[old] if node is not update]
        # A Reshape shares the weight's memory, so its own readers would count too.
        if update.inputs.count(old) == 1 and not any(
            node.operator == "Reshape" or outputs.intersection(node.outputs) for node in rest
        ):
            updates[index] = _after(update, rest)
    return updates


def _after(update: Node, readers: list[Node]) -> Value:
    """Reshapes an input to its own shape, joined with none of the sizes of each reader's output."""
    earlier = set(nodes_in_order(update.inputs))
    waits = [apply("Shape", node.output, start=0, end=0) for node in readers if node not in earlier]
    if not waits:
        return update.output
    first, second, *rest = update.inputs
    held = make_node("Reshape", [second, concat([integers(second.shape), *waits], 0)], {}, [second]).output
    return make_node(update.operator, [first, held, *rest], update.attributes, update.outputs).output
