"""A private Mosquitto on loopback."""

import os
import shutil
import subprocess
import threading
from contextlib import contextmanager

from coordinator.simulation.processes import free_port

PROGRAM = shutil.which("mosquitto", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))


@contextmanager
def mosquitto(folder):
    """Yields the URL of an open broker."""
    port, config = free_port(), folder / "mosquitto.conf"
    config.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n")
    with running_mosquitto(config):
        yield f"mqtt://127.0.0.1:{port}"


@contextmanager
def running_mosquitto(config):
    with subprocess.Popen([PROGRAM, "-c", str(config)], stderr=subprocess.PIPE, text=True) as broker:
        try:
            said = []
            for line in broker.stderr:
                said.append(line)
                if line.rstrip().endswith(" running"):
                    break
            else:
                raise RuntimeError(f"Mosquitto didn't start: {''.join(said)}")
            threading.Thread(target=broker.stderr.read, daemon=True).start()  # A full pipe would stall it.
            yield broker
        finally:
            broker.kill()
