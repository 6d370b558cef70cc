"""Queries as an analyst asks them, of a coordinator and agents that are processes of their own."""

import json
import runpy
from contextlib import ExitStack
from pathlib import Path

import pytest

from coordinator import Client
from edge_agent import Agent
from edge_agent.core.errors import EdgefedError
from tests.end_to_end.site import Site
from tests.queries.fleets import AGES, EXACT, ages, write_devices, write_query

EXAMPLE = Path(__file__).parents[2] / "examples" / "ask.py"
WATCH_IMPORTS = {"PYTHONPROFILEIMPORTTIME": "1"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with ExitStack() as stack:
        site = Site(folder, stack)
        site.init()
        site.server = site.start("coordinator", "serve", environment=WATCH_IMPORTS)
        site.server.wait_for("Connected to the broker")
        folders = write_devices(folder / "data", ages(30, 50, 50))
        for data in folders:
            (data / "patients.csv").write_text("age\n" + "30\n50\n70\n" * 100)
            (data / "bare.csv").write_text("f,30\nm,50\n")
        site.homes = site.enrol(folders, "--allow-exact")
        (site.agent,) = site.start_agents(site.homes[:1], environment=WATCH_IMPORTS)
        site.start_agents(site.homes[1:])
        yield site


def test_a_query_needs_no_file_and_never_loads_onnxruntime(site):
    arguments = ["histogram", "log", "age", "--bins", "20,40,60", "--epsilon", "inf"]
    environment = WATCH_IMPORTS | {"PYTHONIOENCODING": "ascii"}
    asked = site.edgefed("query", *arguments, "--out", site.folder / "run", environment=environment)
    assert "?  2\n" in asked.stdout  # Bars survive a terminal that can't show them.
    result = json.loads((site.folder / "run/result.json").read_text())
    assert (result["counts"], result["other"], result["missing"], result["devices"]) == ([1, 2], 0, 0, 3)
    assert {"result.csv", "report.html"} < {path.name for path in (site.folder / "run").iterdir()}
    site.agent.wait_for("Contributed")
    for imports in (asked.stderr, *("".join(process.said) for process in (site.server, site.agent))):
        assert "edge_agent.core.queries" in imports
        assert " onnxruntime" not in imports


def test_json_is_all_that_is_printed_and_a_file_needs_no_header(site):
    arguments = ["count", "bare", "--header", "sex,age", "--where", "sex = f", "--epsilon", "inf"]
    assert site.json("query", *arguments)["count"] == 3


def test_a_query_without_a_result_exits_with_the_reason(site):
    asked = site.edgefed("query", "count", "log", "weight", "--unit", "row", check=False)
    assert (asked.returncode, asked.stdout) == (1, "")
    assert "3 sat out (missing_column)" in asked.stderr


def test_the_client_example(site, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("EDGEFED_HOME", str(site.home))
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(EXAMPLE))
    assert names["ages"]["counts"] == pytest.approx([300] * 3, abs=40)
    assert "mean age from 40 up: 60.0" in capsys.readouterr().out
    assert (tmp_path / "runs/mean-age/report.html").exists()


def test_what_an_application_records_can_be_queried(site):
    for home in site.homes:
        agent = Agent(home)
        agent.record("taps", button="ok", seconds=1.234)
        agent.record("taps", button="cancel, please")
    with Client(site.home) as client:
        window = {"time_column": "time", "last_days": 1, **EXACT}
        total = client.query("sum", "taps", "seconds", range=(0, 9), **window)
        strings = client.query("heavy_hitters", "taps", "button", **window)["strings"]
    assert (total["sum"], total["missing"]) == (pytest.approx(3.702), 3)
    assert sorted(strings) == ["cancel, please", "ok"]


def test_the_client_refuses_to_wait_for_what_cannot_end(site):
    with Client(site.home) as client, pytest.raises(EdgefedError, match="never ends"):
        client.query("count", "log", every=60, **EXACT)


def test_simulate_runs_a_series_without_waiting_for_it(site, tmp_path):
    task = write_query(tmp_path / "query.toml", **AGES, **EXACT, every=86_400, repeats=2)
    shown = site.edgefed("simulate", task, "--data", site.folder / "data", "--out", tmp_path, "--workers", 1)
    assert "Run 2" in shown.stdout
    assert "█  2\n" in shown.stdout
    series = json.loads((tmp_path / "result.json").read_text())["series"]
    assert [result["counts"] for result in series] == [[1, 2]] * 2
