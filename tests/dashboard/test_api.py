"""The JSON API, the downloads and the metrics, over HTTP."""

import csv
import io
import json
import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from coordinator.results import write_results
from tests.dashboard.lived_in import DEVICES, MARKUP, ROUNDS
from tests.programs import needs

MANUAL = Path(__file__).parents[2] / "docs/dashboard.md"


def test_the_api_says_what_the_command_line_says(fleet, get, edgefed):
    status = get("/api/v1/status").json
    assert status == json.loads(edgefed(fleet.home.path, "status", "--json"))
    assert status["devices"] == {
        "enrolled": DEVICES,
        "cloned": 0,
        "online": DEVICES - 1,
        "eligible": DEVICES - 3,
        "working": 0,
        "blockers": {"charging": 2, MARKUP: 1},
    }
    found = get("/api/v1/devices?state=ineligible").json["items"]
    assert found == json.loads(edgefed(fleet.home.path, "devices", "--state", "ineligible", "--json"))
    assert {device["id"] for device in found} == {*fleet.ids[:2]}


@pytest.mark.parametrize(("name", "file"), [("line", "model.onnx"), ("words", "result.csv")])
def test_a_task_and_its_download_are_those_of_its_run_folder(fleet, get, tmp_path, name, file):
    summary = write_results(fleet.store, fleet.store.tasks.named(name).id, tmp_path)
    assert get(f"/api/v1/tasks/{name}").json["summary"] == summary
    download = get(f"/api/v1/tasks/{name}/{file}")
    assert download.body == (tmp_path / file).read_bytes()
    assert download.headers["Content-Disposition"].startswith("attachment")


def test_the_csv_has_each_figure_with_its_interval(get):
    figures = get("/api/v1/tasks/ages").json["summary"]["figures"]
    rows = csv.DictReader(io.StringIO(get("/api/v1/tasks/ages/result.csv").body.decode("utf-8-sig")))
    assert [float(row["high"]) for row in rows] == [figure["high"] for figure in figures]


def test_last_narrows_the_history_and_not_the_totals(get):
    task = get("/api/v1/tasks/line?last=2").json
    assert [row["round"] for row in task["history"]["rounds"]] == [ROUNDS - 1, ROUNDS]
    assert (task["summary"]["rounds"], task["summary"]["contributions"]) == (ROUNDS, 4 * ROUNDS)


def test_epsilon_counts_the_evaluation_after_the_last_round(get):
    task = get("/api/v1/tasks/private").json
    assert task["epsilon"] == task["summary"]["epsilon"] > task["history"]["rounds"][-1]["epsilon"]


def test_a_release_has_its_gates_and_the_versions_in_the_fleet(get):
    first, second = get("/api/v1/releases/line").json["versions"]
    assert (first["installed"], second["installed"]) == (1, DEVICES - 1)
    assert sum(gate["devices"] for gate in second["gates"]) == second["gate"]["devices"] >= 4
    assert second["gate"]["candidate_loss"] < second["gate"]["current_loss"]


def test_a_device_is_shown_by_its_check_in_alone(get):
    identity = {"id", "labels", "invitation", "enrolled", "cloned"}
    check_in = {"platform", "version", "models", "state", "online", "eligible", "blockers", "last_contact"}
    assert get("/api/v1/devices").json["items"][0].keys() == identity | check_in


@pytest.mark.parametrize("prefix", ["", "/api/v1"])
@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/tasks/lime", 404, "no task named"),
        ("/tasks/%3Cb%3E", 404, "no task named"),
        ("/releases/lime", 404, "no release named"),
        ("/nowhere", 404, "nothing at this address"),
        ("/tasks/%00", 400, "name"),
        ("/tasks/line?last=0", 400, "last"),
        ("/devices?page=two", 400, "page"),
        (f"/devices?page={10**30}", 400, "page"),
        ("/devices?per_page=1001", 400, "1000"),
        ("/devices?state=asleep", 400, "ineligible"),
        ("/devices?%3Cb%3E=1", 400, "no such parameter"),
    ],
)
def test_a_bad_request_gets_a_plain_answer(get, prefix, path, status, words):
    reply = get(prefix + path)
    assert reply.status == status
    assert words in (reply.json["error"] if prefix else reply.text)
    assert prefix or "<b>" not in reply.text


def test_every_route_of_the_api_refuses_an_unknown_parameter(get):
    paths = [path.replace("{name}", "line") for path in get("/api/v1/openapi.json").json["paths"]]
    assert {get(f"{path}?lats=1").status for path in paths if path != "/metrics"} == {400}


@pytest.mark.parametrize("path", ["ages/model.onnx", "waiting/model.onnx", "line/result.csv"])
def test_a_file_that_a_task_lacks_is_not_found(get, path):
    assert get(f"/api/v1/tasks/{path}").status == 404


def test_metrics_hold_the_fleet_and_no_text_from_a_device(get):
    text = get("/metrics").text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    summary = get("/api/v1/tasks/line").json["summary"]
    assert samples["edgefed_devices_online",] == DEVICES - 1
    assert [samples["edgefed_devices_blocked", reason] for reason in ("charging", "other")] == [2, 1]
    assert samples["edgefed_task_rounds_total", "line"] == ROUNDS
    assert samples["edgefed_task_upload_bytes_total", "line"] == summary["bytes_up"]
    assert samples["edgefed_release_version", "line"] == 2
    assert "img" not in text
    assert ("edgefed_task_rounds_total", "ages") not in samples


def test_promtool_passes_the_metrics(get):
    needs("promtool")
    check = subprocess.run(["promtool", "check", "metrics"], input=get("/metrics").body, capture_output=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, b"")


def test_the_manual_names_every_route_and_metric(get):
    routes = [path.replace("{name}", "NAME") for path in get("/api/v1/openapi.json").json["paths"]]
    metrics = re.findall(r"^# TYPE edgefed_(\w+)", get("/metrics").text, re.MULTILINE)
    assert min(len(routes), len(metrics)) > 5
    assert [name for name in routes + metrics if f"`{name}`" not in MANUAL.read_text()] == []
