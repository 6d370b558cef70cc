"""What the compiler returns."""

from dataclasses import dataclass, field
from pathlib import Path

from edge_agent.core.errors import EdgefedError
from edge_agent.core.plan import Plan, Weights, pack_plan_file


@dataclass(frozen=True)
class CompiledModel:
    """`model` is the user's own graph, self-contained. `notes` say where training may surprise them."""

    plan: Plan
    weights: Weights = field(repr=False)
    model: bytes = field(repr=False)
    notes: tuple[str, ...] = ()

    def save(self, path: str | Path) -> None:
        """Writes the plan with its initial weights, for `Trainer(path)`."""
        try:
            Path(path).write_bytes(pack_plan_file(self.plan, self.weights))
        except OSError as error:
            raise EdgefedError(f"Can't write {path}: {error.strerror}. Choose another path.") from error
