"""The whole fleet at a glance."""

from collections import Counter
from typing import Any

from coordinator.home import Fleet, Home
from coordinator.overview.common import pause_of
from coordinator.overview.releases import latest_releases
from coordinator.overview.tasks import task_status
from coordinator.store.census import Group
from coordinator.store.store import Store
from coordinator.store.tables import DeviceRow
from edge_agent.core.protocol.directions import fingerprint
from edge_agent.transport.broker_url import BrokerUrl


def fleet_status(home: Home, store: Store, *, most_tasks: int | None = None) -> dict[str, Any]:
    """Tasks are oldest first. Those that haven't ended are the last that `most_tasks` leaves out."""
    fleet, serving, groups = home.fleet(), store.is_served(), store.census.groups()
    tasks = sorted(store.history.tasks(limit=most_tasks), key=lambda row: row.submitted)
    return {
        "fleet": fleet.trust.fleet,
        "broker": str(BrokerUrl.parse(fleet.broker.address)),
        "move": fleet.next_broker and move_status(fleet, store),
        "serving": serving,
        "broker_problem": home.broker_problem.read() if serving else None,
        "store_problem": pause_of(home),
        "devices": _device_counts(groups, serving) | {"working": store.history.working() if serving else 0},
        "task_counts": store.history.task_counts(),
        "tasks": [task_status(store, row, serving) for row in tasks],
        "releases": latest_releases(store, groups, serving),
    }


def move_status(fleet: Fleet, store: Store) -> dict[str, Any]:
    told = store.devices.count(DeviceRow.directions == fingerprint(fleet.brokers))
    return {
        "to": str(BrokerUrl.parse(fleet.brokers[-1].url)),
        "told": told,
        "untold": store.devices.count() - told,
    }


def _device_counts(groups: list[Group], serving: bool) -> dict[str, Any]:
    online = [group for group in groups if serving and group.online]
    blockers: Counter[str] = Counter()
    for group in online:
        blockers.update(dict.fromkeys(group.blockers, group.devices))
    return {
        "enrolled": sum(group.devices for group in groups),
        "cloned": sum(group.cloned for group in groups),
        "online": sum(group.devices for group in online),
        "eligible": sum(group.devices for group in online if not group.blockers),
        "blockers": dict(blockers.most_common()),
    }
