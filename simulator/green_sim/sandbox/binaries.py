"""The real Kubernetes programs, installed from conda-forge into the user's cache on first use."""

import fcntl
import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import rattler

from green_api.errors import SetupError
from green_sim.sandbox.processes import Progress, until

log = logging.getLogger(__name__)

DEFAULT_VERSION = "1.34.3"
KUBERNETES_VERSION = os.environ.get("GREEN_KUBERNETES_VERSION") or DEFAULT_VERSION
ETCD_VERSION = "3.4.16"

_PACKAGES = (
    f"kubernetes-server=={KUBERNETES_VERSION}",
    f"kubernetes-client=={KUBERNETES_VERSION}",
    f"etcd=={ETCD_VERSION}",
)
_ESSENTIAL = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")


@dataclass(frozen=True)
class Binaries:
    """`binaries["kubectl"]` is that program's path. The kubelet and kube-scheduler are there too."""

    folder: Path | None  # None means that the programs are looked for on PATH.

    def __getitem__(self, name: str) -> Path:
        if not (found := shutil.which(name, path=self.folder)):
            raise SetupError(f"found no {name} in {self.folder or 'PATH'}; install it there")
        return Path(found)


def has_kubernetes(version: str) -> bool:
    """Says whether the sandbox runs this version, such as "1.34", or a later one."""
    return [*map(int, KUBERNETES_VERSION.split("."))] >= [*map(int, version.split("."))]


async def find_binaries(progress: Progress = nullcontext) -> Binaries:
    """Installs Kubernetes on first use.

    If that fails, it falls back to the programs on PATH, unless the user asked for another version.
    """
    try:
        name = f"kubernetes-{KUBERNETES_VERSION}-etcd-{ETCD_VERSION}"
        return Binaries(await install(name, _PACKAGES, progress) / "bin")
    except Exception as error:  # rattler's errors have no common base class.
        cause = " ".join(str(error).split())[:200]
    if KUBERNETES_VERSION != DEFAULT_VERSION:
        raise SetupError(
            f"cannot install Kubernetes {KUBERNETES_VERSION}, which GREEN_KUBERNETES_VERSION names, from "
            f"conda-forge ({cause}); name a whole version that it has, such as 1.30.3"
        )
    if missing := [name for name in _ESSENTIAL if not shutil.which(name)]:
        raise SetupError(
            f"cannot install Kubernetes from conda-forge into {cache_folder()} ({cause}); "
            f"mend that, or put {', '.join(missing)} on PATH"
        )
    log.warning("Using the Kubernetes on PATH, as installing it from conda-forge failed (%s)", cause)
    return Binaries(None)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "green-scheduler"


async def install(name: str, packages: Sequence[str], progress: Progress = nullcontext) -> Path:
    """Installs conda-forge packages into the cache, unless that was done before. Returns their prefix."""
    prefix = cache_folder() / name
    complete = prefix / ".complete"  # It is written last, so that an interrupted install starts over.
    if complete.exists():
        return prefix
    prefix.parent.mkdir(parents=True, exist_ok=True)
    log.info("Installing %s from conda-forge into %s, once", name, prefix.parent)
    with (prefix.parent / "install.lock").open("w") as lock, progress("Downloading"):
        await until("another process to finish installing", lambda: _try_lock(lock), seconds=1800)
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            await _download(prefix, packages)
            complete.touch()
    return prefix


def _try_lock(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _download(prefix: Path, packages: Sequence[str]) -> None:
    downloads = prefix.parent / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
