"""A private PostgreSQL on loopback."""

import glob
import os
import shutil
import subprocess
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from coordinator.simulation.processes import free_port

_PATH = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ.get("PATH", "")])  # noqa: PTH207
INITDB = shutil.which("initdb", path=_PATH)
_USER = "postgres" if os.name == "posix" and os.getuid() == 0 else None  # It refuses to run as root.


class Postgres:
    def __init__(self, folder):
        self._folder, self._port, self._numbers = folder, free_port(), count()
        self._run(
            "initdb", "--no-sync", "--auth=trust", "--username=edgefed", "--encoding=UTF8", "--no-locale"
        )

    def new_database(self):
        """Returns its URL."""
        name = f"fleet{next(self._numbers)}"
        self._run("createdb", "--host=127.0.0.1", "--username=edgefed", name)
        return f"postgresql://edgefed:secret@127.0.0.1:{self._port}/{name}"

    def start(self):
        options = "-c listen_addresses=127.0.0.1 -c unix_socket_directories="
        self._run("pg_ctl", "start", "--log", self._folder / "log", "--options", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate", check=False)

    def _run(self, program, *arguments, check=True):
        subprocess.run(
            [Path(INITDB).resolve().with_name(program), *arguments],
            env={"PGDATA": str(self._folder), "PGPORT": str(self._port)},
            user=_USER,
            cwd=self._folder,
            stdout=subprocess.DEVNULL,
            check=check,
        )


@contextmanager
def running_postgres():
    with TemporaryDirectory(prefix="edgefed-postgres-") as folder:
        if _USER:
            shutil.chown(folder, _USER)
        server = Postgres(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.crash()
