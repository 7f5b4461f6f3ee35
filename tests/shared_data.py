"""Finds the public data sets that some tests read. They are not part of the repository."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("GREEN_TEST_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")


def shared_data(name):
    """The path of a file or folder. Without it the test is skipped, except in CI, where it fails."""
    path = ROOT / name
    if not path.exists():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"the public data set {name} is not in {ROOT}; set GREEN_TEST_DATA to its folder")
    return path
