"""The guest's kernel, unpacked from Debian's package into the cache, and its initramfs."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from e2e.kernel.needs import cannot_run
from green_sim.sandbox.binaries import cache_folder

# In the order in which they load.
_MODULES = (
    *("virtio_ring", "virtio_pci_modern_dev", "virtio_pci_legacy_dev", "virtio", "virtio_pci"),
    *("failover", "net_failover", "virtio_net"),
    *("netfs", "fscache", "9pnet", "9pnet_virtio", "9p"),
)


def kernel_folder() -> Path:
    """Returns a folder with `vmlinuz` and `modules/`. Nothing is installed on the host."""
    folder = cache_folder() / "guest-kernel"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _unpack_kernel(Path(scratch)).rename(folder)
    return folder


def _unpack_kernel(scratch: Path) -> Path:
    depends = _apt("apt-cache", "depends", "linux-image-amd64", cwd=scratch)
    if not (package := re.search(r"Depends: (linux-image-\S+)", depends)):
        cannot_run("needs the Debian package linux-image-amd64 in apt's lists (apt-get update)")
    _apt("apt-get", "download", package[1], cwd=scratch)
    subprocess.run(["dpkg-deb", "--extract", *scratch.glob("*.deb"), scratch / "package"], check=True)

    kept = scratch / "kept"
    (kept / "modules").mkdir(parents=True)
    next(scratch.glob("package/boot/vmlinuz-*")).rename(kept / "vmlinuz")
    for position, module in enumerate(_MODULES):
        for file in scratch.glob(f"package/**/{module}.ko*"):
            file.rename(kept / "modules" / f"{position:02}-{file.name}")
    return kept


def _apt(*command: str, cwd: Path) -> str:
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if result.returncode:
        cannot_run(f"needs Debian's kernel, but `{' '.join(command)}` says: {result.stderr.strip()}")
    return result.stdout


def make_initramfs(folder: Path, kernel: Path, busybox: Path) -> Path:
    root = folder / "initramfs"
    shutil.copytree(kernel / "modules", root / "modules")
    (root / "bin").mkdir()
    shutil.copy(busybox, root / "bin/busybox")
    shutil.copy(Path(__file__).with_name("init.sh"), root / "init")
    (root / "init").chmod(0o755)

    archive = root.with_suffix(".cpio")
    listing = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    with archive.open("wb") as output:
        pack = [busybox, "cpio", "-o", "-H", "newc"]
        subprocess.run(pack, cwd=root, input=listing.encode(), stdout=output, check=True)
    return archive
