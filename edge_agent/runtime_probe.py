"""Whether ONNX Runtime works here. A child imports it, so a crash spares the agent, which stays small."""

import os
import signal
import struct
import sys
from importlib.util import find_spec

from edge_agent.eligibility.commands import CommandFailed, CommandHung, last_words, run_command
from edge_agent.eligibility.report import Verdict
from edge_agent.eligibility.termux import is_termux

TIMEOUT_SECONDS = 60.0

# A 32-bit Raspberry Pi OS boots a 64-bit kernel, so the machine's name would mislead.
POINTER_BITS = 8 * struct.calcsize("P")

_IMPORT = "import onnxruntime; print(onnxruntime.__version__)"


def probe_runtime() -> Verdict:
    """`ok` is None if the probe itself couldn't run, which says nothing against the runtime."""
    if loaded := sys.modules.get("onnxruntime"):
        return Verdict(True, f"onnxruntime {loaded.__version__}")
    if find_spec("onnxruntime") is None:
        return _unusable("onnxruntime is not installed")
    environment = {"ORT_DISABLE_TELEMETRY": "1", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    try:
        child = run_command(
            [sys.executable, "-P", "-c", _IMPORT], timeout=TIMEOUT_SECONDS, environment=environment
        )
    except CommandHung:
        return _unusable(f"importing onnxruntime didn't finish in {TIMEOUT_SECONDS:g} s")
    except CommandFailed as error:
        return Verdict(None, f"onnxruntime is installed but untested, because {error}")
    if child.returncode < 0:
        return _unusable(f"onnxruntime crashes on import ({signal.strsignal(-child.returncode)})")
    if child.returncode or not child.stdout.strip():
        return _unusable(f"onnxruntime fails on import ({last_words(child)})")
    return Verdict(True, f"onnxruntime {child.stdout.split()[-1]}")


def _unusable(problem: str) -> Verdict:
    system = "this is a 32-bit system, and " if POINTER_BITS == 32 else ""
    return Verdict(False, f"{system}{problem}; the device can't train, but can still answer queries", _cure())


def _cure() -> str:
    if is_termux():
        return (
            "Run `pkg install python-onnxruntime`. A venv sees it only if made with `--system-site-packages`."
        )
    if POINTER_BITS == 32:
        return "Install a 64-bit system, such as 64-bit Raspberry Pi OS: PyPI has no 32-bit onnxruntime."
    return "Run `pip install --upgrade 'onnxruntime>=1.21.1'` in the agent's environment."
