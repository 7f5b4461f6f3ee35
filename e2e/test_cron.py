"""Our reading of schedules against the real API server and CronJob controller.

The controller's clock cannot be set. But it starts the most recent run that it has missed, and writes the
time of that run on the Job. So each CronJob is told that it last ran at a chosen moment in the past.
"""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_api.times import format_time, parse_time
from green_scheduler.core.model.cron import Cron
from green_sim.sandbox.manifests import pod
from tests.manifests import cron_job

HOUR, DAY = 3600, 86400
SCHEDULED = "batch.kubernetes.io/cronjob-scheduled-timestamp"
# With changes of an hour at night, at midnight, and of half an hour. Each pair has one in each hemisphere.
ZONES = (
    ("Europe/Berlin", "Australia/Sydney"),
    ("America/New_York", "Pacific/Auckland"),
    ("America/Havana", "America/Santiago"),
    ("Africa/Cairo", "Australia/Lord_Howe"),
)


def offset(moment, zone):
    return datetime.fromtimestamp(moment, ZoneInfo(zone)).utcoffset()


def clock_changes(zone, now):
    """Within the last ten months, so that the same date has not come again: the half hour after each."""
    for day in range(int(now // DAY - 300) * DAY, int(now - 3 * DAY), DAY):
        if (before := offset(day, zone)) != offset(day + DAY, zone):
            yield next(t for t in range(day, day + DAY + 1, 1800) if offset(t, zone) != before)


def around_clock_changes(now):
    """Each case is a schedule, its zone and its last run."""
    for zone in (zone for pair in ZONES for zone in pair):
        for change in clock_changes(zone, now):
            # The time that the clocks skip or repeat, and the day before.
            wall = datetime.fromtimestamp(
                change + 900 + min(offset(change - 1, zone), offset(change, zone)).total_seconds(),
                UTC,
            )
            eve = wall - timedelta(days=1)
            on_the_day = f"{wall.minute} {wall.hour} {wall.day} {wall.month} *"
            # Where it is repeated, the first one has run, so the second is due.
            if offset(change, zone) < offset(change - 1, zone):
                yield on_the_day, zone, change - 1
            # Where it is skipped, the run of the day before stays the most recent.
            elif eve.month == wall.month:
                yield f"{wall.minute} {wall.hour} {eve.day},{wall.day} {wall.month} *", zone, change - 2 * DAY
            yield f"0 12 {wall.day} {wall.month} *", zone, change - 3 * DAY


def most_recent(schedule, zone, last, now):
    cron, run = Cron(schedule, zone, overlaps=True), None
    while (last := cron.next_run(last)) and last <= now:
        run = last
    return run


@pytest.mark.slow
async def test_the_controller_starts_the_run_that_we_expect(cluster):
    now = time.time()
    hour = (int(now // HOUR) + 12) % 24  # far from the present, so that no run comes due during the test
    weekday, day = (int(now // DAY) + 1) % 7, datetime.fromtimestamp(now - 10 * DAY, UTC).day
    dialect = (
        f"0 {hour} * * {weekday}-{weekday}",
        f"0 {hour} {day}-{day} * *",
        f"0 {hour}, * * *",
        f"0 {hour} */1 * {weekday}",
        f"0 {hour} *,{day} * {weekday}",
        f"0 {hour} 1-31 * {weekday}",
        f"0 {hour} ? * {weekday}/7",
        "@every 100h0.5s",
    )
    # From a run, with room for one more or two: the controller takes a short cut over many missed runs.
    cases = [(each, "UTC", now // 1 - (33 if f" {day}-" in each else 8) * DAY) for each in dialect]
    cases += around_clock_changes(now)
    expected = {f"c{n}": (*case, most_recent(*case, now)) for n, case in enumerate(cases)}
    expected = {name: case for name, case in expected.items() if case[-1]}
    assert len(expected) > len(dialect) + len(ZONES)

    async def started(name, schedule, zone, last, _):
        made, key = cron_job(pod(name), schedule, timeZone=zone, suspend=True), f"{cluster.namespace}/{name}"
        made["spec"]["jobTemplate"] |= {"metadata": {"labels": {"of": name}}}
        made["spec"]["jobTemplate"]["spec"]["suspend"] = True
        await cluster.create(made)
        patch = cluster.plane.client.patch
        await patch(kinds.CRON_JOBS, key, {"status": {"lastScheduleTime": format_time(last)}}, "status")
        await patch(kinds.CRON_JOBS, key, {"spec": {"suspend": False}})
        [job] = await cluster.until(
            f"a run of {schedule} in {zone}", lambda: cluster.all(kinds.JOBS, labelSelector=f"of={name}")
        )
        return schedule, zone, last, parse_time(job["metadata"]["annotations"][SCHEDULED])

    assert await asyncio.gather(*(started(name, *case) for name, case in expected.items())) == list(
        expected.values()
    )


async def test_we_read_just_the_schedules_that_the_api_server_accepts(cluster):
    async def is_accepted(schedule):
        path = kinds.CRON_JOBS.path(f"{cluster.namespace}/")
        try:
            await cluster.plane.client.request(
                "POST", path, cron_job(pod("c"), schedule), params={"dryRun": "All"}
            )
        except ApiError as error:
            if "spec.schedule" not in str(error):
                raise
            return False
        return True

    fields = (
        "3,15, ,3 1-1 5-1 7 0-7 6 +1 01 -1 1- 1/2 1/0 1/2/3 1-2-3 *-3 ?/2 L 1#2 MON mon-Fri monday 1_0 1-*"
    )
    others = "@daily", "@DAILY", "@reboot", "@every 1.5h", "@every 1d", "@every 5", "0 0 * *", "0 0 0 * * *"
    schedules = [
        *(f"0 0 * * {field}" for field in fields.split()),
        *(f"0 {field} * * *" for field in fields.split()),
        *others,
    ]

    accepted = {schedule: await is_accepted(schedule) for schedule in schedules}

    assert {each: Cron(each, None, True).next_run(time.time()) is not None for each in schedules} == accepted
