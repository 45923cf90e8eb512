"""Runs the real executable. NEOX_BUILD names the build folder to test."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("NEOX_BUILD", "build")
NEOX = BUILD / "neox"


def neox(*arguments, status=0, env=None, cwd=None, timeout=300):
    """Runs `neox ARGUMENTS`, checks its exit status, and returns the finished process."""
    process = subprocess.run(
        [NEOX, *map(str, arguments)],
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=timeout,
    )
    assert process.returncode == status, process.stdout[-2000:] + process.stderr
    return process


def shared_data(name):
    """A path in the reference data kept beside the repository. Skips the test without it."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"../shared/data/{name} is missing")
    return path
