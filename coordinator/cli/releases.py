"""Commands that ship a model to the devices."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from coordinator.cli.common import DURATION, LOSSES, Listed, labels_option, opened, show
from edge_agent.core.errors import EdgefedError
from edge_agent.host.command import as_json

if TYPE_CHECKING:
    from coordinator.store.store import Store
    from coordinator.store.tables import ReleaseRow


@click.command()
@click.argument("source", metavar="MODEL.onnx|RUN|TASK")
@click.option("--name", help="Devices keep it as models/NAME.onnx.  [default: the task's]")
@click.option(
    "--stages",
    default="5,25,100",
    show_default=True,
    type=Listed(lambda part: float(part.rstrip("%"))),
    help="Percentages of devices.",
)
@click.option(
    "--soak",
    type=DURATION,
    default="10s",
    show_default=True,
    help="How long each stage lasts once it has passed.",
)
@labels_option("Only for devices with this label.")
@click.option("--data", metavar="NAME", help="The gate compares models on this dataset.")
@click.option("--loss", type=click.Choice([*LOSSES, "model"]), help="The gate compares this loss.")
@click.option("--features", type=Listed(str), help="For a CSV dataset: its feature columns.")
@click.option("--target", metavar="COLUMN", help="For a CSV dataset: its label column.")
@click.option("--classes", type=Listed(str), help="For labels that are text: those of class 0, 1 and so on.")
@click.option("--ignored-label", type=int, help="The gate passes over targets with this value.")
@click.option("--task", metavar="NAME", help="Take the gate's data and loss from this task.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1e6),
    default=0.05,
    show_default=True,
    help="The share by which loss or accuracy may worsen.",
)
@click.option(
    "--gate-timeout",
    type=DURATION,
    default="24h",
    show_default=True,
    help="Roll back if a stage can't be scored for this long.",
)
@click.option("--no-gate", is_flag=True, help="Don't compare it with the current model.")
@click.option("--new-interface", is_flag=True, help="Allow other inputs or outputs than the current model's.")
@click.option("--wait", is_flag=True, help="Show progress until it has gone out or been rolled back.")
def release(
    source: str,
    name: str | None,
    stages: tuple[float, ...],
    soak: float,
    labels: tuple[str, ...],
    no_gate: bool,
    new_interface: bool,
    wait: bool,
    **gate_options: Any,
) -> None:
    """Ship a model to the devices in stages.

    It is an ONNX file, a folder that `results` wrote, or a task's latest model.
    """
    from coordinator.cli.watching import watch_release
    from coordinator.release import ReleaseSettings
    from coordinator.releases.publishing import choose_gate, publish, result_of

    if no_gate and any(gate_options[key] for key in ("data", "loss", "task")):
        raise click.UsageError("--no-gate doesn't go with --data, --loss or --task.")
    with opened() as (home, store):
        model: Path | bytes
        if any(row.name == source for row in store.tasks.all()) and not Path(source).is_file():
            model, gate_options["task"] = result_of(store, source), gate_options["task"] or source
        else:
            model = _model_file(store, source)
        if not (name := name or gate_options["task"]):
            raise click.UsageError("Add --name NAME: devices keep the model as models/NAME.onnx.")
        settings = ReleaseSettings(
            stages, soak, labels, None if no_gate else choose_gate(store, **gate_options)
        )
        row = publish(store, name, model, settings, ungated=no_gate, new_interface=new_interface)
        click.echo(
            f"Releasing {name} version {row.version}."
            + ("" if wait else " `edgefed status` shows how it goes.")
        )
        if wait:
            watch_release(home, store, row.id)


@click.command()
@click.argument("name", required=False)
@click.option("--history", is_flag=True, help="List who got what, for the model NAME.")
@as_json
def releases(name: str | None, history: bool, as_json: bool) -> None:
    """List the releases, with their stages and gates."""
    from coordinator.cli.render import render_installs, render_releases
    from coordinator.overview import list_installs, list_releases

    if history and not name:
        raise click.UsageError("--history needs the model's NAME.")
    with opened() as (_, store):
        if name:
            store.releases.named(name)
        if name and history:
            show(list_installs(store, name), render_installs, as_json=as_json)
        else:
            show(list_releases(store, name), render_releases, as_json=as_json)


@click.command()
@click.argument("name")
def promote(name: str) -> None:
    """Send a release on to its next stage.

    It doesn't wait for installs, the gate or the soak.
    """
    from coordinator.store.tasks import UNFINISHED

    with opened() as (_, store):
        row = store.releases.named(name)[-1]
        if row.state not in UNFINISHED or not store.releases.advance(row):
            raise EdgefedError(
                f"{name} version {row.version} is {_state_of(store, row)}. See `edgefed releases`."
            )
        click.echo(f"{name} version {row.version} is {_state_of(store, row)}.")


@click.command()
@click.argument("name")
@click.option("--version", type=int, help="Needed once the newest is rolled back: the next one to go.")
def rollback(name: str, version: int | None) -> None:
    """Take back a model's latest release.

    The devices that have it return to the one before.
    """
    from coordinator.store.tables import State

    with opened() as (_, store):
        rows = store.releases.named(name)
        standing = [row for row in rows if row.state != State.ROLLED_BACK]
        if not standing:
            raise EdgefedError(f"Every version of {name} has already been rolled back.")
        if standing[-1].version != (version or rows[-1].version):
            raise EdgefedError(
                f"Version {version or rows[-1].version} of {name} isn't the one in use: "
                f"version {standing[-1].version} is. "
                f"To roll that back too, add --version {standing[-1].version}."
            )
        if len(standing) > 1 and not store.files.names(standing[-2].id):
            raise EdgefedError(
                f"`edgefed retention` has deleted version {standing[-2].version} of {name}, so devices can't "
                "return to it. Release the model that they should have."
            )
        while not store.releases.roll_back(row := store.releases.get(standing[-1].id), "by an operator"):
            pass  # It had just moved on a stage.
    fate = (
        f"return to version {standing[-2].version}"
        if len(standing) > 1
        else "set it aside, as there was none before"
    )
    click.echo(f"Rolled back {name} version {row.version}. Devices {fate}.")


def _model_file(store: "Store", source: str) -> Path:
    path = Path(source)
    if not path.exists() and not path.suffix:
        store.tasks.named(source)  # It raises, with the names that are like it.
    return path / "model.onnx" if path.is_dir() else path


def _state_of(store: "Store", row: "ReleaseRow") -> str:
    from coordinator.store.tables import State

    row = store.releases.get(row.id)
    return f"at stage {row.stage + 1}" if row.state == State.RUNNING else row.state.replace("_", " ")
