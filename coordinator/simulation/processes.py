"""A coordinator and agents as real processes on this machine, each started as an operator would start it."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

from coordinator.home import Home
from coordinator.home.addresses import SYSTEM, choose_broker
from coordinator.store.store import Store
from edge_agent.core.errors import EdgefedError
from edge_agent.core.protocol.token import Token
from edge_agent.enrol import enroll
from edge_agent.state.home import AgentHome

SERVING = "Serving fleet"
FULL_PRIORITY = "[training]\nlow_priority = false\n"
"""Someone is waiting for these agents, and a busy machine would starve them."""


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port: int = listener.getsockname()[1]
    return port


class Process:
    def __init__(self, name: str, log: Path, group: int, *arguments: str, **environment: str) -> None:
        self.name, self.log = name, log
        with log.open("ab") as output:
            self.handle = subprocess.Popen(
                [sys.executable, "-P", "-m", *arguments],
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=group,
            )

    @property
    def alive(self) -> bool:
        return self.handle.poll() is None

    def lines(self) -> list[str]:
        return self.log.read_text(errors="replace").splitlines()


class ProcessFleet:
    """Leaving the `with` block ends every process, and so does the death of this one."""

    def __init__(self, folder: Path, *, broker: str | None) -> None:
        self._folder = folder
        self.home = Home(folder / "coordinator")
        own = None if broker else f"127.0.0.1:{free_port()}"
        self.home.create(choose_broker(listen=own, broker=broker, ca=broker and SYSTEM), os.urandom)
        Store(self.home.path).close()
        self.server: Process | None = None
        self.agents: list[Process] = []

    def __enter__(self) -> Self:
        # It leads the processes' group, and kills the group once its input closes, as even SIGKILL does.
        self._warden = subprocess.Popen(
            ["sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0
        )
        return self

    def __exit__(self, *_: object) -> None:
        for group in (self.agents, [self.server] if self.server else []):
            for process in group:
                process.handle.terminate()
            for process in group:
                with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                    process.handle.wait(5)
                process.handle.kill()
                process.handle.wait()
        self._warden.communicate()

    def serve(self) -> None:
        self.server = Process(
            "coordinator",
            self._folder / "serve.log",
            self._warden.pid,
            "coordinator",
            "serve",
            EDGEFED_HOME=str(self.home.path),
        )

    def require_serving(self) -> None:
        if self.server and not self.server.alive:
            raise EdgefedError(f"The coordinator stopped: {' '.join(self.server.lines()[-1:])}")

    def enrol(self, token: Token, data_folders: list[Path]) -> list[AgentHome]:
        homes = [AgentHome(self._folder / "devices" / folder.name) for folder in data_folders]
        for home, folder in zip(homes, data_folders, strict=True):
            home.path.mkdir(parents=True)
            home.data.symlink_to(folder, target_is_directory=True)
            home.settings_file.write_text(FULL_PRIORITY)
        # The line after that one says whether the broker was reached.
        while self.server and not any(SERVING in line for line in self.server.lines()[:-1]):
            self.require_serving()
            time.sleep(0.02)
        try:  # One goes alone, so that a broker that isn't there is waited for once.
            enroll(str(token), home=homes[0].path)
        finally:
            self.require_serving()
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda home: enroll(str(token), home=home.path), homes[1:]))
        return homes

    def wait_for_agents(self, store: Store) -> None:
        """Until each has checked in, or stopped."""
        while len(store.devices.blockers_of_online()) < sum(agent.alive for agent in self.agents):
            self.require_serving()
            time.sleep(0.05)

    def run_agent(self, home: AgentHome, *flags: str, **environment: str) -> Process:
        agent = Process(
            home.path.name,
            home.path / "agent.log",
            self._warden.pid,
            "edge_agent",
            "run",
            *flags,
            EDGE_AGENT_HOME=str(home.path),
            **environment,
        )
        self.agents.append(agent)
        return agent
