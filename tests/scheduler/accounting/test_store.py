"""The totals and the checkpoint in ConfigMaps."""

import random
from copy import deepcopy
from datetime import date, timedelta

import pytest

from green_api.stored.checkpoint import Checkpoint, StoredNode, StoredPod
from green_api.stored.config_maps import weeks_reader
from green_api.stored.totals import IDLE, Day, Figures, Group, Row
from green_scheduler.core.controllers.accounting.totals import Totals
from green_scheduler.operator.persistence.checkpoints import CheckpointStore
from tests.scheduler.accounting.config_maps import ConfigMaps

MONDAY = "2026-03-02"


def number(day):
    return (date.fromisoformat(day) - date(1970, 1, 1)).days


def checkpoint(joules_by_day, watermark=1.0, nodes=()):
    days = [Day(number(day), {IDLE: Row(Figures(joules))}) for day, joules in joules_by_day.items()]
    return Checkpoint(watermark, days, dict(nodes))


def large(watermark):
    """It takes three ConfigMaps."""
    uid = random.Random(watermark).randbytes(500_000).hex()
    node = StoredNode(0, {"": StoredPod(uid, "", IDLE, 0, 0, 0)})
    return checkpoint({MONDAY: watermark}, watermark, {"n": node})


async def started(api):
    store = CheckpointStore(api, "green-system", "green")
    return store, await store.load()


async def complete(store, totals):
    async for monday, days in store.readable_weeks(totals.partial_weeks()):
        totals.complete(monday, days)


async def stored_weeks(api):
    return await weeks_reader(api, "green-system", "green").load()


async def joules_by_week(api):
    weeks = (await stored_weeks(api)).items()
    return {name: {day.date: day.rows[IDLE].figures.joules for day in week.days} for name, week in weeks}


@pytest.fixture
def api():
    return ConfigMaps()


async def test_a_torn_checkpoint_falls_back_to_the_one_before(api):
    store, found = await started(api)
    assert found is None
    for watermark in (1, 2):
        assert await store.save(large(watermark))
    api.refused = {"green-books-a1", "green-books-b1"}
    await store.save(large(3))

    store, found = await started(api)
    assert found == large(2)

    api.refused.clear()
    await store.save(small := checkpoint({MONDAY: 4}))
    assert (await started(api))[1] == small
    assert len([name for name in api.items if "books" in name]) == 3 + 1, "spare parts are deleted"


async def test_a_week_runs_from_monday_to_sunday_and_stays_once_it_is_closed(api):
    store, _ = await started(api)
    await store.save(checkpoint({"2026-02-23": 1, "2026-03-01": 2, MONDAY: 3}))
    await store.save(checkpoint({MONDAY: 4, "2026-03-03": 5}))

    assert await joules_by_week(api) == {
        "2026-02-23": {"2026-02-23": 1, "2026-03-01": 2},
        MONDAY: {MONDAY: 4, "2026-03-03": 5},
    }


async def test_weeks_beyond_25_months_are_deleted(api):
    store, _ = await started(api)
    for ago in range(120, -1, -1):
        await store.save(checkpoint({str(date.fromisoformat(MONDAY) - timedelta(weeks=ago)): 1}))

    kept = list(await stored_weeks(api))
    assert "2024-01-02" < kept[0] <= "2024-02-02", "25 months, and less than 26"
    assert kept[-1] == MONDAY


async def test_an_oversized_week_is_folded_to_fit_and_loses_only_names(api):
    dice = random.Random(1)

    def rows():
        groups = (Group(f"ns-{n % 10}", dice.randbytes(20).hex(), "") for n in range(2000))
        return {group: Row(Figures(2.0, dice.random(), 0, dice.random()), pods=1) for group in groups}

    store, _ = await started(api)
    assert await store.save(Checkpoint(1, [Day(number(MONDAY) + n, rows(), 60) for n in range(7)], {}))

    assert max(len(item["binaryData"]["packed"]) for item in api.items.values()) <= 256 * 1024
    days = (await stored_weeks(api))[MONDAY].days
    assert len(days) == 7
    for day in days:
        own = [row for group, row in day.rows.items() if group.namespace == "ns-3"]
        assert 1 < len(own) < 200
        assert (sum(row.figures.joules for row in own), sum(row.pods for row in own)) == (400, 200)
        assert day.accounted_seconds == 60


