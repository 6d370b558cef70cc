"""What the check scripts share: running programs, and installing edgefed as a user would."""

import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
PATIENCE_SECONDS = 900
"""Only a hang reaches it: these checks judge results, never speed."""


def expect(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {failure}")


@contextmanager
def check(title: str) -> Iterator[Path]:
    """Yields an empty folder outside the checkout."""
    print(f"== {title}", flush=True)
    began = time.monotonic()
    with TemporaryDirectory(prefix="edgefed-check-") as scratch:
        yield Path(scratch)
    print(f"== Passed in {time.monotonic() - began:.0f} s\n", flush=True)


def attempt(*command: str | Path, folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


def run(*command: str | Path, folder: Path | None = None) -> str:
    """Returns the output of a command that must succeed."""
    result = attempt(*command, folder=folder)
    expect(
        result.returncode == 0,
        f"`{shlex.join(map(str, command))}` gave status {result.returncode}:\n{result.stdout}{result.stderr}",
    )
    return result.stdout


def build_wheel(folder: Path) -> Path:
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    [wheel] = folder.glob("edgefed-*.whl")
    return wheel


def install(folder: Path, *requirements: str, python: str | Path = sys.executable) -> Path:
    """Makes a fresh venv, and returns its folder of programs."""
    run(python, "-m", "venv", folder / "venv")
    programs = folder / "venv" / "bin"
    run(programs / "python", "-m", "pip", "install", "--no-compile", *requirements)
    return programs


def expect_absent(python: Path, *modules: str) -> None:
    finder = "import importlib.util, sys; print(*filter(importlib.util.find_spec, sys.argv[1:]), end='')"
    found = run(python, "-P", "-c", finder, *modules)
    expect(not found, f"This install must do without {found}.")
