import pytest
from click.testing import CliRunner

from coordinator.cli import cli


@pytest.fixture
def edgefed():
    """Runs a command in this process, and returns what it printed. Its errors are raised."""

    def run(*words):
        return (
            CliRunner()
            .invoke(cli, list(map(str, words)), standalone_mode=False, catch_exceptions=False)
            .output
        )

    return run
