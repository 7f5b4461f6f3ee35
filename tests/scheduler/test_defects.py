"""An exception that one object or one task provokes does not end the process."""

import asyncio
from types import SimpleNamespace

import msgspec
import pytest

from green_api import defects
from green_api.defects import ContainedTaskGroup, LogLimit, contained, keep_running
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import Page
from green_api.kube.watch import Watch
from green_api.objects.meta import Metadata, Part


@pytest.fixture(autouse=True)
def counted(monkeypatch):
    monkeypatch.setattr(defects, "_FIRST_RESTART_SECONDS", 0)
    monkeypatch.setattr(defects.DEFECTS, "_log_limit", LogLimit())
    monkeypatch.setattr(defects.DEFECTS, "count", (counted := []).append)
    return counted


def test_each_defect_is_counted_and_one_that_repeats_is_logged_once(counted, caplog):
    for name in "abc":
        with contained("decision", f"ns/{name}"):
            raise ZeroDivisionError

    assert counted == ["decision"] * 3
    [record] = caplog.records
    assert ("ns/a" in record.message, record.exc_info[0]) == (True, ZeroDivisionError)
    assert defects.DEFECTS.recent() == "decision ns/c: ZeroDivisionError()"


async def test_a_job_that_raises_is_started_again_and_its_neighbour_is_not(counted):
    starts = []

    async def shaky():
        starts.append("shaky")
        if starts.count("shaky") < 3:
            raise ValueError

    async def sound():
        starts.append("sound")

    await keep_running(shaky, sound)

    assert sorted(starts) == ["shaky"] * 3 + ["sound"]
    assert counted == ["task"] * 2


async def test_a_task_that_raises_ends_alone(counted):
    async def broken():
        raise ValueError

    async with ContainedTaskGroup() as tasks:
        tasks.create_task(broken())
        sound = tasks.create_task(asyncio.sleep(0.01, "done"))

    assert (sound.result(), counted) == ("done", ["task"])


async def test_advice_for_a_person_still_ends_the_process(counted):
    async def lacks_a_right():
        raise SetupError("grant it")

    with pytest.raises(ExceptionGroup) as raised:
        async with ContainedTaskGroup() as tasks:
            tasks.create_task(keep_running(lacks_a_right))

    assert raised.group_contains(SetupError)
    assert counted == []


class Touchy(Part):
    metadata: Metadata

    def __post_init__(self):
        if self.metadata.name == "undecodable":
            raise OverflowError


async def test_a_watch_skips_an_object_that_cannot_be_decoded_or_handled(counted):
    names, seen = ("undecodable", "unhandled", "sound"), []

    async def pages(*_):
        items = [{"metadata": {"name": name, "resourceVersion": "1"}} for name in names]
        yield msgspec.json.decode(msgspec.json.encode({"metadata": {}, "items": items}), type=Page)

    def changed(item):
        seen.append({"sound": "sound"}[item.metadata.name])

    await Watch(SimpleNamespace(pages=pages), kinds.NODES, Touchy, changed, print).sync()

    assert (seen, counted) == (["sound"], ["decode", "watch"])
