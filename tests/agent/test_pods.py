import gc
import shutil
import sys
import threading
import tracemalloc
import uuid

import msgspec
import pytest

from green_agent import pods as pods_module
from green_agent.cgroups import CpuCounter
from green_agent.files import HeldFile
from green_agent.pods import NodePods
from green_agent.sensors.pod_usage import PodUsage
from green_agent.sensors.sensor import Host
from green_sim.sandbox.processes import until
from tests.agent.trees import pod, read_hardware, reported, write, write_cpus, write_usage, write_zone


def test_an_ended_pod_stays_for_ten_minutes():
    now = 0
    pods = NodePods(lambda: now)
    for one in (
        pod("done", phase="Succeeded"),
        pod("deleted"),
        pod("old", name="twin"),
        pod("new", name="twin"),
    ):
        pods.changed(one)
    pods.deleted("default/deleted")
    now = 599
    pods.forget_old()
    assert set(pods.listed) == {"done", "deleted", "old", "new"}
    now = 601
    pods.forget_old()
    pods.changed(pod("done", phase="Succeeded"))
    assert set(pods.listed) == {"new"}


def test_ended_pods_are_bounded(monkeypatch):
    monkeypatch.setattr(pods_module, "MAX_ENDED", 2)
    pods = NodePods()
    for uid in "abcd":
        pods.changed(pod(uid, phase="Failed"))
    assert list(pods.listed) == ["c", "d"]


async def test_cpu_seconds_of_every_scheduler_outlast_the_cgroup(roots, sampling):
    for one in (
        pod("a", scheduler="default-scheduler"),
        pod("mirror", annotations={"kubernetes.io/config.mirror": "beef"}),
        pod("liar", annotations={"kubernetes.io/config.mirror": "beef"}),
        pod("unstarted", annotations={"kubernetes.io/config.mirror": "a"}),
    ):
        sampling.pods.changed(one)
    for uid, seconds in (("a", 12.5), ("beef", 0), ("liar", 3)):
        write_usage(roots, uid, seconds)
    expected = {"a": 12.5, "mirror": 0, "liar": 3, "unstarted": None}
    assert {pod.uid: pod.cpu_seconds for pod in (await sampling.read()).pods} == expected
    shutil.rmtree(roots.cgroup / "kubepods")
    assert {pod.uid: pod.cpu_seconds for pod in (await sampling.read()).pods} == expected


@pytest.mark.parametrize(
    "path",
    [
        "kubepods/pod1a-2b",
        "kubepods/besteffort/pod1a-2b",
        "kubepods.slice/kubepods-pod1a_2b.slice",
        "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/"
        "kubelet-kubepods-burstable-pod1a_2b.slice",
    ],
)
def test_a_pod_is_found_by_its_cgroup_and_never_falls(roots, path):
    usage, seen = PodUsage(Host(roots)), []
    for microseconds in (5_000_000, 1_000_000, 3_000_000):
        write(roots.cgroup / path, {"cpu.stat": f"usage_usec {microseconds}"})
        seen.append(usage.read().cpu_seconds)
    assert seen == [{"1a-2b": 5}, {"1a-2b": 6}, {"1a-2b": 8}]


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
async def test_a_pod_that_comes_and_goes_between_samples_is_counted(roots, monkeypatch):
    reads, read = [], CpuCounter.seconds

    def noting(clock):
        reads.append(seconds := read(clock))
        return seconds

    monkeypatch.setattr(CpuCounter, "seconds", noting)
    write_usage(roots, "old", 1)
    usage = PodUsage(Host(roots))
    threading.Thread(target=usage.watch, daemon=True).start()
    await until("the first look", lambda: 1 in reads)

    write(roots.cgroup / "staging", {"cpu.stat": "usage_usec 0", "container/cpu.stat": ""})
    (roots.cgroup / "staging").rename(roots.cgroup / "kubepods/burstable/podbrief")
    (roots.cgroup / "kubepods/burstable/sign").mkdir()  # Only a real cgroup is made with its files in place.
    await until("the new cgroup to be read", lambda: 0 in reads)
    write_usage(roots, "brief", 2)
    shutil.rmtree(roots.cgroup / "kubepods/burstable/podbrief/container")
    await until("a read at its container's end", lambda: 2 in reads)
    write(roots.cgroup / "kubepods/burstable/podbrief", {"cpu.stat": "as unreadable as a removed cgroup's"})
    shutil.rmtree(roots.cgroup / "kubepods/burstable/podbrief")

    assert usage.read().cpu_seconds == {"old": 1, "brief": 2}


