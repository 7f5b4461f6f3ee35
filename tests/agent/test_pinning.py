"""The pinner on plain folders, stepped on a clock of the test's own."""

import errno
import os
import shutil

import pytest

from green_agent.actuators import cpuset
from green_agent.actuators.cpuset import REVIEW_SECONDS, CpusetActuator
from green_agent.pods import NodePods
from green_agent.sensors.sensor import Host
from green_api import names
from tests.agent.trees import pod, write, write_cpus, write_stat

UID = "0a-1b"


class Node:
    def __init__(self, roots, path=f"kubepods/burstable/pod{UID}"):
        write_cpus(roots)
        self.roots = roots
        self.folder = roots.cgroup / path
        write(self.folder.parent, {"cpuset.cpus": "0-7"})
        self.now = 0
        self.pods = NodePods()
        self.pinner = CpusetActuator(Host(roots, self.pods))

    def start(self, cpus="", **containers):
        write(self.folder, {"cpuset.cpus": cpus} | {f"{c}/cpuset.cpus": s for c, s in containers.items()})
        return self

    def see(self, *arguments, **options):
        self.pods.changed(pod(UID, *arguments, **options))
        return self.after(0)

    def after(self, seconds):
        self.now += seconds
        self.pause = self.pinner.step(self.now)
        self.pin = self.pinner.status(UID)
        return self.pin and self.pin.state

    def cpus(self, container="."):
        return (self.folder / container / "cpuset.cpus").read_text().strip()


@pytest.fixture
def node(roots):
    return Node(roots)


@pytest.fixture
def writes(monkeypatch):
    done, real = [], cpuset._write

    def record(folder, cpus):
        done.append((os.path.basename(folder), set(cpus)))
        real(folder, cpus)

    monkeypatch.setattr(cpuset, "_write", record)
    return done


@pytest.mark.parametrize("hierarchy", ["", "cpuset/"], ids=["v2", "v1"])
@pytest.mark.parametrize(
    "path",
    [
        "kubepods/pod0a-1b",
        "kubepods/besteffort/pod0a-1b",
        "docker/1234/kubepods/kubepods/burstable/pod0a-1b",
        "kubepods.slice/kubepods-pod0a_1b.slice",
        "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod0a_1b.slice",
        "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod0a_1b.slice",
    ],
)
def test_pins_repins_and_unpins_in_every_layout(roots, hierarchy, path):
    node = Node(roots, hierarchy + path).start("0-7")
    assert (node.see("3,2"), node.cpus(), node.pin.cpus) == ("pinned", "2-3", "3,2")
    assert (node.see("5"), node.cpus()) == ("pinned", "5")
    assert (node.see(""), node.cpus()) == (None, "0-7")


def test_v1_widens_downwards_then_narrows_upwards(roots, writes):
    node = Node(roots, f"cpuset/kubepods/pod{UID}").start("1", main="1")
    node.see("2")
    node.after(REVIEW_SECONDS)
    assert writes == [(f"pod{UID}", {1, 2}), ("main", {1, 2}), ("main", {2}), (f"pod{UID}", {2})]
    node.start("2", restarted="0-7").after(2 * REVIEW_SECONDS)
    assert node.cpus("restarted") == "2"


def test_v2_leaves_containers_alone_and_frees_offline_cpus_too(node):
    node.start(main="").see("2")
    write(node.roots.cpus, {"possible": "0-15"})
    node.see("")
    assert (node.cpus(), node.cpus("main")) == ("0-15", "")


@pytest.mark.parametrize("drifted", ["0-7", ""])
def test_drift_is_restored_and_counted(node, writes, drifted):
    node.start().see("2")
    node.after(REVIEW_SECONDS)
    assert len(writes) == 1
    (node.folder / "cpuset.cpus").write_text(drifted)
    node.after(REVIEW_SECONDS)
    assert (node.cpus(), node.pinner.events["restored"]) == ("2", 1)


