"""Keeps the agent running across crashes and reboots: under systemd, or under runit on Termux."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require
from edge_agent.eligibility.commands import CommandFailed, last_words, run_command
from edge_agent.eligibility.termux import is_termux

NAME = "edge-agent"
RESTART_SECONDS = 30

_COMMAND_TIMEOUT_SECONDS = 120
_TERMUX_PREFIX = "/data/data/com.termux/files/usr"

_UNIT = """\
[Unit]
Description=edgefed device agent
After=network.target
StartLimitIntervalSec=0

[Service]
ExecStart={python} -m edge_agent run
Environment={home}
Environment=ORT_DISABLE_TELEMETRY=1
WorkingDirectory=/
SyslogIdentifier={name}
Restart=always
RestartSec={restart_seconds}
# If memory runs out, the kernel should take the agent before the owner's programs.
OOMScoreAdjust=500
NoNewPrivileges=yes
{account}
[Install]
WantedBy={target}
"""

# Android suspends the processor and Wi-Fi soon after the screen goes off, unless Termux holds this.
_WAKE_LOCK = "timeout 10 termux-wake-lock </dev/null"

_RUN = """\
exec 2>&1
{wake_lock}
export EDGE_AGENT_HOME={home} ORT_DISABLE_TELEMETRY=1
exec {python} -m edge_agent run"""

_FINISH = f"""\
# runit would restart a failing agent every second. After a signal, $1 is -1.
[ "$1" -le 0 ] || exec sleep {RESTART_SECONDS}"""

# svlogd keeps the current file and three older ones, of 256 KiB each.
_LOG_LIMITS = "s262144\nn3\n"

Command = Sequence[str]


def install_service(home: Path, *, start: bool = True, root: Path = Path("/")) -> str:
    """Returns what was done and what comes next. A system unit is written below `root`."""
    home = home.absolute()
    require(
        home.is_dir(), f"{home} doesn't exist. Run `edge-agent enroll TOKEN` first, or set EDGE_AGENT_HOME."
    )
    for path in (str(home), sys.executable):
        require(
            path.isprintable(), f"A service can't use {path!r}, which has a control character. Rename it."
        )
    manager = _manager(root)
    try:
        written = manager.write(home)
    except OSError as error:
        raise EdgefedError(f"Can't write {error.filename}: {error.strerror}.") from error
    lines = [f"Wrote {path}" for path in written]
    commands = manager.start_commands()
    lines += _run_in_order(commands) if start else _left_to_run("To start it, run:", commands)
    return "\n".join([*lines, manager.next_step])


def uninstall_service(*, root: Path = Path("/")) -> str:
    """Stops the agent and removes the service. The agent's home stays."""
    manager = _manager(root)
    present = [path for path in manager.paths if path.exists()]
    if not present:
        return f"No service is installed at {manager.paths[0]}."
    lines = _run_in_order(manager.stop_commands())
    for path in present:
        try:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        except OSError as error:
            raise EdgefedError(f"Can't remove {path}: {error.strerror}.") from error
    return "\n".join([*lines, *(f"Removed {path}" for path in present), manager.left_behind])


class _Systemd:
    def __init__(self, root: Path) -> None:
        self._is_system = os.geteuid() == 0
        self._scope = [] if self._is_system else ["--user"]
        configuration = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        folder = root / "etc/systemd/system" if self._is_system else configuration / "systemd/user"
        self.paths = [folder / f"{NAME}.service"]
        self.next_step = f"See how it is doing with `{shlex.join(self._systemctl('status', NAME))}`."
        self.left_behind = "The agent's keys and data are kept."

    def write(self, home: Path) -> list[Path]:
        unit = _UNIT.format(
            name=NAME,
            python=_systemd_program(sys.executable),
            home=_systemd_word(f"EDGE_AGENT_HOME={home}"),
            restart_seconds=RESTART_SECONDS,
            account=_systemd_account(home) if self._is_system else "",
            target="multi-user.target" if self._is_system else "default.target",
        )
        return [_write(self.paths[0], unit, 0o644)]

    def start_commands(self) -> list[Command]:
        # Without lingering, a user's services start at login and end at logout.
        linger = [] if self._is_system else [["loginctl", "enable-linger"]]
        return [self._systemctl("enable", NAME), self._systemctl("restart", NAME), *linger]

    def stop_commands(self) -> list[Command]:
        return [self._systemctl("disable", "--now", NAME)]

    def _systemctl(self, *arguments: str) -> Command:
        return ["systemctl", *self._scope, *arguments]


