"""System programs that some tests need."""

import os
import shutil

import pytest


def needs(*programs):
    """Skips the test if one is missing, except in CI, which installs them all."""
    if missing := [program for program in programs if not shutil.which(program)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{missing[0]} is not installed")
