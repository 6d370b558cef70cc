"""How both command lines start, stop and fail."""

import logging
import os
import signal
import sys

import click

from edge_agent.core.errors import EdgefedError

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def run_command(command: click.Command) -> None:
    # The products here are small, and idle BLAS threads spin. This must precede the import of numpy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(number := getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        command()
    except EdgefedError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")


def log_to_terminal() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    for package in ("edge_agent", "coordinator"):
        logging.getLogger(package).setLevel(logging.INFO)


def printable(text: str) -> str:
    """Text from another machine, with nothing that a terminal would act on."""
    return "".join(character if character.isprintable() else "\ufffd" for character in text)
