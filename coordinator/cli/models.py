"""Commands that work on a model's file."""

from pathlib import Path
from typing import Any

import click

from coordinator.cli.common import LOSSES, PATH, Listed


@click.command("compile")
@click.argument("model", metavar="MODEL.onnx", type=PATH)
@click.option(
    "--loss", type=click.Choice([*LOSSES, "model"]), help="Left out, the first of these that suits the model."
)
@click.option("--batch-size", type=click.IntRange(1), default=10, show_default=True)
@click.option("--optimizer", type=click.Choice(["sgd", "adam", "adamw"]), default="sgd", show_default=True)
@click.option("--freeze", metavar="PATTERN", multiple=True, help="Tensors to keep fixed. Repeat it for more.")
@click.option(
    "--lora-rank", type=click.IntRange(1), help="Train adapters of this rank in place of the weights."
)
@click.option("--input-shape", type=Listed(int), help="One example's shape, if the file leaves it open.")
@click.option("--out", metavar="PLAN", type=PATH, help="Save the plan, for `edge_agent.Trainer`.")
def compile_command(model: Path, loss: Any, out: Path | None, **given: Any) -> None:
    """Say whether a model can train, and at what cost."""
    from coordinator.compiler import compile_model, describe
    from edge_agent.core.errors import EdgefedError

    options, refusals = {name: value for name, value in given.items() if value}, []
    for candidate in [loss] if loss else LOSSES:
        try:
            compiled = compile_model(model, loss=candidate, **options)
            break
        except EdgefedError as refusal:
            refusals.append(refusal)
    else:
        raise refusals[0]
    click.echo(describe(compiled))
    if out:
        compiled.save(out)


@click.command()
@click.argument("model", metavar="MODEL.onnx", type=PATH)
@click.option(
    "--outputs", type=click.IntRange(1), required=True, help="How many classes or numbers it gives."
)
@click.option("--out", metavar="NEW.onnx", type=PATH, required=True, help="The file to write.")
@click.option("--after", metavar="VALUE", help="The value that it reads.  [default: the last layer's input]")
@click.option(
    "--pooling",
    type=click.Choice(["mean", "first"]),
    default="mean",
    show_default=True,
    help="How a sequence's positions become one.",
)
def head(model: Path, outputs: int, out: Path, after: str | None, pooling: Any) -> None:
    """Put a new last layer on a pretrained model."""
    from coordinator.compiler import with_head
    from edge_agent.host.files import write_atomically

    if out.exists() and model.exists() and out.samefile(model):
        raise click.UsageError("--out would overwrite the model, and lose its own head. Name another file.")
    write_atomically(out, with_head(model, outputs, after=after, pooling=pooling))
    click.echo(f'Wrote {out}. To train only the head, set freeze = ["*", "!new_head"] under [model].')
