"""The two files of the kubelet that the agent reads, as its container has them."""

import json

import pytest

from green_agent.sensors import gpu_pods
from green_agent.sensors.cpus import CpuManager
from green_agent.sensors.sensor import Host
from tests.agent.trees import write


def test_the_device_checkpoint_does_not_move_with_the_kubelet_s_root(roots, tmp_path, monkeypatch):
    entries = [{"PodUID": "pod", "DeviceIDs": {"0": ["GPU-1"]}}]
    write(
        tmp_path / "device-plugins",
        {"kubelet_internal_checkpoint": json.dumps({"Data": {"PodDeviceEntries": entries}})},
    )
    monkeypatch.setattr(gpu_pods, "DEVICE_PLUGINS", tmp_path / "device-plugins")
    assert gpu_pods.DeviceCheckpoint(roots).holders() == {"GPU-1": {"pod"}}


@pytest.mark.parametrize(("policy", "needs_restart"), [("none", True), ("static", False)])
def test_a_mounted_policy_that_the_kubelet_replaces(roots, tmp_path, policy, needs_restart):
    state = tmp_path / "state"
    state.write_text(json.dumps({"policyName": policy}))
    roots.kubelet.mkdir(exist_ok=True)
    with state.open() as mounted:
        # As a bind mount does, this link leads to the file itself, whatever becomes of its name.
        (roots.kubelet / "cpu_manager_state").symlink_to(f"/proc/self/fd/{mounted.fileno()}")
        manager = CpuManager(Host(roots))
        assert (manager.read(), manager.restart_reason()) == (policy, None)
        write(tmp_path, {"draft": json.dumps({"policyName": "static"})})
        (tmp_path / "draft").replace(state)
        if needs_restart:
            with pytest.raises(ValueError, match="a restart will mount the new file"):
                manager.read()
        else:
            assert manager.read() == "static"
        assert bool(manager.restart_reason()) == needs_restart