def test_a_pin_is_lost_when_its_cpu_goes_offline(node):
    node.start().see("7")
    node.after(REVIEW_SECONDS)
    write(node.roots.cpus, {"online": "0-6"})
    assert (node.after(REVIEW_SECONDS), node.cpus()) == ("failed", "0-7")


def test_a_late_cgroup_fails_only_a_started_pod_and_is_still_pinned(node):
    assert (node.see("2", phase="Pending"), node.pause) == ("pending", 0.2)
    assert node.after(31) == "pending"
    assert node.pause > 1
    assert node.see("2") == "failed"
    assert (node.start().after(REVIEW_SECONDS), node.cpus()) == ("pinned", "2")


def test_a_missing_controller_is_named_and_no_file_is_made(node):
    node.folder.mkdir()
    assert [node.see("2"), node.after(29), node.after(4)] == ["pending", "pending", "failed"]
    assert "cpuset controller" in node.pin.message
    assert not os.listdir(node.folder)


@pytest.mark.parametrize(("cpus", "why"), [("3-1", "invalid"), ("7-8", "8 are offline"), ("0", "not open")])
def test_an_impossible_pin_leaves_the_pod_unpinned(node, cpus, why):
    write(node.folder.parent, {"cpuset.cpus.effective": "1-7"})
    node.start().see("2")
    assert (node.see(cpus), node.cpus()) == ("failed", "0-7")
    assert why in node.pin.message


def test_a_read_back_that_keeps_differing_fails(node):
    node.see("2")
    node.after(10)
    write(node.start().folder, {"cpuset.cpus.effective": "0-7"})
    assert [node.after(0.2), node.after(REVIEW_SECONDS)] == ["pending", "failed"]
    assert "grants CPUs 0-7" in node.pin.message


