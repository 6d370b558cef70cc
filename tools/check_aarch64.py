"""An aarch64 agent, under qemu as a Raspberry Pi 4's Cortex-A72, trains beside this machine's agents.

It needs Debian, for its packages, and installs nothing system-wide. Emulation says nothing about speed.
"""

import os
import platform
import shutil
import sys
from pathlib import Path

from check_common import ROOT, build_wheel, check, expect, run
from check_mixed_fleet import check_mixed_fleet

CACHE = ROOT / ".aarch64_cache"
QEMU, SYSTEM = CACHE / "qemu", CACHE / "system"

CORTEX_A72 = """processor\t: {core}
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""


def download_packages(architecture: str, folder: Path, *request: str) -> list[Path]:
    """With an apt state of its own, in which nothing is installed yet."""
    for name in ("lists", "archives"):
        (folder / name / "partial").mkdir(parents=True)
    (folder / "status").touch()
    # The machine's own hooks would act on the machine's own cache.
    (folder / "apt.conf").write_text(
        "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
    )
    options = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "Acquire::Retries": 3,
        "Dir::State": folder,
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder,
        "Dir::Log": folder,
    }
    apt = [
        "apt-get",
        "-qq",
        "-c",
        folder / "apt.conf",
        *(f"-o{key}={value}" for key, value in options.items()),
    ]
    run(*apt, "update")
    run(*apt, *request, folder=folder / "archives")
    return sorted((folder / "archives").glob("*.deb"))


def unpack(packages: list[Path], folder: Path) -> None:
    for package in packages:
        run("dpkg-deb", "--extract", package, folder)


def prepare_emulator(scratch: Path) -> None:
    if (CACHE / "complete").exists():
        return
    expect(shutil.which("apt-get"), "This check takes qemu and Python from Debian. Run it on Debian 12.")
    shutil.rmtree(CACHE, ignore_errors=True)
    CACHE.mkdir()
    native = run("dpkg", "--print-architecture").strip()
    unpack(download_packages(native, scratch / "native", "download", "qemu-user-static"), QEMU)
    request = ("install", "--download-only", "--no-install-recommends", "python3", "libstdc++6")
    unpack(download_packages("arm64", scratch / "arm64", *request), SYSTEM)
    # onnxruntime crashes on import if it reads an x86 machine's cpuinfo.
    (SYSTEM / "proc").mkdir(exist_ok=True)
    cores = range(os.sysconf("SC_NPROCESSORS_CONF"))
    (SYSTEM / "proc" / "cpuinfo").write_text("".join(CORTEX_A72.format(core=core) for core in cores))
    (CACHE / "complete").touch()


def install_agent(scratch: Path) -> list[str | Path]:
    """Returns the command that starts an aarch64 Python with `edgefed[train]`."""
    interpreter, packages = (SYSTEM / "usr/bin/python3").resolve(), scratch / "packages"
    options = [
        f"--target={packages}",
        f"--python-version={interpreter.name.removeprefix('python')}",
        "--platform=manylinux_2_28_aarch64",
        "--platform=manylinux2014_aarch64",
        "--only-binary=:all:",
    ]
    run(sys.executable, "-m", "pip", "install", *options, f"{build_wheel(scratch)}[train]")
    emulator = [QEMU / "usr/bin/qemu-aarch64-static", "-cpu", "cortex-a72", "-L", SYSTEM]
    return ["env", f"PYTHONPATH={packages}", *emulator, interpreter]


def main() -> None:
    with check(f"An aarch64 agent beside {platform.machine()} agents") as scratch:
        prepare_emulator(scratch)
        python = install_agent(scratch)
        machine = run(*python, "-c", "import platform; print(platform.machine())").strip()
        expect(machine == "aarch64", f"The guest's Python runs on {machine}.")
        check_mixed_fleet(python, scratch / "fleet")


if __name__ == "__main__":
    main()