def test_a_cgroup_of_no_known_pod_is_forgotten_after_ten_minutes(roots):
    now, pods = 0, NodePods()
    pods.changed(pod("known"))
    usage = PodUsage(Host(roots, pods, clock=lambda: now))
    for uid in ("known", "unknown"):
        write_usage(roots, uid, 1)
    usage.read()
    shutil.rmtree(roots.cgroup / "kubepods")
    seen = []
    for now in (0, 599, 601):  # noqa: B007
        seen.append(len(usage.read().cpu_seconds))
    assert seen == [2, 2, 1]


async def test_heavy_churn_keeps_the_reading_small(roots, sampling):
    write_zone(roots, "intel-rapl:0", "package-0", 0)
    for number in range(2200):
        uid = str(uuid.UUID(int=number))
        write_usage(roots, uid, 12345.678901)
        sampling.pods.changed(pod(uid, cpus="\0" * 300))
    sampling.pinner.step(0)
    for number in range(2200):
        sampling.pods.deleted(f"default/{uuid.UUID(int=number)}")
    reading = await sampling.read()
    assert [uuid.UUID(pod.uid).int for pod in reading.pods if pod.cpu_seconds] == list(range(200, 2200))
    assert len(msgspec.json.encode(reading)) < 2**20 / 3


def test_an_ended_pod_takes_little_memory_and_keeps_no_file_open(roots, sampling):
    def come_and_go(numbers):
        for number in numbers:
            uid = str(uuid.UUID(int=number))
            write(roots.cgroup / f"kubepods/pod{uid}", {"cpuset.cpus": "", "cpu.stat": "usage_usec 0"})
            sampling.pods.changed(pod(uid, cpus="1"))
            sampling.pinner.step(0)
            sampling.pods.changed(pod(uid, cpus="1", phase="Succeeded"))
        sampling.pinner.step(0)

    def held():
        gc.collect()
        ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(False, "*/pathlib*")])
        return sum(each.size for each in ours.traces), sum(
            type(each) is HeldFile for each in gc.get_objects()
        )

    come_and_go(range(10))
    tracemalloc.start()
    try:
        _, files_before = held()
        come_and_go(range(10, 210))
        size, files = held()
    finally:
        tracemalloc.stop()
    assert sampling.pinner.events["pinned"] == 210
    assert files <= files_before
    assert size / 200 < 1000


async def test_v1_usage_and_cpus_that_are_closed_to_pods(roots):
    pods = NodePods()
    pods.changed(pod("a"))
    write_cpus(roots, cores=2)
    write(roots.cgroup, {"cpu,cpuacct/kubepods/poda/cpuacct.usage": 2_500_000_000})
    write(roots.cgroup, {"cpuset/kubepods/cpuset.effective_cpus": "1-3"})
    hardware = await read_hardware(roots, pods)
    assert hardware.host[PodUsage].value.cpu_seconds == {"a": 2.5}
    assert [cpu.pinnable for cpu in reported(hardware).cpus] == [False, True, True, True]


def test_a_pod_keeps_only_the_annotations_that_we_read():
    kept = pod("a", "2", annotations={"kubectl.kubernetes.io/last-applied-configuration": "x" * 250_000})
    assert list(kept.metadata.annotations.values()) == ["2"]