class _Runit:
    def __init__(self) -> None:
        self._prefix = Path(os.environ.get("PREFIX") or _TERMUX_PREFIX)
        self._service = self._prefix / "var/service" / NAME
        self._logs = self._prefix / "var/log/sv" / NAME
        self._boot = Path.home() / ".termux/boot" / NAME
        self.paths = [self._service, self._boot]
        self.next_step = (
            "Restart Termux if termux-services is new, and open the Termux:Boot app once.\n"
            f"See how it is doing with `sv status {NAME}`. It logs to {self._logs / 'current'}"
        )
        self.left_behind = (
            "The agent's keys, data and logs are kept. `termux-wake-unlock` frees the wake lock."
        )

    def write(self, home: Path) -> list[Path]:
        require(bool(shutil.which("sv")), "runit is not installed. Run `pkg install termux-services` first.")
        starter = shlex.quote(str(self._prefix / "etc/profile.d/start-services.sh"))
        run = _RUN.format(
            wake_lock=_WAKE_LOCK, home=shlex.quote(str(home)), python=shlex.quote(sys.executable)
        )
        # runit adopts the folder as soon as it sees it, and looks for log/ only then: so that goes first.
        return [
            _write(self._logs / "config", _LOG_LIMITS, 0o600),
            self._script(self._service / "log/run", f"exec svlogd -tt {shlex.quote(str(self._logs))}"),
            self._script(self._service / "finish", _FINISH),
            self._script(self._service / "run", run),
            self._script(self._boot, f"{_WAKE_LOCK}\n. {starter}"),
        ]

    def start_commands(self) -> list[Command]:
        # runit starts a new service by itself within five seconds, and `sv` fails until then.
        return self._once_supervised(["term"], ["up"])

    def stop_commands(self) -> list[Command]:
        # This waits, even for `finish`, since runit writes in the folder until the service is down.
        return self._once_supervised(["-w", str(RESTART_SECONDS + 5), "force-stop"])

    def _once_supervised(self, *actions: Command) -> list[Command]:
        supervised = (self._service / "supervise").exists()
        return [["sv", *action, str(self._service)] for action in actions if supervised]

    def _script(self, path: Path, body: str) -> Path:
        return _write(path, f"#!{self._prefix}/bin/sh\n{body}\n", 0o700)


def _manager(root: Path) -> _Systemd | _Runit:
    if is_termux():
        return _Runit()
    require(
        bool(shutil.which("systemctl")),
        "This system has neither systemd nor Termux. Have its own service manager run `edge-agent run`.",
    )
    return _Systemd(root)


def _systemd_word(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _systemd_program(path: str) -> str:
    """systemd refuses or mangles these characters in a program's name, but not in an argument."""
    if set(path).isdisjoint("\"'\\$*?["):
        return _systemd_word(path)
    words = ('exec "$0" "$@"', path)
    return " ".join(["/bin/sh -c", *(_systemd_word(word.replace("$", "$$")) for word in words)])


def _systemd_account(home: Path) -> str:
    import grp  # Windows has no such module.

    # vcgencmd needs the video group, and systemd refuses to start with a group that doesn't exist.
    has_video = any(group.gr_name == "video" for group in grp.getgrall())
    return f"User={home.stat().st_uid}\n" + ("SupplementaryGroups=video\n" if has_video else "")


def _write(path: Path, text: str, mode: int) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    path.chmod(mode)
    return path


def _run_in_order(commands: Sequence[Command]) -> list[str]:
    """The files are in place by now, so a failure leaves the owner the remaining commands."""
    lines: list[str] = []
    for done, command in enumerate(commands):
        try:
            finished = run_command(command, timeout=_COMMAND_TIMEOUT_SECONDS)
            problem = last_words(finished) if finished.returncode else None
        except CommandFailed as error:
            problem = str(error)
        if problem:
            return lines + _left_to_run(f"{command[0]} failed ({problem}). To finish, run:", commands[done:])
        lines.append(f"Ran {shlex.join(command)}")
    return lines


def _left_to_run(heading: str, commands: Sequence[Command]) -> list[str]:
    return [heading, *(f"  {shlex.join(command)}" for command in commands)] if commands else []
