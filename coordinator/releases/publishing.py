"""Checks a model and starts its release."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from coordinator.compiler import inspect_model, with_weights
from coordinator.release import Gate, ReleaseSettings
from coordinator.releases.baseline import replaced_versions
from coordinator.store.releases import edition_of
from coordinator.store.store import Store
from coordinator.store.tables import ReleaseRow
from coordinator.store.tasks import settings_of
from coordinator.task import Task
from edge_agent.core.data_spec import DataSpec
from edge_agent.core.errors import EdgefedError
from edge_agent.core.interface import joined_shape
from edge_agent.core.losses import Loss
from edge_agent.core.protocol.offers import require_name
from edge_agent.core.settings import require


def result_of(store: Store, task: str) -> bytes:
    row = store.tasks.named(task)
    require(row.kind == "training", f"{task} is a query, so it has no model to release.")
    require(row.round > 0, f"{task} has finished no round yet, so it has no result to release.")
    return with_weights(store.tasks.model(row.id), store.tasks.weights(row.id)[1])


def choose_gate(
    store: Store,
    *,
    task: str | None,
    data: str | None,
    loss: Loss | None,
    features: tuple[str, ...] | None,
    target: str | None,
    classes: tuple[str, ...] | None,
    ignored_label: int | None,
    tolerance: float,
    gate_timeout: float,
) -> Gate | None:
    """From the options of `release`. Those that are given win over the task's."""
    require(bool(features) == bool(target), "--features and --target go together.")
    given: dict[str, Any] = {"name": data, "features": features, "label": target, "classes": classes}
    given = {key: value for key, value in given.items() if value}
    if not task:
        if not (given or loss or ignored_label is not None):
            return None
        if not (data and loss):
            raise EdgefedError("A gate needs both --data and --loss, or --task.")
        return Gate(DataSpec(**given), loss, tolerance, gate_timeout, ignored_label)
    settings = settings_of(store.tasks.named(task))
    if not isinstance(settings, Task):
        raise EdgefedError(f"{task} is a query, so it has no loss to gate with.")
    # What the task says of its own columns, such as their fill values, may not fit others.
    base = DataSpec(settings.data.name, holdout=settings.data.holdout) if features else settings.data
    ignored = settings.training.ignored_label if ignored_label is None else ignored_label
    return Gate(replace(base, **given), loss or settings.model.loss, tolerance, gate_timeout, ignored)


def publish(
    store: Store,
    name: str,
    source: Path | bytes,
    settings: ReleaseSettings,
    *,
    ungated: bool = False,
    new_interface: bool = False,
) -> ReleaseRow:
    require_name(name)
    for other in {row.name for row in store.releases.all()} - {name}:
        require(
            other.casefold() != name.casefold(),
            f"Some devices can't tell {name!r} from {other!r}. Use that name, or another.",
        )
    model, interface = inspect_model(source)
    replaced = replaced_versions(store, name, settings.labels)
    for row in replaced:
        before = edition_of(row).interface
        differences = before.differences(interface)
        if before.ending != interface.ending:
            differences.append(f"its final activation is {interface.ending}, not {before.ending}")
        require(
            new_interface or not differences,
            f"The model differs from version {row.version} of {name}: {'; '.join(differences)}. "
            "Applications could break; add --new-interface if they are ready.",
        )
        require(
            ungated or settings.gate is not None,
            f"Say how to compare it with version {row.version}: "
            "give --data and --loss, or --task, or else --no-gate.",
        )
    interfaces = [interface, *(edition_of(row).interface for row in replaced[:1])]
    if gate := settings.gate:
        for each in interfaces:
            each.scoring(gate.loss)
            shape = joined_shape(each.features(gate.loss))
            require(
                gate.data.fits(shape),
                f"The gate's data doesn't fit a model that takes {shape}. Correct it, or use --no-gate.",
            )
    return store.releases.add(
        name, model, interface, replace(settings, replaces=replaced[0].version if replaced else None)
    )
