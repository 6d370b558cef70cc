"""Starts the two commands by forking a process that has done their imports, which take most of their time.

Each is still a process of its own, with its own session, environment, streams and exit status.
"""

import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

PRELOADED = (
    "alembic.command",
    "coordinator.cli",
    "coordinator.cli.watching",
    "coordinator.releases.publishing",
    "coordinator.results",
    "coordinator.serve",
    "coordinator.simulation.demo",
    "coordinator.compiler.pipeline",
    "edge_agent.agent",
    "edge_agent.cli",
    "edge_agent.reports.activity",
    "edge_agent.reports.checkup",
    "onnxruntime",
    "sqlalchemy.dialects.sqlite",
)
SETTINGS = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1", "PYTHONUNBUFFERED": "1"}
LONGEST_ORDER = 1 << 17


class Forked:
    """`python -m module arguments`, with as much of `subprocess.Popen` as the tests use."""

    def __init__(self, module, arguments, environment, streams):
        self.returncode = None
        self._report, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        order = json.dumps([module, arguments, environment, str(Path.cwd())]).encode()
        with theirs:
            socket.send_fds(_nursery(), [order], [theirs.fileno(), *(each.fileno() for each in streams)])
        self.pid = int(self._report.recv(32))

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._report], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            with self._report:
                self.returncode = int(self._report.recv(32))
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@cache
def _nursery():
    """It ends when its input closes, so it can't outlive the tests."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-m", __spec__.name],
            stdin=theirs,
            stdout=subprocess.PIPE,  # Python would go on taking it for a file that can seek.
            cwd=Path(__file__).parents[2],
            env=os.environ | SETTINGS,
        )
    atexit.register(process.communicate)
    atexit.register(ours.close)
    return ours


def _take_orders():
    """Returns only in a new process, with its order."""
    orders = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        order, descriptors, *_ = socket.recv_fds(orders, LONGEST_ORDER, 4)
        if not order:
            os._exit(0)
        if not os.fork():
            orders.close()
            _fork_and_report(*descriptors)
            return json.loads(order)
        for descriptor in descriptors:
            os.close(descriptor)


def _fork_and_report(report, *streams):
    """Only a parent can learn an exit status, so one stays behind for it."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if child := os.fork():
        for stream in streams:
            os.close(stream)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with suppress(OSError):
            os.write(report, b"%d" % status)
        os._exit(0)
    os.setsid()
    os.write(report, b"%d" % os.getpid())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for descriptor in (report, *streams):
        os.close(descriptor)


def _become(module, arguments, environment, folder):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:], sys.orig_argv[1:] = arguments, ["-m", module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    for name in PRELOADED:
        import_module(name)
    gc.freeze()
    _become(*_take_orders())
