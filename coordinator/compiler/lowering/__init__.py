"""Operators that are rewritten as simpler ones while a model is read, and so need no gradient rule."""

from coordinator.compiler.lowering import activations, layers, losses, movement, reductions
from coordinator.compiler.lowering.lowering import Lowering

LOWERINGS: dict[str, Lowering] = {
    operator: lowering
    for family in (activations, layers, losses, movement, reductions)
    for operator, lowering in family.LOWERINGS.items()
}
