"""Whole-node power, against stand-ins."""

import asyncio
import dataclasses
import fcntl
import threading
import time

import pytest

from green_agent.meters import redfish
from green_agent.meters.ipmi import Ipmi
from green_agent.meters.meter import Meter
from green_agent.sensors.hwmon import Acpi
from green_sim.sandbox.processes import until
from tests.agent.bmc_stand_ins import (
    CHASSIS,
    PASSWORD,
    SERVER,
    ipmi_stand_in,
    link,
    openbmc,
    redfish_stand_in,
)
from tests.agent.trees import write


def outcome(read_watts):
    """The watts, or else the sensor's state."""
    meter = Meter("test", read_watts, interval=60)
    meter.reader.update()
    assert PASSWORD not in (meter.reader.message or "")
    power = meter.power(time.monotonic())
    return power.watts if power else meter.reader.health


@pytest.mark.parametrize(
    ("home", "name", "microwatts", "expected"),
    [
        (".", "power_meter", 212_500_000, 212.5),
        ("device", "power_meter", 212_500_000, 212.5),
        (".", "amdgpu", 30_000_000, "absent"),
        (".", "power_meter", 0, "failing"),
        (".", "power_meter", 4_294_967_295_000, "failing"),
        (".", "power_meter", 60 * 10**12, "failing"),
    ],
)
def test_acpi(roots, home, name, microwatts, expected):
    write(roots.sys / "class/hwmon/hwmon3" / home, {"name": name, "power1_average": microwatts})
    assert outcome(Acpi(roots).watts) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("00 dc 2c01 5000 f401 c800 11223344 e8030000 40", 300),
        ("00 dc 2c01 5000 f401 c800 11223344 e8030000 00", "absent"),
        ("00 dc ffff 5000 f401 c800 11223344 e8030000 40", "failing"),
        ("00 dc 2c01", "failing"),
        ("c1", "absent"),
        ("c3", "failing"),
    ],
    ids=["300 W", "deactivated", "unknown", "cut short", "no DCMI", "timed out"],
)
def test_ipmi(roots, tmp_path, monkeypatch, reply, expected):
    write(tmp_path, {"sys/class/ipmi/ipmi0/dev": "239:0", "ipmi0": ""})
    monkeypatch.setattr(fcntl, "ioctl", ipmi_stand_in(bytes.fromhex(reply)))
    assert outcome(Ipmi(roots, tmp_path / "ipmi0").watts) == expected


def test_ipmi_tells_no_bmc_from_a_missing_mount(roots, tmp_path):
    ipmi = Ipmi(roots, tmp_path / "ipmi0")
    assert outcome(ipmi.watts) == "absent"
    write(roots.sys, {"class/ipmi/ipmi0/dev": "239:0"})
    assert outcome(ipmi.watts) == "denied"


@pytest.fixture
def bmc(tmp_path):
    with redfish_stand_in(tmp_path) as bmc:
        yield bmc


def redfish_outcome(bmc, path="", **changes):
    settings = redfish.Bmc(redfish.parse_url(bmc.url + path), bmc.credentials, bmc.authority)
    return outcome(redfish.Redfish(dataclasses.replace(settings, **changes)).watts)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 344),
        ({f"{SERVER}/EnvironmentMetrics": 404}, 340),
        ({f"{SERVER}/EnvironmentMetrics": {"PowerWatts": {"Reading": None}}}, 340),
        ({f"{SERVER}/EnvironmentMetrics": {}, f"{SERVER}/Power": {"PowerControl": []}}, "failing"),
        ({f"{SERVER}/EnvironmentMetrics": 302}, "failing"),
        ({SERVER: {"Power": link(f"{SERVER}/Power")}}, "failing"),
        ({CHASSIS: 503}, "failing"),
    ],
    ids=["new schema", "old schema", "null", "no power", "redirect", "which chassis is unclear", "busy"],
)
def test_redfish(bmc, changes, expected):
    bmc.resources.update(changes)
    assert redfish_outcome(bmc) == expected


CARD, SLED = {"ChassisType": "Card"}, {"ChassisType": "Sled"}
INSIDE = {"Links": {"ContainedBy": link(f"{CHASSIS}/box")}}


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        (openbmc(backplane=(None, {}), board=(344, {}), panel=(None, {})), 344),
        (openbmc(riser=(0, {}), board=(344, {})), 344),
        (openbmc(gpu=(90, CARD), board=(344, {})), 344),
        (openbmc(gpu=(90, CARD), board=(None, {})), "failing"),
        (openbmc(board=(300, INSIDE), box=(344, {})), 344),
        (openbmc(box=(4000, {}), sled=(344, SLED | INSIDE)), 344),
        (openbmc(board=(344, {}), box=(344, {})), 344),
        (openbmc(board=(300, {}), box=(344, {})), "failing"),
        (openbmc(riser=(None, {}), board=(344, {})) | {f"{CHASSIS}/riser/Power": 500}, 344),
        (
            openbmc(riser=(None, {}), board=(None, {}))
            | {f"{CHASSIS}/board/Power": {"PowerControl": [{"PowerConsumedWatts": 340}]}},
            340,
        ),
    ],
    ids=[
        "one has a sensor",
        "one reads zero",
        "a card has its own",
        "only a card has one",
        "a board in the box",
        "a sled in the box",
        "two show one sensor",
        "which is unclear",
        "one is broken",
        "old schema",
    ],
)
def test_openbmc_gives_every_chassis_the_same_links(bmc, resources, expected):
    bmc.resources.update(resources)
    assert redfish_outcome(bmc) == expected


def test_redfish_settings(bmc):
    assert redfish_outcome(bmc, f"{CHASSIS}/Enclosure") == 4000
    assert redfish_outcome(bmc, authority=None) == "failing"
    assert redfish_outcome(bmc, authority=None, verify=False) == 344
    bmc.credentials.write_text("monitor:wrong")
    assert redfish_outcome(bmc) == "denied"


@pytest.mark.parametrize("url", ["http://127.0.0.1", f"https://monitor:{PASSWORD}@127.0.0.1", "127.0.0.1"])
def test_a_url_that_would_expose_the_password_is_refused(url):
    with pytest.raises(ValueError, match="expected https") as refusal:
        redfish.parse_url(url)
    assert PASSWORD not in str(refusal.value)


async def test_a_meter_that_hangs_holds_up_nothing_and_its_last_watts_lapse():
    answers = threading.Semaphore(1)
    meter = Meter("test", lambda: answers.acquire() and 250, interval=0.01)
    task = asyncio.create_task(meter.run())
    began = time.monotonic()
    await until("an answer", lambda: meter.power(began) == ("test", 250))
    await until("the answer to lapse", lambda: not meter.power(time.monotonic()))
    task.cancel()
    answers.release()
