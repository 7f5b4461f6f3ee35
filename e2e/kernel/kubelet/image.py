"""A container image that holds nothing but busybox, made without any registry or builder."""

import hashlib
import io
import json
import platform
import tarfile
from collections.abc import Mapping
from pathlib import Path

IMAGE = "localhost/busybox:test"

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def busybox_archive(busybox: Path) -> bytes:
    """Writes the image as `docker save` would. By default it sleeps, so it is also the pause image."""
    layer = _tar({"bin/busybox": busybox.read_bytes()})
    config = {
        "os": "linux",
        "architecture": _ARCHITECTURES[platform.machine()],
        "config": {"Entrypoint": ["/bin/busybox"], "Cmd": ["sleep", "1d"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    return _tar(
        {
            "layer.tar": layer,
            "config.json": json.dumps(config).encode(),
            "manifest.json": json.dumps(manifest).encode(),
        }
    )


def _tar(files: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
