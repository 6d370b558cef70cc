"""The size of a Python environment."""

import re
import sys
from collections import Counter
from pathlib import Path

from benchmarking.examples import ROOT, run

_COMES_WITH_VENV = re.compile(
    r"(pip|setuptools)(-.*)?|pkg_resources|_distutils_hack|distutils-precedence.pth"
)


def install_device(folder: Path) -> Path:
    """Returns the Python of a new environment, with what a device that trains installs."""
    python = folder / "bin" / "python"
    run(sys.executable, "-m", "venv", folder)
    run(python, "-m", "pip", "install", f"{ROOT}[train]")
    return python


def disk_use(python: Path) -> Counter[str]:
    """Bytes of disk blocks, as `du` counts them, for each entry of site-packages but pip and setuptools."""
    packages = Path(run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    return Counter(
        {
            entry.name: sum(512 * path.lstat().st_blocks for path in (entry, *entry.rglob("*")))
            for entry in packages.iterdir()
            if not _COMES_WITH_VENV.fullmatch(entry.name)
        }
    )
