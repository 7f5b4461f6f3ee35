"""What labels alone say of a node."""

import csv

import pytest

from tests.scheduler.builders import pod, profile
from tests.scheduler.power.fleet import Fleet, vm
from tests.shared_data import shared_data
from tools.catalogue import TARGET, derive


def model(kind=None, cpu="4", labels=None):
    return Fleet(vm("n", kind, cpu=cpu, labels=labels)).model()


def cpuid(vendor, family, number, *flags):
    found = {"cpu-model.vendor_id": vendor, "cpu-model.family": str(family), "cpu-model.id": str(number)}
    found |= {f"cpu-cpuid.{flag}": "true" for flag in flags}
    return {f"feature.node.kubernetes.io/{key}": value for key, value in found.items()}


def test_the_committed_catalogue_is_what_the_script_derives():
    assert {path.name: path.read_text() for path in TARGET.iterdir()} == derive(
        shared_data("power"), shared_data("cloud")
    )


def test_every_type_in_the_catalogue_finds_itself():
    with (TARGET / "instances.csv").open() as file:
        names = [row["name"] for row in csv.DictReader(file)]
    fleet = Fleet(*(vm(name, name, labels={"k8s.io/cloud-provider-aws": "x"}) for name in names))
    for name in names:
        found = fleet.model(name)
        assert found.origin.removesuffix(", CPU typical") == f"catalogue {name}"
        assert 0 < found.idle_watts < found.watts(0.5) < found.peak_watts


@pytest.mark.parametrize(
    ("kind", "labels", "origin"),
    [
        ("Standard_D4s_v3", {}, "standard_d4s_v3"),
        ("m7i.xlarge", {}, "m7i.xlarge as m6i.xlarge"),
        ("m7i-flex.xlarge", {}, "m7i-flex.xlarge as m6i.xlarge"),
        ("c7a.xlarge", {}, "c7a.xlarge as c5a.xlarge"),
        ("r8g.xlarge", {}, "r8g.xlarge as r6g.xlarge, CPU typical"),
        ("n4-highmem-4", {}, "n4-highmem-4 as n2-highmem-4"),
        ("n2d-custom-4-8192", {}, "n2d-custom-4-8192 as n2d-standard-4"),
        ("t2a-standard-4", {}, "t2a-standard-4 as t2d-standard-4, CPU typical"),
        ("Standard_D4ads_v5", {}, "standard_d4ads_v5 as standard_d4as_v4"),
        ("Standard_E8-4s_v4", {}, "standard_e8-4s_v4 as standard_e4s_v4"),
        (None, {"eks.amazonaws.com/compute-type": "fargate"}, "aws as m5.xlarge, CPU typical"),
        ("r650", cpuid("Intel", 6, 85), "Skylake"),
        (None, cpuid("Intel", 6, 85, "AVX512VNNI"), "Cascade Lake"),
        (None, cpuid("Intel", 6, 143), "Sapphire Rapids as Ice Lake"),
        (None, cpuid("AMD", 23, 49), "EPYC 2nd Gen"),
    ],
)
def test_the_labels_pick_the_entry_and_a_stand_in_says_so(kind, labels, origin):
    assert model(kind, labels=labels).origin == f"catalogue {origin}"


@pytest.mark.parametrize("kind", [None, "intel-16", "r650", "m1.small", "c3.small.x86", "s-2vcpu-4gb"])
def test_other_names_stay_unknown(kind):
    found = model(kind, labels=cpuid("AMD", 23, "many"))
    assert (found.origin, found.embodied_grams_per_second) == ("typical", None)


def test_an_m5_lies_between_the_two_published_estimates():
    # Cloud Carbon Footprint's, which leaves memory out, and Teads'.
    found = model("m5.large", cpu="2")
    assert 2 * 0.64 < found.idle_watts < 4.4
    assert 2 * 4.19 < found.peak_watts < 20


def test_embodied_carbon_is_the_share_of_the_host_over_four_years():
    expected = 1_610_790 * 2 / 96 / (4 * 365 * 86400)
    assert model("m5.large", cpu="2").embodied_grams_per_second == pytest.approx(expected, rel=1e-3)


def test_an_unknown_size_scales_by_vcpus():
    known, larger = model("m6i.32xlarge", cpu="128"), model("m7i.48xlarge", cpu="192")
    assert larger.peak_watts == pytest.approx(1.5 * known.peak_watts)
    assert larger.embodied_kg == pytest.approx(1.5 * known.embodied_kg)


@pytest.mark.parametrize(
    ("kind", "labels", "rated_watts"),
    [
        ("g4dn.xlarge", {}, 70),
        ("Standard_NC4as_T4_v3", {}, 70),
        ("p2.xlarge", {}, 150),
        ("a2-highgpu-1g", {"cloud.google.com/gke-accelerator": "nvidia-tesla-a100"}, 400),
        (None, {"nvidia.com/gpu.product": "Tesla-T4-SHARED"}, 70),
        ("g6.xlarge", {"nvidia.com/gpu.product": "NVIDIA-X1"}, 300),
    ],
)
def test_a_gpu_peaks_near_its_rated_power(kind, labels, rated_watts):
    assert model(kind, labels=labels).gpu_peak_watts == pytest.approx(rated_watts, rel=0.03)


def test_a_profile_overrides_only_what_it_states():
    fleet = Fleet(vm("n", "g4dn.xlarge", labels={"make": "m"}), profile("m", 90, 410))
    found = fleet.model()
    assert (found.origin, found.watts(0.5), round(found.gpu_peak_watts)) == ("PowerProfile m", 250, 71)
    assert fleet.curves.draw("cpu").per_cpu[fleet.row()] == 80
    fleet.add(profile("m", None, None, embodiedKg=1200, lifetimeYears=4, gpuIdleWatts=5, gpuPeakWatts=50))
    found = fleet.model()
    assert (found.origin, found.gpu_peak_watts) == ("catalogue g4dn.xlarge", 50)
    # The SCI specification's terms: 4 of 64 cores for two hours.
    assert found.embodied_grams_per_second * 7200 * 4 / 64 == pytest.approx(4.28, abs=0.005)


def test_with_no_configuration_the_most_efficient_type_wins_and_never_a_guess():
    fleet = Fleet(vm("a", "c6g.xlarge"), vm("b", "intel-16"), vm("c", "c3.xlarge"), vm("d", "c5a.xlarge"))
    assert fleet.place(pod("p")) == "d"
    assert Fleet(vm("a", "c6g.xlarge"), vm("c", "c3.xlarge")).place(pod("p")) == "c"
