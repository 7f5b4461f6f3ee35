"""The command line itself. The demo is run in e2e/."""

import os
import subprocess
import sys

from green_sim.sandbox.programs import executable


def run(*arguments, **variables):
    command = [sys.executable, executable("kubectl-green"), *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_help_imports_nothing_heavy():
    helped = run("demo", "--help", PYTHONPROFILEIMPORTTIME="1")

    assert helped.returncode == 0
    assert "GREEN_KEEP" in helped.stdout
    imported = {line.rpartition("|")[2].strip() for line in helped.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"aiohttp", "green_sim", "kubernetes", "numpy", "rattler", "rich.console"}


def test_a_demo_that_cannot_get_kubernetes_says_so_in_one_line(tmp_path):
    (tmp_path / "cache").write_text("a file, where a folder should be")

    failed = run("demo", XDG_CACHE_HOME=str(tmp_path / "cache"), PATH=str(tmp_path))

    assert failed.returncode == 1
    (line,) = failed.stderr.splitlines()
    assert line.startswith("kubectl green: cannot install Kubernetes")
