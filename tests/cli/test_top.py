"""`kubectl green top` shows what is not measured as unknown."""

import pytest

from green_api.readings import Gpu, PodReading, Power, PowerZone, Reading, Shares
from kubectl_green.top import _node_row, rates_between

RAPL_AT_200 = (PowerZone("package-0", True, 0, watts=200),)


@pytest.mark.parametrize(
    ("power", "gpus", "shown"),
    [
        (Power(300, "acpi", zones=RAPL_AT_200), (), (300, "acpi")),
        (Power(20, "acpi", zones=RAPL_AT_200), (), (200, "rapl")),
        (Power(200, "ipmi"), (Gpu(watts=400),), (None, None)),
        (Power(200, "rapl", zones=RAPL_AT_200), (Gpu(watts=400),), (200, "rapl")),
        (Power(0, "rapl"), (), (None, "rapl")),
    ],
)
def test_a_nodes_power(power, gpus, shown):
    row = _node_row("n", None, Reading("n", "", "e", power=power, gpus=gpus))
    assert (row.watts, row.power_source) == shown


@pytest.mark.parametrize(("rapl_joules", "watts"), [(150, 0), (100, None), (None, None)])
def test_a_pod_draws_nothing_only_if_the_node_was_measured_meanwhile(rapl_joules, watts):
    def reading(seconds, joules):
        pods, power = (PodReading("p", 5, 40),), Power(zones=RAPL_AT_200)
        return {"n": Reading("n", "", "e", seconds, power=power, pods=pods, shares=Shares(joules))}

    assert rates_between(reading(10, 100), reading(12, rapl_joules))["p"].watts == watts
