import shutil

from green_agent import pods as pods_module
from green_agent.pods import NodePods
from green_agent.sensors.pod_usage import PodUsage
from tests.agent.trees import pod, read_hardware, write, write_cpus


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
    monkeypatch.setattr(pods_module, "_MOST_ENDED", 2)
    pods = NodePods()
    for uid in "abcd":
        pods.changed(pod(uid, phase="Failed"))
    assert list(pods.listed) == ["c", "d"]


def test_cpu_seconds_of_every_scheduler_outlast_the_cgroup(roots):
    pods = NodePods()
    pods.changed(pod("a", scheduler="default-scheduler"))
    pods.changed(pod("mirror", annotations={"kubernetes.io/config.mirror": "beef"}))
    pods.changed(pod("unstarted"))
    stats = {
        "poda/cpu.stat": "usage_usec 12500000\nuser_usec 1",
        "burstable/podbeef/cpu.stat": "usage_usec 0",
    }
    write(roots.cgroup / "kubepods", stats)
    usage = PodUsage(roots, pods)
    assert usage.read().cpu_seconds == {"a": 12.5, "mirror": 0}
    shutil.rmtree(roots.cgroup / "kubepods/poda")
    assert usage.read().cpu_seconds == {"a": 12.5, "mirror": 0}


async def test_v1_usage_and_cpus_that_are_closed_to_pods(roots):
    pods = NodePods()
    pods.changed(pod("a"))
    write_cpus(roots, cores=2)
    write(roots.cgroup, {"cpu,cpuacct/kubepods/poda/cpuacct.usage": 2_500_000_000})
    write(roots.cgroup, {"cpuset/kubepods/cpuset.effective_cpus": "1-3"})
    hardware = await read_hardware(roots, pods)
    assert hardware.cgroups.value.cpu_seconds == {"a": 2.5}
    assert [cpu.pinnable for cpu in hardware.cpus()] == [False, True, True, True]


def test_a_pod_keeps_only_the_annotations_that_we_read():
    kept = pod("a", "2", annotations={"kubectl.kubernetes.io/last-applied-configuration": "x" * 250_000})
    assert list(kept.metadata.annotations.values()) == ["2"]
