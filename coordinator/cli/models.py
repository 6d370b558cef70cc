"""Commands that work on a model's file."""

from pathlib import Path
from typing import Any

import click

from coordinator.cli.common import LOSSES, PATH


@click.command("compile")
@click.argument("model", metavar="MODEL.onnx", type=PATH)
@click.option(
    "--loss",
    type=click.Choice(LOSSES),
    help="Left out, the first of these that suits the model.",
)
@click.option("--batch-size", type=click.IntRange(1), default=10, show_default=True)
@click.option("--out", metavar="PLAN", type=PATH, help="Save the plan, for `edge_agent.Trainer`.")
def compile_command(model: Path, loss: Any, batch_size: int, out: Path | None) -> None:
    """Say whether a model can train, and at what cost."""
    from coordinator.compiler import compile_model, describe
    from edge_agent.core.errors import EdgefedError

    refusals = []
    for candidate in [loss] if loss else LOSSES:
        try:
            compiled = compile_model(model, loss=candidate, batch_size=batch_size)
            break
        except EdgefedError as refusal:
            refusals.append(refusal)
    else:
        raise refusals[0]
    click.echo(describe(compiled))
    if out:
        compiled.save(out)
