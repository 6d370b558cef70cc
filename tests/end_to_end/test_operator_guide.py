"""Runs the commands and files of docs/operating.md as they stand there."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from coordinator.simulation.processes import free_port
from edge_agent import Agent
from tests.end_to_end.site import PATIENCE, Running, rounds_in
from tests.manual import ROOT, labelled_blocks

BLOCKS = labelled_blocks("operating.md")
PROGRAMS = {"edgefed": "-m coordinator", "edge-agent": "-m edge_agent", "python": ""}
READY = {
    "edgefed serve": "Connected to the broker",
    "edge-agent run --always": "In touch with the coordinator",
}
"""The commands that go on running, and what each says once the reader can go on."""


class Terminal:
    def __init__(self, folder, environment, stack):
        self.folder, self._stack = folder, stack
        self._environment = environment | {"PYTHONPATH": str(ROOT)}
        self.said, self.running = {}, None
        folder.mkdir()

    def enter(self, line):
        program, _, rest = line.partition(" ")
        command = f"{shlex.quote(sys.executable)} {PROGRAMS[program]} {rest}" if program in PROGRAMS else line
        shell = ["sh", "-c", f"cd {shlex.quote(str(self.folder))} && exec {command}"]
        if line in READY:
            self.running = Running(shell, self._environment, self._stack)
            self.running.wait_for(READY[line])
            return
        result = subprocess.run(
            shell, env=self._environment, capture_output=True, text=True, timeout=PATIENCE
        )
        assert result.returncode == 0, f"{line}\n{result.stdout}{result.stderr}"
        self.said[line] = result.stdout


def on_loopback(line, port):
    """`init` would choose TLS by itself for the page's addresses. On loopback it must be asked."""
    line = line.replace("0.0.0.0:8883", f"mqtts://127.0.0.1:{port}")
    line = line.replace("fleet.example.org:8883", f"127.0.0.1:{port}")
    addresses = re.findall(r"--(?:listen|address|broker|dashboard)[ =](\S+)", line)
    assert all(address.endswith(f"127.0.0.1:{port}") for address in addresses), line
    return line


@pytest.mark.filterwarnings("ignore:Exporting a model while", "ignore::FutureWarning")
def test_the_guides_own_model_learns_from_a_sensor_log(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {block.partition("\n")[0].removeprefix("# "): block for _, block in BLOCKS}
    exec(files["export.py"], {})
    Path("rooms.toml").write_text(files["rooms.toml"])
    readings = np.random.default_rng(0).normal((21, 40, 600), (1, 5, 200), (300, 3))
    rows = (f"{a:.1f},{b:.0f},{co2:.0f},{'yes' if co2 > 600 else 'no'}\n" for a, b, co2 in readings)
    Path("sensors.csv").write_text("Temperature,Humidity,CO2,Occupied\n" + "".join(rows))
    site.edgefed("partition", "sensors.csv", "--devices", 3, "--out", "data")
    site.edgefed("simulate", "rooms.toml", "--data", "data", "--out", "run", "--workers", 1)
    assert rounds_in(tmp_path / "run")[-1]["loss"] < 0.2


def test_the_guide_leads_from_an_empty_server_to_a_released_model(site, tmp_path, stack):
    port, homes = free_port(), [tmp_path / f"home-{number}" for number in range(3)]
    server = Terminal(tmp_path / "server", site.environment, stack)
    devices = [
        Terminal(tmp_path / f"device-{number}", site.environment | {"EDGE_AGENT_HOME": str(home)}, stack)
        for number, home in enumerate(homes)
    ]

    def on_server(lines):
        for line in lines:
            server.enter(on_loopback(line, port))
            if line.startswith("edgefed extend"):
                server.running.wait_for("round 10 of 10")

    def on_device(device, lines):
        for carried in ("token.txt", f"{device.folder.name}/digits.npz"):
            shutil.copy(server.folder / carried, device.folder)
        for line in lines:
            device.enter(line)

    for language, block in BLOCKS:
        heading, *lines = block.splitlines()
        if language != "sh":
            (server.folder / heading.removeprefix("# ")).write_text(block)
        elif heading == "# On the server":
            on_server(lines)
        else:
            assert heading == "# On each device"
            with ThreadPoolExecutor() as pool:
                list(pool.map(on_device, devices, [lines] * len(devices)))

    assert site.json("status")["broker"].startswith("mqtts://")
    assert "the coordinator answers" in devices[0].said["edge-agent check"]
    assert [row["devices"] for row in rounds_in(server.folder / "run")] == [3] * 5
    assert json.loads((server.folder / "run/result.json").read_text())["evaluation"]["accuracy"] > 0.85
    first, second = site.json("releases")
    assert (first["state"], first["gate"]) == ("finished", None)
    assert (second["state"], second["installed"], second["gate"]["devices"]) == ("finished", 3, 3)
    assert second["gate"]["candidate_loss"] < second["gate"]["current_loss"]
    for home in homes:
        assert (home / "models/digits.onnx").exists()
        with np.load(home / "data/digits.npz") as digits:
            assert np.mean(Agent(home).predict("digits", digits["x"]).argmax(axis=1) == digits["y"]) > 0.9
