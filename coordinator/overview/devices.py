"""Devices and invitations. A device is known by its check-in alone, never by its data."""

import time
from typing import Any

from coordinator.overview.common import paged
from coordinator.store.census import DeviceFilter, DeviceState
from coordinator.store.store import Store
from coordinator.store.tables import DeviceRow, InvitationRow

_EVERY_DEVICE = DeviceFilter()


def list_devices(store: Store, wanted: DeviceFilter = _EVERY_DEVICE) -> list[dict[str, Any]]:
    serving = store.is_served()
    return [_device_status(row, serving) for row in store.census.find(wanted, serving=serving)]


def device_page(store: Store, wanted: DeviceFilter, *, page: int, per_page: int) -> dict[str, Any]:
    serving, offset = store.is_served(), (page - 1) * per_page
    rows = store.census.find(wanted, serving=serving, offset=offset, limit=per_page)
    if len(rows) == per_page:  # Counting on from here makes one pass over the fleet, not two.
        total = offset + per_page + store.census.count(wanted, serving=serving, after=rows[-1])
    else:
        total = offset + len(rows) if rows or page == 1 else store.census.count(wanted, serving=serving)
    return paged([_device_status(row, serving) for row in rows], total=total, page=page, per_page=per_page)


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


def _state_of(row: DeviceRow, serving: bool) -> DeviceState:
    if row.revoked:
        return "revoked"
    if not (serving and row.online):
        return "offline"
    return "ineligible" if row.blockers else "eligible"


def _device_status(row: DeviceRow, serving: bool) -> dict[str, Any]:
    state = _state_of(row, serving)
    online = state in ("eligible", "ineligible")
    columns = ("id", "labels", "platform", "version", "enrolled", "last_contact", "invitation", "models")
    return {column: getattr(row, column) for column in columns} | {
        "state": state,
        "cloned": bool(row.cloned),
        "online": online,
        "eligible": state == "eligible",
        "blockers": row.blockers if online else [],
    }
