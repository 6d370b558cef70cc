"""What the parts of the overview share."""

import math
from typing import Any

from coordinator.home import Home
from coordinator.store.store import Store
from coordinator.store.tables import ReleaseRow, State, TaskRow
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require
from edge_agent.host.files import is_held

NOT_SERVING = "waiting for `edgefed serve`, which isn't running"


class NotFound(EdgefedError):
    pass


def pause_of(home: Home) -> str | None:
    """Why the `serve` in this home can't use the store."""
    problem = home.store_problem.read()
    return problem if problem and is_held(home.lock) else None


def require_serving(store: Store) -> None:
    require(store.is_served(), "`edgefed serve` isn't running. Start it, and ask again.")


def detail_of(row: TaskRow | ReleaseRow, serving: bool) -> str:
    return NOT_SERVING if row.state == State.RUNNING and not serving else row.detail


def paged(items: list[dict[str, Any]], *, total: int, page: int, per_page: int) -> dict[str, Any]:
    pages = max(1, math.ceil(total / per_page))
    return {"total": total, "page": page, "pages": pages, "per_page": per_page, "items": items}
