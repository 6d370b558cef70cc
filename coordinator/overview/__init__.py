"""How the fleet and its work stand, as plain data. The command line, the pages and the API all read it."""

from coordinator.overview.common import NOT_SERVING, NotFound, pause_of, require_serving
from coordinator.overview.devices import device_page, list_devices, list_invitations
from coordinator.overview.fleet import fleet_status, move_status
from coordinator.overview.releases import list_installs, list_releases, release_detail, release_status
from coordinator.overview.summary import evaluation_status, round_status, summarise
from coordinator.overview.tasks import find_task, task_detail, task_history, task_page
from coordinator.store.census import DeviceFilter, DeviceState

__all__ = [
    "NOT_SERVING",
    "DeviceFilter",
    "DeviceState",
    "NotFound",
    "device_page",
    "evaluation_status",
    "find_task",
    "fleet_status",
    "list_devices",
    "list_installs",
    "list_invitations",
    "list_releases",
    "move_status",
    "pause_of",
    "release_detail",
    "release_status",
    "require_serving",
    "round_status",
    "summarise",
    "task_detail",
    "task_history",
    "task_page",
]
