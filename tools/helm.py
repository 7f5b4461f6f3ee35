"""Helm, installed from conda-forge into the user's cache on first use."""

import fcntl
from pathlib import Path

import rattler

from green_sim.sandbox.binaries import cache_folder

VERSION = "4.2.0"
CHART = Path(__file__).parents[1] / "manifests/chart"


async def find_helm() -> Path:
    prefix = cache_folder() / f"helm-{VERSION}"
    complete = prefix / ".complete"  # written last, so an interrupted install is made again
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "helm.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            downloads = prefix.parent / "downloads"
            records = await rattler.solve(
                ["conda-forge"],
                [f"kubernetes-helm=={VERSION}"],
                gateway=rattler.Gateway(downloads / "index"),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
            complete.touch()
    return prefix / "bin/helm"
