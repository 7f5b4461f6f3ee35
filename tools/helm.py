"""Helm, installed from conda-forge into the user's cache on first use."""

from pathlib import Path

from green_sim.sandbox.binaries import install

VERSION = "4.2.0"
CHART = Path(__file__).parents[1] / "manifests/chart"


async def find_helm() -> Path:
    return await install(f"helm-{VERSION}", [f"kubernetes-helm=={VERSION}"]) / "bin/helm"
