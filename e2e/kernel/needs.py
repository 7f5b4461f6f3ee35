"""What a test needs of the machine. Where it is missing the test skips, but in CI it fails."""

import os
import shutil
import sys
from typing import NoReturn

import pytest

from green_sim.sandbox.binaries import KUBERNETES_VERSION, has_kubernetes


def cannot_run(reason: str) -> NoReturn:
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason}; with CI=true this test may not skip", pytrace=False)
    pytest.skip(reason)


def need(condition: object, what: str) -> None:
    if not condition:
        cannot_run(f"needs {what}")


def needs_kubernetes(version: str, feature: str) -> pytest.MarkDecorator:
    """Marks a test of a feature that older versions lack. It skips there even in CI, which runs them too."""
    reason = f"needs Kubernetes {version} for {feature}, and this is {KUBERNETES_VERSION}"
    return pytest.mark.skipif(not has_kubernetes(version), reason=reason)


def need_linux() -> None:
    need(sys.platform == "linux", f"Linux, and this is {sys.platform}")


def need_program(program: str, package: str) -> str:
    path = shutil.which(program)
    need(path, f"{program} on PATH (Debian package {package})")
    return path


def need_static_busybox() -> str:
    """The binary must be static, because the pods' image and the guest's initramfs hold nothing else."""
    busybox = need_program("busybox", "busybox-static")
    with open(busybox, "rb") as executable:
        need(b"/ld-" not in executable.read(1024), "a static busybox (Debian package busybox-static)")
    return busybox