@pytest.mark.parametrize(
    ("name", "topic"), [("green-books-b0", "books"), (f"green-totals-{MONDAY}", "totals")]
)
@pytest.mark.parametrize("has_checkpoint", [False, True])
async def test_a_newer_format_is_left_alone(api, name, topic, has_checkpoint):
    if has_checkpoint:
        store, _ = await started(api)
        for _ in range(2):
            await store.save(checkpoint({MONDAY: 1}))
    api.add(name, topic, b"from a later release", version=2)
    before = deepcopy(api.items[name])

    store, _ = await started(api)
    if not has_checkpoint:
        assert not await store.week(number(MONDAY))
    assert await store.save(checkpoint({MONDAY: 2})), "else no day would ever leave memory"

    assert api.items[name] == before


@pytest.mark.parametrize("version", [1, 2], ids=["damaged", "of a later release"])
async def test_a_week_that_cannot_be_read_is_stored_again_once_it_is_deleted(api, version):
    store, _ = await started(api)
    await store.save(checkpoint({MONDAY: 1}))
    api.add(name := f"green-totals-{MONDAY}", "totals", b"garbage", version)
    store, _ = await started(api)
    await store.save(checkpoint({MONDAY: 2}))
    assert api.items[name]["binaryData"]["packed"] == b"garbage", "someone may want to mend it"

    del api.items[name]
    await store.save(checkpoint({MONDAY: 3}))

    assert await joules_by_week(api) == {MONDAY: {MONDAY: 3}}
    assert not store.blocked_weeks()


async def test_a_week_that_is_mended_is_added_to_although_no_checkpoint_held_it(api):
    async def save(store, totals):
        await complete(store, totals)
        await store.save(Checkpoint(2, totals.days(), {}, [], sorted(totals.partial_weeks())))

    await (await started(api))[0].save(checkpoint({MONDAY: 1000}))
    good = api.items[name := f"green-totals-{MONDAY}"]
    api.items.clear()
    api.add(name, "totals", b"garbage")
    totals = Totals()
    totals.add(number(MONDAY) * 86_400, IDLE, Row(Figures(joules=5)))
    await save((await started(api))[0], totals)

    api.items[name] = good
    (store, restored), totals = await started(api), Totals()
    totals.restore(restored.days, restored.partial_weeks)
    await save(store, totals)
    await save(store, totals)

    assert await joules_by_week(api) == {MONDAY: {MONDAY: 1005}}


async def test_a_week_that_could_not_be_stored_is_kept_for_a_month_after_its_end(api):
    api.add(f"green-totals-{MONDAY}", "totals", b"garbage")
    store, totals = (await started(api))[0], Totals()
    totals.add(number(MONDAY) * 86_400, IDLE, Row(Figures(joules=5)))
    await complete(store, totals)
    totals.retire((number(MONDAY) + 30) * 86_400, store.blocked_weeks())
    assert [day.number for day in totals.days()] == [number(MONDAY)]
    totals.retire((number(MONDAY) + 40) * 86_400, store.blocked_weeks())
    assert not totals.days()


@pytest.mark.parametrize("side", "ab")
async def test_a_damaged_checkpoint_does_not_stop_the_later_ones(api, side):
    api.add(f"green-books-{side}0", "books", b"garbage")
    store, _ = await started(api)
    for watermark in (1, 2, 3):
        await store.save(checkpoint({MONDAY: watermark}, watermark))
    assert (await started(api))[1].watermark == 3
