"""Which devices of a ResourceSlice are GPUs, and how many cards they are."""

import msgspec
import pytest

from e2e.device_steps import device
from green_api.gpu_devices import claimable, gpu_devices, selects_gpus
from green_api.objects.devices import SliceSpec
from tests.gpu_drivers import AMD, amd_card, amd_partition, card, mig, offer

BUS = {"resource.kubernetes.io/pciBusID": "0000:3b:00.0"}


@pytest.mark.parametrize(
    ("slices", "expected"),
    [
        pytest.param([offer("n", 8)], (8, 8, 1), id="whole cards"),
        pytest.param([offer("n", [mig(0, "1g.5gb", at) for at in range(7)])], (7, 1, 1 / 7), id="MIG"),
        pytest.param([offer("n", [card(0), mig(1, "3g.20gb", 0)])], (2, 2, 5 / 7), id="mixed"),
        pytest.param([offer("n", [card(0), mig(0, "3g.20gb", 0)])], (1, 1, 1), id="whole or in slices"),
        pytest.param(
            [offer("n", [card(0, **BUS), device("gpu-vfio-0", type="vfio", uuid="made-up", **BUS)])],
            (1, 1, 1),
            id="once more for passthrough",
        ),
        pytest.param([offer("n", [amd_card(0, "a"), amd_card(1, "b")], AMD)], (2, 2, 1), id="AMD"),
        pytest.param([offer("n", [amd_partition(n, "a") for n in range(8)], AMD)], (8, 1, 1 / 8), id="CPX"),
        pytest.param(
            [offer("n", [device("a"), device("b")], "gpu.intel.com")], (2, 2, 1), id="no attributes"
        ),
        pytest.param([offer("n", 8), offer("n", 2, generation=2)], (2, 2, 1), id="an old generation"),
        pytest.param([offer("n", [device("channel-0")], "compute-domain.nvidia.com")], None, id="no GPU"),
    ],
)
def test_a_node_s_devices_cards_and_mean_size(slices, expected):
    found = claimable(gpu_devices([msgspec.convert(each["spec"], SliceSpec) for each in slices]).values())
    assert (found and found[:3]) == (expected and pytest.approx(expected))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig'", True),
        ('"gpu.amd.com"==device.driver', True),
        ("device.driver in ['dra.net', 'gpu.intel.com']", True),
        ("device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) >= 0", True),
        ("device.driver == 'compute-domain.nvidia.com'", False),
        ("device.driver != 'gpu.nvidia.com'", False),
        ("device.attributes['dra.net'].name == 'gpu0rdma0'", False),
    ],
)
def test_a_selector_that_names_a_gpu_s_driver(expression, expected):
    assert selects_gpus([expression]) is expected
