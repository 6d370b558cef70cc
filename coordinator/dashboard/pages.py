"""The pages. Each is drawn whole here; in the browser, live.js fetches it again and applies what changed."""

from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from coordinator import overview
from coordinator.dashboard.assets import ASSETS
from coordinator.dashboard.parameters import DeviceSearch, Name, Paging, Span
from coordinator.dashboard.rendering import render
from coordinator.home import Home
from coordinator.store.store import Store
from coordinator.store.tasks import UNFINISHED

MOST_TASKS, MOST_TRENDS, TREND_POINTS = 10, 4, 100


def routes(home: Home, store: Store) -> APIRouter:
    router = APIRouter(default_response_class=HTMLResponse)

    @router.get("/")
    def fleet() -> str:
        status = overview.fleet_status(home, store, most_tasks=MOST_TASKS)
        tasks = sorted(
            status["tasks"], key=lambda task: (task["state"] not in UNFINISHED, -task["submitted"])
        )
        trends = [(task, overview.task_history(store, task["id"], TREND_POINTS)) for task in _featured(tasks)]
        return render("overview.html", title="Overview", status=status, tasks=tasks, trends=trends)

    @router.get("/tasks")
    def tasks(request: Request, paging: Paging) -> str:
        found = overview.task_page(store, page=paging.page, per_page=paging.per_page)
        return render("tasks.html", title="Tasks", found=found, link=_Link(request))

    @router.get("/tasks/{name}")
    def task(name: Name, span: Span) -> str:
        detail = overview.task_detail(store, name, last=span.last)
        return render("task.html", title=detail["name"], task=detail, last=span.last)

    @router.get("/releases")
    def releases() -> str:
        latest = {release["name"]: release for release in overview.list_releases(store)}
        return render("releases.html", title="Releases", releases=list(latest.values()))

    @router.get("/releases/{name}")
    def release(name: Name) -> str:
        return render("release.html", title=name, release=overview.release_detail(store, name))

    @router.get("/devices")
    def devices(request: Request, search: DeviceSearch) -> str:
        found = overview.device_page(store, search.filter, page=search.page, per_page=search.per_page)
        return render("devices.html", title="Devices", found=found, asked=search, link=_Link(request))

    @router.get("/static/{name}")
    def static(name: str) -> Response:
        if not (asset := ASSETS.get(name)):
            raise HTTPException(404)
        # Its address changes with its contents.
        return Response(asset.text, media_type=asset.kind, headers={"Cache-Control": "max-age=31536000"})

    return router


def _featured(tasks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The training that is under way, or else the latest."""
    training = [task for task in tasks if task["kind"] != "query"]
    return [task for task in training if task["state"] in UNFINISHED][:MOST_TRENDS] or training[:1]


class _Link:
    """This page with some parameters changed. Any change starts from the first page again."""

    def __init__(self, request: Request) -> None:
        self._path = request.url.path
        self.given = [pair for pair in request.query_params.multi_items() if pair[1] and pair[0] != "page"]

    def __call__(self, *, without: tuple[str, str] | None = None, **changes: object) -> str:
        kept = [pair for pair in self.given if pair[0] not in changes and pair != without]
        query = urlencode([*kept, *(pair for pair in changes.items() if pair[1])])
        return f"{self._path}?{query}" if query else self._path
