import os
import time

import pytest

from edge_agent.data import Datasets


@pytest.fixture
def datasets(tmp_path):
    return Datasets(tmp_path)


@pytest.fixture
def backdate():
    """Makes a file look as if it was last written an hour ago."""
    return lambda path: os.utime(path, (time.time() - 3600,) * 2)
