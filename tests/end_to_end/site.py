"""A fleet that is set up and run with the two commands, as an operator would."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from tempfile import TemporaryFile

from coordinator.simulation.processes import FULL_PRIORITY, free_port
from edge_agent import enroll
from tests.end_to_end.nursery import SETTINGS, Forked

PATIENCE = 120


def _launch(arguments, environment, stdin, stdout, stderr):
    """Python's own variables act only as it starts, so a command that changes one gets a new interpreter."""
    as_usual = all(
        value == (os.environ | SETTINGS).get(name)
        for name, value in environment.items()
        if name.startswith("PYTHON")
    )
    match arguments:
        case [sys.executable, "-m", "coordinator" | "edge_agent" as module, *words] if as_usual:
            return Forked(module, words, environment, (stdin, stdout, stderr))
    return subprocess.Popen(
        arguments, env=environment, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
    )


def _kill_with_children(handle):
    if handle.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(handle.pid, signal.SIGKILL)
    handle.wait()


class Running:
    """A command in the background, whose output a test can wait for."""

    def __init__(self, arguments, environment, stack):
        reader, writer = os.pipe()
        with TemporaryFile() as nothing, os.fdopen(writer, "wb") as output:
            self.handle = _launch(arguments, environment, nothing, output, output)
        self._output = os.fdopen(reader)
        self.said, self._lines = [], queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()
        stack.callback(_kill_with_children, self.handle)

    def _read(self):
        with self._output as output:
            for line in output:
                self.said.append(line)
                self._lines.put(line)
        self._lines.put(None)

    def wait_for(self, text):
        while True:
            try:
                line = self._lines.get(timeout=PATIENCE)
            except queue.Empty:
                line = None
            assert line is not None, f"{text!r} never came in:\n{''.join(self.said)}"
            if text in line:
                return line

    def wait(self):
        return self.handle.wait(PATIENCE)

    def kill(self):
        self.handle.kill()
        self.handle.wait()


class Site:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.home = folder / "coordinator"
        self.environment = os.environ | {"EDGEFED_HOME": str(self.home), "PYTHONUNBUFFERED": "1"}

    def run(self, module, *arguments, check=True, environment=None, input=""):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        with ExitStack() as stack:
            stdin, *outputs = (stack.enter_context(TemporaryFile("w+")) for _ in range(3))
            stdin.write(input)
            stdin.seek(0)
            handle = _launch(command, self.environment | (environment or {}), stdin, *outputs)
            stack.callback(_kill_with_children, handle)
            status = handle.wait(PATIENCE)
            for output in outputs:
                output.seek(0)
            result = subprocess.CompletedProcess(command, status, *(output.read() for output in outputs))
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    def start(self, module, *arguments, environment=None):
        return Running(
            [sys.executable, "-m", module, *map(str, arguments)],
            self.environment | (environment or {}),
            self._stack,
        )

    def edgefed(self, *arguments, **options):
        return self.run("coordinator", *arguments, **options)

    def edge_agent(self, home, *arguments, environment=None, **options):
        return self.run(
            "edge_agent",
            *arguments,
            environment=(environment or {}) | {"EDGE_AGENT_HOME": str(home)},
            **options,
        )

    def json(self, *arguments):
        return json.loads(self.edgefed(*arguments, "--json").stdout)

    def init(self, broker=None):
        self.broker = broker or f"127.0.0.1:{free_port()}"
        self.edgefed("init", "--broker" if broker else "--listen", self.broker)

    def serve(self):
        self.server = self.start("coordinator", "serve")
        self.server.wait_for("Connected to the broker")

    def invite(self, *flags):
        return self.edgefed("invite", *flags).stdout

    def enrol(self, data_folders, *flags):
        token = self.invite("--uses", len(data_folders), *flags)
        homes = [self.folder / "homes" / folder.name for folder in data_folders]
        for home, folder in zip(homes, data_folders, strict=True):
            home.mkdir(parents=True)
            (home / "data").symlink_to(folder)
            (home / "settings.toml").write_text(FULL_PRIORITY)
        with ThreadPoolExecutor(len(homes)) as pool:
            list(pool.map(lambda home: enroll(token, home=home, timeout=PATIENCE), homes))
        return homes

    def start_agents(self, homes, *, always=True, environment=None):
        flags = ["--always"] if always else []
        agents = [
            self.start(
                "edge_agent", "run", *flags, environment=(environment or {}) | {"EDGE_AGENT_HOME": str(home)}
            )
            for home in homes
        ]
        for agent in agents:
            agent.wait_for("In touch with the coordinator")
        return agents

    def results(self, name):
        out = self.folder / "run"
        self.edgefed("results", name, "--out", out)
        return out


def rounds_in(run):
    return [json.loads(line) for line in (run / "rounds.jsonl").read_text().splitlines()]
