"""Who gets a GPU's energy, against the stand-in for NVML."""

import json

import psutil
import pynvml
import pytest

from tests.agent import nvml_stand_in
from tests.agent.nvml_stand_in import error
from tests.agent.trees import pod, write, write_usage

CHECKPOINT = "device-plugins/kubelet_internal_checkpoint"
OF_A, OF_B, OF_HOST, MPS_SERVER, HIDDEN = range(100, 105)


@pytest.fixture
def answers(monkeypatch, roots, sampling):
    for uid in "abc":
        sampling.pods.changed(pod(uid))
        write_usage(roots, uid, 0)
    processes = {
        f"{OF_A}/cgroup": "0::/../../kubepods-burstable-poda.slice/cri-containerd-1f.scope",
        f"{OF_B}/cgroup": "5:cpuset:/kubepods/burstable/podb/1f\n0::/",
        f"{OF_HOST}/cgroup": "0::/system.slice/podman.service",
        f"{MPS_SERVER}/cgroup": "0::/kubepods/burstable/podc/1f",
        f"{MPS_SERVER}/stat": f"{MPS_SERVER} (nvidia-cuda-mps) S{' 0' * 49}",
        f"{MPS_SERVER}/cmdline": "nvidia-cuda-mps-server",
        f"{OF_A}/stat": f"{OF_A} (python) S{' 0' * 49}",
        "stat": "btime 0",
    }
    write(roots.proc, processes)
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(roots.proc))
    return nvml_stand_in.install(monkeypatch)


def allocate(roots, devices):
    entries = [
        {"PodUID": uid, "ResourceName": "nvidia.com/gpu", "DeviceIDs": {"-1": [device]}}
        for uid, device in devices.items()
    ]
    write(roots.kubelet, {CHECKPOINT: json.dumps({"Data": {"PodDeviceEntries": entries}, "Checksum": 1})})


def running(*pids):
    return [pynvml.c_nvmlProcessInfo_t(pid=pid) for pid in pids]


async def shares_of_420_joules(sampling, answers):
    await sampling.read()
    answers["DeviceGetTotalEnergyConsumption"] += 420_000
    reading = await sampling.read()
    assert all(pod.energy_joules == pod.gpu_energy_joules for pod in reading.pods)
    shares = {pod.uid: pod.gpu_energy_joules for pod in reading.pods}
    return {
        uid: joules
        for uid, joules in (shares | {"nobody": reading.shares.unclaimed_gpu_joules}).items()
        if joules
    }


SHARED = {"a": "GPU-1::0", "b": "GPU-1::1"}


@pytest.mark.parametrize(
    ("devices", "use", "expected"),
    [
        pytest.param({}, {}, {"nobody": 420}, id="free"),
        pytest.param({"a": "GPU-1", "b": "GPU-2"}, {}, {"a": 420}, id="exclusive and idle"),
        pytest.param({"a": "GPU-1", "gone": "GPU-1"}, {}, {"a": 420}, id="a stale checkpoint"),
        pytest.param({"a": "GPU-1"}, {HIDDEN: 90}, {"a": 420}, id="hidden processes"),
        pytest.param(SHARED, {}, {"a": 210, "b": 210}, id="time-shared and idle"),
        pytest.param(SHARED, {OF_A: 60, OF_B: 20}, {"a": 315, "b": 105}, id="time-shared"),
        pytest.param({"a": "nvidia3/vgpu0", "b": "nvidia3/vgpu1"}, {}, {"a": 210, "b": 210}, id="GKE"),
        pytest.param(SHARED, {MPS_SERVER: 90}, {"a": 210, "b": 210}, id="MPS"),
        pytest.param({}, {OF_B: 10, OF_HOST: 30}, {"b": 105, "nobody": 315}, id="used but not held"),
    ],
)
async def test_a_whole_card(roots, sampling, answers, devices, use, expected):
    allocate(roots, devices)
    answers["DeviceGetComputeRunningProcesses"] = running(*use)
    answers["DeviceGetProcessUtilization"] = lambda _, since: (
        [pynvml.c_nvmlProcessUtilizationSample_t(pid, since + 1, percent) for pid, percent in use.items()]
        or error("NOT_FOUND")
    )
    assert await shares_of_420_joules(sampling, answers) == expected


@pytest.mark.parametrize(
    "code", ["NOT_SUPPORTED", "NO_PERMISSION", "FUNCTION_NOT_FOUND", "INSUFFICIENT_SIZE"]
)
async def test_without_use_or_checkpoint_processes_share_equally(roots, sampling, answers, code):
    write(roots.kubelet, {CHECKPOINT: "{"})
    answers["DeviceGetProcessUtilization"] = error(code)
    answers["DeviceGetComputeRunningProcesses"] = running(OF_A, MPS_SERVER)
    answers["DeviceGetMPSComputeRunningProcesses"] = running(OF_B)
    assert await shares_of_420_joules(sampling, answers) == {"a": 210, "b": 210}
    assert [sampling.sampler.latest.sensors[name] for name in ("nvml", "gpuPods")] == ["ok", "failing"]


async def test_mig_goes_by_slice_size(roots, sampling, answers):
    """An A100 as 3g, 2g, 1g and 1g. The last is free, and one is known only by its process."""
    multiprocessors = {0: 42, 1: 28, 4: 14, 6: 14}
    allocate(roots, {"a": "MIG-0", "c": "nvidia3/gi11"})
    answers |= {
        "DeviceGetMigMode": [1, 1],
        "DeviceGetMaxMigDeviceCount": 7,
        "DeviceGetMigDeviceHandleByIndex": lambda _, at: at if at in multiprocessors else error("NOT_FOUND"),
        "DeviceGetUUID": lambda device: "GPU-1" if device == "card" else f"MIG-{device}",
        "DeviceGetGpuInstanceId": lambda device: 10 + device,
        "DeviceGetAttributes": lambda device: pynvml.c_nvmlDeviceAttributes(multiprocessors[device]),
        "DeviceGetComputeRunningProcesses": lambda device: running(OF_B) if device == 4 else [],
        "DeviceGetMPSComputeRunningProcesses": error("NO_PERMISSION"),
        "DeviceGetUtilizationRates": error("NOT_SUPPORTED"),
        "DeviceGetProcessUtilization": error("NOT_SUPPORTED"),
    }
    assert await shares_of_420_joules(sampling, answers) == {"a": 180, "c": 120, "b": 60, "nobody": 60}