def test_a_denied_write_fails_at_once(node, monkeypatch):
    def deny(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(cpuset, "_write", deny)
    assert node.start().see("2") == "failed"
    assert "writable --cgroup-root" in node.pin.message


@pytest.mark.parametrize("annotation", ["", None])
def test_a_pin_that_was_dropped_while_we_were_down_is_undone(node, annotation):
    node.start("2").see(annotation)
    assert node.cpus() == "0-7"


@pytest.mark.parametrize(
    ("before", "seen", "policy", "state"),
    [
        ("2", {"cpus": "2"}, "none", "pinned"),
        ("", {"cpus": ""}, "none", None),
        ("0-7", {}, "none", None),
        ("2", {"cpus": "3", "scheduler": "other"}, "none", None),
        ("2", {"cpus": "3", "phase": "Succeeded"}, "none", None),
        ("2", {"cpus": "3"}, "static", "failed"),
        ("2", {"cpus": ""}, "static", None),
        ("2", {"cpus": "3"}, "", "failed"),
    ],
)
def test_nothing_is_written(node, writes, before, seen, policy, state):
    write(node.roots.kubelet, {"cpu_manager_state": f'{{"policyName": "{policy}"}}'})
    node.start(before).see(**seen)
    assert (node.after(REVIEW_SECONDS), writes) == (state, [])


def test_a_mirror_annotation_cannot_aim_a_pin_at_another_pod(node, writes):
    node.start().pods.changed(pod("other", "2", annotations={"kubernetes.io/config.mirror": UID}))
    node.after(0)
    assert writes == []


def run_on_cpu_2(node, used, waited, busy=1.0, quota=1.0, throttled=0.0, signal="pressure"):
    """For 15 s. All figures are in CPUs, but `throttled`, which is a share of the periods."""
    for _ in range(int(15 / REVIEW_SECONDS)):
        t = node.now + REVIEW_SECONDS
        if busy is not None:
            write_stat(node.roots, {2: (round(100 * t * busy), round(100 * t * (1 - busy)))})
        periods = f"nr_periods {round(10 * t)}\nnr_throttled {round(10 * t * throttled)}"
        stat = f"usage_usec {round(used * t * 1e6)}\n{periods}"
        write(node.folder, {"cpu.stat": stat, "cpu.max": f"{round(quota * 1e5)} 100000"})
        if signal == "pressure":
            write(node.folder, {"cpu.pressure": f"full avg10=0.00 total={round(waited * t * 1e6)}"})
        if signal == "schedstat":
            write(node.folder, {"main/cgroup.threads": 77})
            write(node.roots.proc, {"77/schedstat": f"{round(used * t * 1e9)} {round(waited * t * 1e9)} 1"})
        state = node.after(REVIEW_SECONDS)
    return state


@pytest.mark.parametrize("signal", ["pressure", "schedstat", "none"])
@pytest.mark.parametrize(
    ("load", "state"),
    [
        pytest.param({"used": 0.5, "waited": 0.5}, "lifted", id="crowded"),
        pytest.param({"used": 0.1, "waited": 0.9, "quota": 0.3}, "lifted", id="crowded below a small quota"),
        pytest.param({"used": 1, "waited": 1, "quota": 2}, "lifted", id="its quota outgrew the pin"),
        pytest.param({"used": 1, "waited": 3}, "pinned", id="four threads under a limit of 1"),
        pytest.param({"used": 0.5, "waited": 1.5, "busy": 0.5}, "pinned", id="bursts of four threads"),
        pytest.param(
            {"used": 0.3, "waited": 0.7, "quota": 0.3}, "pinned", id="at its quota, with a neighbour"
        ),
        pytest.param({"used": 0.3, "waited": 0.7, "throttled": 1}, "pinned", id="at a container's quota"),
        pytest.param({"used": 0, "waited": 0}, "pinned", id="idle, with a neighbour"),
    ],
)
def test_only_a_starved_pin_is_lifted(node, signal, load, state):
    node.start().see("2")
    assert run_on_cpu_2(node, **load, signal=signal) == state
    assert node.cpus() == ("2" if state == "pinned" else "0-7")


@pytest.mark.parametrize(
    ("annotations", "state"),
    [
        ({names.PIN_MODE: "always"}, "pinned"),
        ({names.PIN_MODE: "", names.PINNING: "Always"}, "pinned"),
        ({names.PIN_MODE: "auto", names.PINNING: "always"}, "lifted"),
    ],
)
def test_an_always_pin_is_never_lifted(node, annotations, state):
    node.start().see("2", annotations=annotations)
    assert run_on_cpu_2(node, used=0.5, waited=0.5) == state


def test_a_lifted_pin_stays_lifted_until_the_annotation_changes(node):
    node.start().see("2")
    run_on_cpu_2(node, used=0.5, waited=0.5)
    assert (node.see("2"), node.after(60), node.cpus()) == ("lifted", "lifted", "0-7")
    assert "lost 50%" in node.pin.message
    assert (node.see("3"), node.cpus()) == ("pinned", "3")


@pytest.mark.parametrize(
    ("signal", "waited", "state"),
    [("pressure", 0.5, "lifted"), ("pressure", 0, "pinned"), ("none", 0, "pinned")],
)
def test_without_proc_stat_the_measured_wait_decides(node, signal, waited, state):
    node.start().see("2")
    assert run_on_cpu_2(node, used=0.5, waited=waited, busy=None, signal=signal) == state


def test_a_pin_of_ours_is_undone_when_the_cpu_manager_vetoes_it(node):
    node.start().see("2")
    write(node.roots.kubelet, {"cpu_manager_state": "garbage"})
    assert (node.after(REVIEW_SECONDS), node.cpus()) == ("failed", "0-7")


def test_an_unreadable_sys_root_does_not_stop_pinning(node):
    shutil.rmtree(node.roots.sys)
    node.roots.sys.symlink_to(node.roots.sys)
    assert (node.start().see("2"), node.cpus()) == ("pinned", "2")


def test_a_resize_beyond_the_pin_lifts_it(node):
    node.start().see("2")
    assert run_on_cpu_2(node, used=1, waited=1) == "pinned"
    node.see("2", version="2")
    assert run_on_cpu_2(node, used=1, waited=1, quota=2) == "lifted"
