"""How the fleet and its tasks stand, as plain data."""

import time
from collections import Counter
from typing import Any

from coordinator.home import Fleet, Home
from coordinator.releases.gate import pooled
from coordinator.store.releases import release_settings
from coordinator.store.store import Store
from coordinator.store.tables import DeviceRow, EvaluationRow, InvitationRow, ReleaseRow, State, TaskRow
from edge_agent.core.protocol.directions import fingerprint
from edge_agent.host.files import is_held
from edge_agent.transport.broker_url import BrokerUrl

NOT_SERVING = "waiting for `edgefed serve`, which isn't running"


def fleet_status(home: Home, store: Store) -> dict[str, Any]:
    fleet, serving = home.fleet(), is_held(home.lock)
    online = store.devices.blockers_of_online() if serving else []
    return {
        "fleet": fleet.trust.fleet,
        "broker": str(BrokerUrl.parse(fleet.broker.address)),
        "move": fleet.next_broker and move_status(fleet, store),
        "serving": serving,
        "broker_problem": home.broker_problem() if serving else None,
        "devices": {
            "enrolled": store.devices.count(),
            "cloned": store.devices.count(DeviceRow.cloned.is_not(None)),
            "online": len(online),
            "eligible": sum(not blockers for blockers in online),
            "blockers": dict(Counter(name for blockers in online for name in blockers)),
        },
        "tasks": [_task_status(store, row, serving) for row in store.tasks.all()],
        "releases": list({release["name"]: release for release in list_releases(home, store)}.values()),
    }


def move_status(fleet: Fleet, store: Store) -> dict[str, Any]:
    told = store.devices.count(DeviceRow.directions == fingerprint(fleet.brokers))
    return {
        "to": str(BrokerUrl.parse(fleet.brokers[-1].url)),
        "told": told,
        "untold": store.devices.count() - told,
    }


def list_invitations(store: Store) -> list[dict[str, Any]]:
    def state(row: InvitationRow) -> str:
        ended = {
            "revoked": row.revoked,
            "used up": row.used >= row.uses,
            "expired": row.expires <= time.time(),
        }
        return next((name for name, holds in ended.items() if holds), "open")

    columns = ("id", "used", "uses", "expires", "labels")
    return [
        {key: getattr(row, key) for key in columns} | {"state": state(row)}
        for row in store.devices.invitations()
    ]


def list_devices(home: Home, store: Store) -> list[dict[str, Any]]:
    serving = is_held(home.lock)
    return [_device_status(row, serving) for row in store.devices.all()]


def list_releases(home: Home, store: Store, name: str | None = None) -> list[dict[str, Any]]:
    rows, serving = store.releases.all(name), is_held(home.lock)
    installed = store.devices.count_models() if rows else {}
    return [
        release_status(store, row, serving=serving) | {"installed": installed.get((row.name, row.version), 0)}
        for row in rows
    ]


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
        "gate": {"devices": sum(gate.devices for gate in gates), **pooled(gates)._asdict()}
        if gates
        else None,
        "detail": NOT_SERVING if row.state == State.RUNNING and not serving else row.detail,
    }


def list_installs(store: Store, name: str) -> list[dict[str, Any]]:
    columns = ("time", "device", "outcome", "version", "sequence")
    return [{column: getattr(row, column) for column in columns} for row in store.releases.installs(name)]


def evaluation_status(row: EvaluationRow) -> dict[str, Any]:
    return {
        column.name: getattr(row, column.name) for column in row.__table__.columns if column.name != "task"
    }


def _task_status(store: Store, row: TaskRow, serving: bool) -> dict[str, Any]:
    latest = store.tasks.rounds(row.id, after=row.round - 1)
    return {
        "name": row.name,
        "state": row.state,
        "round": row.round,
        "rounds": row.rounds,
        "epsilon": latest[0].epsilon if latest else None,
        "loss": latest[0].loss if latest else None,
        "detail": NOT_SERVING if row.state == State.RUNNING and not serving else row.detail,
        "evaluation": next(map(evaluation_status, store.tasks.evaluations(row.id)[-1:]), None),
        "sat_out": row.sat_out,
    }


def _device_status(row: DeviceRow, serving: bool) -> dict[str, Any]:
    online = serving and row.online
    state = (
        "revoked"
        if row.revoked
        else "offline"
        if not online
        else "ineligible"
        if row.blockers
        else "eligible"
    )
    columns = ("id", "labels", "platform", "version", "enrolled", "last_contact", "invitation", "models")
    return {column: getattr(row, column) for column in columns} | {
        "state": state,
        "cloned": bool(row.cloned),
        "online": online,
        "eligible": state == "eligible",
        "blockers": row.blockers if online else [],
    }
