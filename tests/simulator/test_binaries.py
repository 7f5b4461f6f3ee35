"""The cache of Kubernetes binaries. The download itself is exercised by every end-to-end test."""

import asyncio

import pytest

from green_api.errors import SetupError
from green_sim.sandbox import binaries

NEEDED = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")


@pytest.fixture(autouse=True)
def empty_cache_and_path(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


def put_programs(folder, names=NEEDED):
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).touch(mode=0o755)


async def test_two_at_once_download_once(monkeypatch):
    downloads = []

    async def download(prefix, _):
        downloads.append(prefix)
        await asyncio.sleep(0)  # the other gets its turn in the middle
        put_programs(prefix / "bin")

    monkeypatch.setattr(binaries, "_download", download)

    first, second = await asyncio.gather(binaries.find_binaries(), binaries.find_binaries())

    assert first["etcd"] == second["etcd"]
    assert len(downloads) == 1


async def test_an_interrupted_install_starts_over(monkeypatch):
    async def interrupted(prefix, _):
        put_programs(prefix / "bin", ["etcd"])
        raise asyncio.CancelledError

    async def whole(prefix, _):
        put_programs(prefix / "bin")

    monkeypatch.setattr(binaries, "_download", interrupted)
    with pytest.raises(asyncio.CancelledError):
        await binaries.find_binaries()

    monkeypatch.setattr(binaries, "_download", whole)
    assert (await binaries.find_binaries())["kubectl"].exists()


async def test_where_it_cannot_install_it_takes_those_on_path(tmp_path):
    (tmp_path / "cache").write_text("a file, where a folder should be")
    put_programs(tmp_path / "bin")

    assert (await binaries.find_binaries())["etcd"] == tmp_path / "bin/etcd"


async def test_with_neither_it_says_in_one_line_what_is_missing(monkeypatch, tmp_path):
    async def offline(*_):
        raise RuntimeError("no network\n  caused by: a cable")

    monkeypatch.setattr(binaries, "_download", offline)
    put_programs(tmp_path / "bin", ["kubectl", "kube-controller-manager"])

    with pytest.raises(
        SetupError, match=r"^cannot install .*no network .* put etcd, kube-apiserver on PATH$"
    ):
        await binaries.find_binaries()
