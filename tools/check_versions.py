"""The device's tests pass, and its agent trains, on Termux's versions and on the lowest ones allowed."""

import re
import shutil
import tomllib
from pathlib import Path

import click
from check_common import ROOT, build_wheel, check, expect, expect_absent, install, run
from check_mixed_fleet import check_mixed_fleet
from packaging.requirements import Requirement

DEVICE_TESTS = [
    "tests/core",
    "tests/data",
    "tests/device",
    "tests/eligibility",
    "tests/test_runtime_probe.py",
    "tests/test_service.py",
]

# What Termux packaged in August 2026. pip refuses these if a floor rises above one of them.
TERMUX_PYTHON = "3.14"
TERMUX_PINS = [
    "cryptography==50.0.0",
    "msgpack==1.2.1",
    "numpy==2.4.4",
    "onnxruntime==1.29.0",
    "psutil==7.2.2",
]


def device_tests() -> list[str | Path]:
    """Some of the trainer's tests build their models with what only the coordinator has."""
    foreign = re.compile(r"^(import|from) (onnx|torch|coordinator|tests\.compiler)\b", re.MULTILINE)
    training = sorted(ROOT.glob("tests/training/test_*.py"))
    return [*DEVICE_TESTS, *(path for path in training if not foreign.search(path.read_text()))]


def lowest_versions() -> tuple[str, list[str]]:
    """The oldest Python that pyproject.toml allows, and each of a device's requirements at its floor."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = map(Requirement, project["dependencies"] + project["optional-dependencies"]["train"])
    python = floor(Requirement(f"python{project['requires-python']}"))
    return python, [f"{requirement.name}=={floor(requirement)}" for requirement in requirements]


def floor(requirement: Requirement) -> str:
    floors = [clause.version for clause in requirement.specifier if clause.operator == ">="]
    expect(len(floors) == 1, f"In pyproject.toml, `{requirement}` needs a floor, written with >=.")
    return floors[0]


def fetch_python(version: str, folder: Path) -> Path:
    expect(
        shutil.which("micromamba"),
        f"This check takes Python {version} from conda-forge. Install micromamba, and put it on PATH.",
    )
    channel = ("--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", "--yes", "--prefix", folder, *channel, f"python={version}")
    return folder / "bin" / f"python{version}"


def check_environment(version: str, pins: list[str], *absent: str) -> None:
    with check(f"Python {version} with {', '.join(pins)}") as scratch:
        interpreter = fetch_python(version, scratch / "python")
        python = install(scratch, f"{build_wheel(scratch)}[train,test]", *pins, python=interpreter) / "python"
        expect_absent(python, "onnx", "torch", *absent)
        report = run(python, "-m", "pytest", "--quiet", "--numprocesses=auto", *device_tests(), folder=ROOT)
        print(report.splitlines()[-1])
        check_mixed_fleet([python], scratch / "fleet")


@click.command(help=__doc__)
@click.argument("only", type=click.Choice(["termux", "lowest"]), required=False)
def main(only: str | None) -> None:
    if only != "lowest":
        check_environment(TERMUX_PYTHON, TERMUX_PINS, "zstandard")
    if only != "termux":
        check_environment(*lowest_versions())


if __name__ == "__main__":
    main()
