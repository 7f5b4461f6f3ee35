"""The package as a user gets it: in an environment of its own, with the newest of its dependencies.

`make test-package` runs these. They need a package index, and the git URL installs the last commit.
"""

import json
import os
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_and_the_replay_work_outside_the_checkout(source, tmp_path, pytestconfig):
    checkout, programs = pytestconfig.rootpath, tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    package = f"git+{checkout.as_uri()}"
    if source == "wheel":
        run(programs / "pip", "wheel", "--no-deps", checkout, cwd=tmp_path)
        [package] = tmp_path.glob("*.whl")
    run(programs / "pip", "install", "--no-compile", package, cwd=tmp_path)

    home = run(programs / "python", "-c", "import green_sim; print(green_sim.__file__)", cwd=tmp_path)
    assert home.startswith(str(tmp_path))

    results = json.loads(run(programs / "kubectl-green", "simulate", "--json", cwd=tmp_path))["results"]
    assert results["green"]["workloadCarbonGrams"] < results["default"]["workloadCarbonGrams"]

    tour = run(programs / "kubectl-green", "demo", cwd=tmp_path)
    assert "CarbonDeferred" in tour
    assert "The cluster is gone" in tour

    assert run(programs / "kubectl_complete-green", "doc", cwd=tmp_path).startswith("doctor\t")
