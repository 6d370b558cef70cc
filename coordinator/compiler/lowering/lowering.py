"""What a lowering is."""

from collections.abc import Callable
from dataclasses import dataclass, field

from coordinator.compiler.gradients.rule import Attributes, unhandled
from coordinator.compiler.graph import Node, Value


@dataclass(frozen=True)
class Lowering:
    """`lower(node)` gives what stands for the node's output or outputs, or None to keep the node."""

    lower: Callable[[Node], Value | list[Value] | None]
    attributes: Attributes = field(default_factory=dict)

    def __call__(self, node: Node) -> list[Value]:
        """A node with an attribute that isn't handled is kept, and refused if a gradient reaches it."""
        lowered = None if unhandled(node.attributes, self.attributes) else self.lower(node)
        values = [lowered] if isinstance(lowered, Value) else lowered or []
        return [*values, *node.outputs[len(values) :]][: len(node.outputs)]
