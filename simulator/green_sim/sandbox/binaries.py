"""The real Kubernetes programs, installed from conda-forge into the user's cache on first use."""

import fcntl
import logging
import os
import shutil
from pathlib import Path
from typing import IO

import rattler

from green_api.errors import SetupError
from green_sim.sandbox.waiting import until

log = logging.getLogger(__name__)

KUBERNETES_VERSION = "1.34.3"
ETCD_VERSION = "3.4.16"

_PACKAGES = (
    f"kubernetes-server=={KUBERNETES_VERSION}",
    f"kubernetes-client=={KUBERNETES_VERSION}",
    f"etcd=={ETCD_VERSION}",
)
_ESSENTIAL = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")


class Binaries:
    """`binaries["kubectl"]` is that program's path. The kubelet and kube-scheduler come along."""

    def __init__(self, folder: Path | None) -> None:
        """With no folder, they are looked for on PATH."""
        self._folder = folder

    def __getitem__(self, name: str) -> Path:
        if not (found := shutil.which(name, path=self._folder)):
            raise SetupError(f"found no {name} in {self._folder or 'PATH'}; install it there")
        return Path(found)


async def find_binaries() -> Binaries:
    cache = cache_folder()
    try:
        return Binaries(await _installed(cache) / "bin")
    except Exception as error:  # rattler's errors have no common base
        cause = " ".join(str(error).split())[:200]
    if missing := [name for name in _ESSENTIAL if not shutil.which(name)]:
        raise SetupError(
            f"cannot install Kubernetes from conda-forge into {cache} ({cause}); "
            f"mend that, or put {', '.join(missing)} on PATH"
        )
    log.warning("Using the Kubernetes on PATH, as installing it from conda-forge failed (%s)", cause)
    return Binaries(None)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "green-scheduler"


async def _installed(cache: Path) -> Path:
    prefix = cache / f"kubernetes-{KUBERNETES_VERSION}-etcd-{ETCD_VERSION}"
    complete = prefix / ".complete"  # written last, so an interrupted install starts over
    if complete.exists():
        return prefix
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "install.lock").open("w") as lock:
        await until("another process to finish installing", lambda: _take(lock), seconds=1800)
        if not complete.exists():
            log.info("Installing Kubernetes %s from conda-forge into %s, once", KUBERNETES_VERSION, cache)
            shutil.rmtree(prefix, ignore_errors=True)
            await _download(prefix, cache / "downloads")
            complete.touch()
    return prefix


def _take(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _download(prefix: Path, downloads: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        _PACKAGES,
        gateway=rattler.Gateway(downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
