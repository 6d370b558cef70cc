"""How both command lines start, stop and fail."""

import atexit
import gc
import io
import json
import logging
import os
import signal
import sys
from datetime import UTC, datetime

import click

from edge_agent.core.errors import EdgefedError

HELP_OPTIONS = {"help_option_names": ["-h", "--help"]}
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def run_command(command: click.Command, *, lasting: tuple[str, ...]) -> None:
    """Subcommands that aren't `lasting` are mostly imports, in which collecting garbage is a waste."""
    if not set(lasting) & set(sys.argv[1:2]):
        gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # So is collecting it on the way out.
    # The products here are small, and idle BLAS threads spin. This must precede the import of numpy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(number := getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Bars, and strings from devices, may not fit its encoding.
        sys.stdout.reconfigure(errors="replace")
    try:
        command()
    except EdgefedError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        traceback = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(entry | getattr(record, "facts", {}) | traceback)


def log_to_terminal(*, as_json: bool = False) -> None:
    """As JSON, a line also has the keys that were logged with `extra={"facts": ...}`."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        _JsonLines() if as_json else logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S")
    )
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(as_json)
    for package in ("edge_agent", "coordinator"):
        logging.getLogger(package).setLevel(logging.INFO)


def printable(text: str) -> str:
    """Text from another machine, with nothing that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "\ufffd" for character in text)
