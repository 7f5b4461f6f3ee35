"""Letting go of NVML, against its stand-in. The labels are those that NVIDIA's managers write."""

import pytest

from green_agent.cluster import maintenance_reason
from green_agent.energy import EpochTracker, Sample
from green_agent.sensors.nvml import Nvml
from green_agent.sensors.sensor import Host
from green_api.objects.meta import Metadata
from green_api.objects.node import Node, NodeSpec
from tests.agent import nvml_stand_in


@pytest.mark.parametrize(
    ("label", "value", "lets_go"),
    [
        ("gpu.deploy.dcgm-exporter", "paused-for-mig-change", True),
        ("gpu.deploy.device-plugin", "paused-for-driver-upgrade", True),
        ("gpu.deploy.client", "custom_paused-for-driver-upgrade", True),
        ("gpu.deploy.device-plugin", "true", False),
        ("gpu.deploy.driver", "pre-installed", False),
        ("gpu.deploy.dcgm", "false", False),
        ("mig.config.state", "pending", True),
        ("mig.config.state", "rebooting", True),
        ("mig.config.state", "success", False),
        ("mig.config.state", "failed", False),
        ("gpu-driver-upgrade-state", "upgrade-required", False),
        ("gpu-driver-upgrade-state", "cordon-required", True),
        ("gpu-driver-upgrade-state", "pod-restart-required", True),
        ("gpu-driver-upgrade-state", "upgrade-done", False),
        ("gpu.workload.config", "vm-passthrough", True),
        ("gpu.workload.config", "container", False),
    ],
)
def test_the_gpu_operator_s_labels(label, value, lets_go):
    assert bool(maintenance_reason(Node(Metadata(labels={f"nvidia.com/{label}": value})))) == lets_go


def test_nvml_is_closed_during_a_cordon_and_the_gap_has_no_energy(roots, monkeypatch):
    answers, calls = nvml_stand_in.install(monkeypatch), []
    answers |= {"Init": lambda: calls.append("open"), "Shutdown": lambda: calls.append("close")}
    node, epochs = Node(Metadata(), NodeSpec(unschedulable=True)), EpochTracker()
    nvml = Nvml(Host(roots, gpu_maintenance=lambda: maintenance_reason(node), epochs=epochs))

    def sample():
        """The card draws 100 J between samples, whoever looks. Returns the GPU's joules, and its pod's."""
        answers["DeviceGetTotalEnergyConsumption"] += 100_000
        nvml.update()
        gpus = tuple(card.gpu for card in nvml.value or ())
        epoch = epochs.add(Sample(0, gpus=gpus, gpu_shares={0: {"pod": 1.0}} if gpus else {}))
        return [gpu.energy_joules for gpu in epoch.gpus()], epoch.pod_joules("pod")[1]

    assert (sample(), calls) == (([], None), [])
    node.spec.unschedulable = False
    assert [sample(), sample()] == [([0], 0), ([100], 100)]
    node.spec.unschedulable = True
    assert [sample(), sample()] == [([], None)] * 2
    assert (calls, nvml.message) == (["open", "close"], "NVML is closed while the node is cordoned")
    node.spec.unschedulable = False
    assert [sample(), sample()] == [([0], 0), ([100], 100)]
    assert calls == ["open", "close", "open"]
