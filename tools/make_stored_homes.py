"""Runs a small fleet, and keeps its homes as this version's archive in tests/store/homes.

Run it whenever a stored format changes. Those of released versions stay, so raise the version first.
"""

import json
import math
import shutil
import tarfile
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from coordinator import Client
from tests.end_to_end.site import Site
from tests.store.stored_homes import CURRENT, current_formats
from tests.tasks import Regression

KEPT = ("coordinator", "homes", "backup", "run", "notes.json")


def work(site: Site) -> dict[str, object]:
    """Returns what the homes must be found to hold."""
    problem = Regression(site.folder, [20] * 4)
    site.init()
    site.serve()
    *homes, revoked = site.enrol(problem.devices, "--label", "kitchen", "--allow-exact")
    for home, folder in zip([*homes, revoked], problem.devices, strict=True):
        (home / "data").unlink()
        shutil.copytree(folder, home / "data")
        (home / "data/people.csv").write_text("age\n30\n50\n")
    agents = site.start_agents(homes)
    revoked_id = json.loads(site.edge_agent(revoked, "status", "--json").stdout)["device"]
    site.edgefed("revoke", revoked_id)
    shutil.rmtree(revoked)
    tables = {"strategy": {"name": "fedadam"}, "data": {"holdout": 0.25}}
    site.edgefed("submit", problem.task(devices_per_round=3, tables=tables), "--wait")
    site.edgefed("release", site.results("line"), "--name", "line", "--stages", 100, "--soak", 0, "--wait")
    with Client(site.home) as client:
        figures = client.query("count", "people", name="people", epsilon=math.inf)["figures"]
    site.edgefed("retention", "3650d")
    for running in (*agents, site.server):
        running.handle.terminate()
        running.wait()
    site.edgefed("backup", site.folder / "backup")
    return {"formats": current_formats(), "revoked": revoked_id, "figures": figures}


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main() -> None:
    with TemporaryDirectory(prefix="edgefed-") as scratch, ExitStack() as stack:
        folder = Path(scratch)
        (folder / "notes.json").write_text(json.dumps(work(Site(folder, stack)), indent=2))
        (folder / "run/report.html").unlink()
        with tarfile.open(CURRENT, "w:xz") as archive:
            for name in KEPT:
                archive.add(folder / name, name, filter=without_owner)
    print(f"Wrote {CURRENT}: {CURRENT.stat().st_size / 1000:.0f} kB.")


if __name__ == "__main__":
    main()
