import sys
from types import SimpleNamespace

import pytest

from edge_agent import runtime_probe
from edge_agent.runtime_probe import probe_runtime
from tests.eligibility.phone import Phone


@pytest.fixture
def runtime(tmp_path, monkeypatch):
    """Puts a module with this source in the place of onnxruntime."""
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    monkeypatch.delenv("PREFIX", raising=False)

    def install(source):
        (tmp_path / "onnxruntime.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    return install


@pytest.fixture
def no_runtime(runtime, monkeypatch):
    monkeypatch.setattr(runtime_probe, "find_spec", lambda _: None)


def test_a_runtime_that_is_already_loaded_needs_no_child(runtime, monkeypatch):
    runtime("raise SystemExit")
    monkeypatch.setitem(sys.modules, "onnxruntime", SimpleNamespace(__version__="8"))
    assert probe_runtime().detail == "onnxruntime 8"


def test_a_child_imports_the_runtime_with_telemetry_off(runtime, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    runtime("import os\nprint('a warning')\n__version__ = '9.' + os.environ['ORT_DISABLE_TELEMETRY']")
    verdict = probe_runtime()
    assert (verdict.ok, verdict.detail) == (True, "onnxruntime 9.1")
    assert "onnxruntime" not in sys.modules


@pytest.mark.parametrize(
    ("source", "named"),
    [
        (
            "import resource, signal\n"
            "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
            "signal.raise_signal(signal.SIGILL)",
            "crashes on import (Illegal instruction",
        ),
        ("raise ImportError('GLIBC_2.28 not found')", "GLIBC_2.28 not found"),
        ("raise SystemExit", "fails on import"),
    ],
)
def test_a_broken_runtime_is_named_and_queries_still_work(runtime, source, named):
    runtime(source)
    verdict = probe_runtime()
    assert verdict.ok is False
    assert named in verdict.detail
    assert "still answer queries" in verdict.detail
    assert "pip install" in verdict.cure


def test_an_import_that_hangs_is_given_up(runtime, monkeypatch):
    monkeypatch.setattr(runtime_probe, "TIMEOUT_SECONDS", 0.2)
    runtime("import signal\nsignal.pause()")
    assert "didn't finish" in probe_runtime().detail


def test_a_python_that_cannot_start_children_leaves_the_answer_open(runtime, monkeypatch, tmp_path):
    runtime("__version__ = '9'")
    monkeypatch.setattr(sys, "executable", str(tmp_path))
    assert probe_runtime().ok is None


def test_a_32_bit_system_is_named(no_runtime, monkeypatch):
    monkeypatch.setattr(runtime_probe, "POINTER_BITS", 32)
    verdict = probe_runtime()
    assert "32-bit" in verdict.detail
    assert "64-bit Raspberry Pi OS" in verdict.cure


def test_termux_is_sent_to_its_own_package(no_runtime, monkeypatch, tmp_path):
    Phone(tmp_path).adopt(monkeypatch)
    verdict = probe_runtime()
    assert "not installed" in verdict.detail
    assert "pkg install python-onnxruntime" in verdict.cure
