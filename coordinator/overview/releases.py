"""Releases, their gates, and which version each device has."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from coordinator.overview.common import NotFound, detail_of
from coordinator.releases.verdict import pooled
from coordinator.store.census import Group
from coordinator.store.releases import release_settings
from coordinator.store.store import Store
from coordinator.store.tables import GateRow, ReleaseRow


def list_releases(store: Store, name: str | None = None) -> list[dict[str, Any]]:
    rows = store.releases.all(name)
    return _with_installs(store, rows, store.census.groups(), store.is_served()) if rows else []


def latest_releases(store: Store, groups: list[Group], serving: bool) -> list[dict[str, Any]]:
    return _with_installs(store, [*{row.name: row for row in store.releases.all()}.values()], groups, serving)


def release_detail(store: Store, name: str) -> dict[str, Any]:
    """Every version of a model, oldest first, each with its gates stage by stage."""
    if not (rows := store.releases.all(name)):
        raise NotFound(f"There is no release named {name!r}.")
    groups = store.census.groups()
    versions = _with_installs(store, rows, groups, store.is_served())
    for row, version in zip(rows, versions, strict=True):
        version["gates"] = [
            {"stage": gate.stage + 1} | _scores([gate]) for gate in store.releases.gates(row.id)
        ]
    return {"name": name, "enrolled": sum(group.devices for group in groups), "versions": versions}


def release_status(store: Store, row: ReleaseRow, *, serving: bool) -> dict[str, Any]:
    settings, gates = release_settings(row), store.releases.gates(row.id)
    return {
        "name": row.name,
        "version": row.version,
        "created": row.created,
        "state": row.state,
        "stage": row.stage + 1,
        "stages": settings.stages,
        "percent": settings.stages[row.stage],
        "labels": settings.labels,
        "tolerance": settings.gate and settings.gate.tolerance,
        "gate": _scores(gates) if gates else None,
        "detail": detail_of(row, serving),
    }


def list_installs(store: Store, name: str) -> list[dict[str, Any]]:
    columns = ("time", "device", "outcome", "version", "sequence")
    return [{column: getattr(row, column) for column in columns} for row in store.releases.installs(name)]


def _with_installs(
    store: Store, rows: Sequence[ReleaseRow], groups: list[Group], serving: bool
) -> list[dict[str, Any]]:
    installed: Counter[tuple[str, int]] = Counter()
    for group in groups:
        installed.update(dict.fromkeys(group.models.items(), group.devices))
    return [
        release_status(store, row, serving=serving) | {"installed": installed[row.name, row.version]}
        for row in rows
    ]


def _scores(gates: Sequence[GateRow]) -> dict[str, Any]:
    return {"devices": sum(gate.devices for gate in gates), **pooled(gates)._asdict()}
