"""The overview as JSON, a task's files, and the metrics."""

from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Response

from coordinator import compiler, overview
from coordinator.dashboard import metrics
from coordinator.dashboard.parameters import DeviceSearch, Name, Nothing, Paging, Span
from coordinator.home import Home
from coordinator.query_output import query_csv
from coordinator.store.store import Store
from edge_agent.core.errors import EdgefedError

PREFIX = "/api/v1"
MOST_TASKS = 20


def routes(home: Home, store: Store) -> APIRouter:
    router = APIRouter()

    @router.get(f"{PREFIX}/status")
    def status(_: Nothing) -> dict[str, Any]:
        """As `edgefed status --json`, with at most 20 tasks."""
        return overview.fleet_status(home, store, most_tasks=MOST_TASKS)

    @router.get(f"{PREFIX}/tasks")
    def tasks(paging: Paging) -> dict[str, Any]:
        """Training tasks and queries: those that haven't ended, and then the newest."""
        return overview.task_page(store, page=paging.page, per_page=paging.per_page)

    @router.get(f"{PREFIX}/tasks/{{name}}")
    def task(name: Name, span: Span) -> dict[str, Any]:
        """The latest task of that name, or the one with that id, with its summary and history."""
        return overview.task_detail(store, name, last=span.last)

    @router.get(f"{PREFIX}/tasks/{{name}}/model.onnx", response_class=Response)
    def model(name: Name, _: Nothing) -> Response:
        """The model, with the weights of the latest round."""
        row = overview.find_task(store, name)
        if row.kind == "query" or not row.round:
            raise overview.NotFound(f"{row.name} has no trained model.")
        try:
            latest, weights = store.tasks.weights(row.id)
        except EdgefedError as error:  # It has been deleted, for its age.
            raise overview.NotFound(str(error)) from error
        model = compiler.with_weights(store.tasks.model(row.id), weights)
        return _download(model, f"{row.name}-round-{latest}.onnx", "application/octet-stream")

    @router.get(f"{PREFIX}/tasks/{{name}}/result.csv", response_class=Response)
    def result(name: Name, _: Nothing) -> Response:
        """A query's figures, from every run."""
        row = overview.find_task(store, name)
        runs = store.queries.ended(row.id, after=0, up_to=row.round)
        if not (results := [run.result for run in runs if run.result]):
            raise overview.NotFound(f"{row.name} has no query results.")
        return _download(query_csv(results), f"{row.name}.csv", "text/csv")

    @router.get(f"{PREFIX}/releases")
    def releases(_: Nothing) -> list[dict[str, Any]]:
        """As `edgefed releases --json`."""
        return overview.list_releases(store)

    @router.get(f"{PREFIX}/releases/{{name}}")
    def release(name: Name, _: Nothing) -> dict[str, Any]:
        """Each version of a model, with its gates."""
        return overview.release_detail(store, name)

    @router.get(f"{PREFIX}/devices")
    def devices(search: DeviceSearch) -> dict[str, Any]:
        """In order of enrolment."""
        return overview.device_page(store, search.filter, page=search.page, per_page=search.per_page)

    @router.get("/metrics", response_class=Response)
    def prometheus() -> Response:
        """In Prometheus's text format."""
        return Response(metrics.exposition(home, store), media_type=metrics.CONTENT_TYPE)

    return router


def _download(content: bytes, name: str, kind: str) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(name)}"
    return Response(content, media_type=kind, headers={"Content-Disposition": disposition})
