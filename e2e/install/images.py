"""Builds our Dockerfiles with buildah, and asks no container registry.

The base is a STAND-IN for python:3.11-slim: Debian 12, with Debian's own Python 3.11.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from e2e.kernel.needs import need_program
from green_sim.sandbox.binaries import cache_folder
from tools.helm import CHART

ROOT = Path(__file__).parents[2]
REGISTRY = "localhost"
PROGRAMS = ("scheduler", "agent")
TAG = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]

_BASE = "localhost/stand-in-python"


def build_images(folder: Path) -> dict[str, Path]:
    """An archive for each program, as `docker save` writes it."""
    need_program("buildah", "buildah")
    buildah = ["buildah", "--root", folder / "store", "--runroot", folder / "run", "--storage-driver=overlay"]
    container = run(*buildah, "from", "scratch")
    run(*buildah, "add", container, _debian(), "/")
    run(*buildah, "config", "--env", "PATH=/usr/local/bin:/usr/bin:/bin", container)
    run(*buildah, "commit", "--rm", container, _BASE)

    # The build gets its wheels from a folder, so only the host's pip need know how to reach an index.
    wheels, settings = folder / "wheels", folder / "pip.conf"
    settings.write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    download_wheels(wheels, "--python-version=3.11", "hatchling")
    flags = ["--isolation=chroot", "--pull-never", f"--build-arg=BASE={_BASE}"]
    flags += [f"--volume={wheels}:/wheels:ro", f"--volume={settings}:/etc/pip.conf:ro"]

    archives = {program: folder / f"{program}.tar" for program in PROGRAMS}
    for program, archive in archives.items():
        image = f"{REGISTRY}/green-{program}:{TAG}"
        run(*buildah, "bud", *flags, "--file", ROOT / f"Dockerfile.{program}", "--tag", image, ROOT)
        run(*buildah, "push", image, f"docker-archive:{archive}:{image}")
    return archives


def download_wheels(folder: Path, *arguments: str) -> None:
    locks = [f"--requirement={ROOT}/requirements/{program}.lock" for program in PROGRAMS]
    run(sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--dest", folder, *locks, *arguments)


def _debian() -> Path:
    root = cache_folder() / "debian-12-python"
    if not root.exists():
        need_program("debootstrap", "debootstrap")
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            draft = Path(scratch, "root")
            packages = "--include=python3,python3-venv,ca-certificates"
            # In a mount namespace, so that an interrupted run leaves nothing mounted in the cache.
            run("unshare", "--mount", "debootstrap", "--variant=minbase", packages, "bookworm", draft)
            run("chroot", draft, "apt-get", "clean")
            draft.rename(root)
    return root


def run(*command: object) -> str:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()
