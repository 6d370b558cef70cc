"""How the fleet and its tasks stand, as plain data."""

from collections import Counter
from typing import Any

from coordinator.home import Home
from coordinator.store.store import Store
from coordinator.store.tables import DeviceRow, State, TaskRow
from edge_agent.host.files import is_held
from edge_agent.transport.broker_url import BrokerUrl

NOT_SERVING = "waiting for `edgefed serve`, which isn't running"


def fleet_status(home: Home, store: Store) -> dict[str, Any]:
    fleet, serving = home.fleet(), is_held(home.lock)
    online = store.devices.blockers_of_online() if serving else []
    return {
        "fleet": fleet.trust.fleet,
        "broker": str(BrokerUrl.parse(fleet.broker)),
        "serving": serving,
        "devices": {
            "enrolled": store.devices.count_enrolled(),
            "online": len(online),
            "eligible": sum(not blockers for blockers in online),
            "blockers": dict(Counter(name for blockers in online for name in blockers)),
        },
        "tasks": [_task_status(store, row, serving) for row in store.tasks.all()],
    }


def list_devices(home: Home, store: Store) -> list[dict[str, Any]]:
    serving = is_held(home.lock)
    return [_device_status(row, serving) for row in store.devices.all()]


def _task_status(store: Store, row: TaskRow, serving: bool) -> dict[str, Any]:
    latest = store.tasks.rounds(row.id, after=row.round - 1)
    return {
        "name": row.name,
        "state": row.state,
        "round": row.round,
        "rounds": row.rounds,
        "loss": latest[0].loss if latest else None,
        "detail": NOT_SERVING if row.state == State.RUNNING and not serving else row.detail,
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
    columns = ("id", "labels", "platform", "version", "enrolled", "last_contact", "invitation")
    return {column: getattr(row, column) for column in columns} | {
        "state": state,
        "online": online,
        "eligible": state == "eligible",
        "blockers": row.blockers if online else [],
    }
