"""The CronJob controller's dialect. `e2e/test_cron.py` compares it with the controller itself."""

import pytest

from green_api.times import format_time, parse_time
from green_scheduler.core.model.cron import Cron
from green_scheduler.core.model.decisions import Defer
from tests.scheduler.builders import workload
from tests.scheduler.deferral.day import MIDNIGHT, Day, job, task


def runs(schedule, zone, start, end):
    cron, moment, found = Cron(schedule, zone, overlaps=True), parse_time(start) - 1, []
    while (moment := cron.next_run(moment)) and moment < parse_time(end):
        found.append(format_time(moment))
    return found


@pytest.mark.parametrize(
    ("schedule", "count"),
    [
        ("0 1 * * 1-1", 52),
        ("0 1 5-5 * *", 12),
        ("0 3,15, * * *", 730),
        ("0 ,3,,15 * * *", 730),
        ("0 1 * JAN-jan Mon-MON", 5),
        ("0 1 1-31 * 1", 365),  # a range is a restriction, however wide, so either kind of day will do
        ("0 1 * * 0-6/7", 53),
        ("0 1 13 * 0-6", 365),
        ("0 1 */1 * 1", 52),
        ("0 1 *,5 * 1", 52),
        ("0 1 ?/31 * ?", 12),
        ("+0 023/5 * * *", 365),
        ("0\t1  * * *", 365),
        ("@every 87600m30.5s", 5),
    ],
)
def test_runs_in_2023(schedule, count):
    assert len(runs(schedule, None, "2023-01-01", "2024-01-01")) == count


@pytest.mark.parametrize(
    "schedule",
    [
        "0 1 * * 7",
        "0 22-2 * * *",
        "0 1 L * *",
        "0 1 * * 1#2",
        "0 0 1 * * *",
        "*/0 * * * *",
        "@every 1d",
        "@DAILY",
        ", * * * *",
        "0 0 31 2 *",
    ],
)
def test_what_the_controller_refuses_or_never_runs_has_no_next_run(schedule):
    assert Cron(schedule, None, overlaps=True).next_run(MIDNIGHT) is None


def test_a_skipped_time_has_no_run_and_a_repeated_one_has_two():
    spring = runs("30 2 * * *", "Europe/Berlin", "2030-03-30", "2030-04-02")
    autumn = runs("30 2 * * *", "Europe/Berlin", "2030-10-27", "2030-10-28")
    assert spring == ["2030-03-30T01:30:00Z", "2030-04-01T00:30:00Z"]
    assert autumn == ["2030-10-27T00:30:00Z", "2030-10-27T01:30:00Z"]


def test_the_search_ends_where_a_whole_day_was_skipped():
    assert Cron("0 0 1 * *", "Pacific/Apia", True).next_run(parse_time("2011-12-20")) in (
        None,
        parse_time("2012-01-01T00:00+14:00"),
    )


@pytest.mark.parametrize(
    ("schedule", "run"),
    [
        ("30 3 * * *", "2030-10-26T03:30+02:00"),  # the next day has 25 hours
        ("30 3 * * *", "2030-03-30T03:30+01:00"),
        ("30 2 * * *", "2030-03-30T02:30+01:00"),  # the next day has no 02:30
    ],
)
def test_auto_gives_a_daily_run_eight_hours_also_when_the_clocks_change(schedule, run):
    hour = (parse_time(run) - MIDNIGHT) / 3600
    cron = workload("CronJob", "c", {"max-delay": "auto"}, schedule=schedule, timeZone="Europe/Berlin")
    day, owner = Day(None, hour=hour), job("c-1", owner=cron)
    day.forecast([400] * int(hour + 3) + [100] * 48)

    day.add(cron, owner, task("p", None, "10m", owner=owner))

    assert day.all(Defer, "p")[-1].timing.latest - day.now == 8 * 3600


def test_a_flood_of_schedules_is_not_read():
    assert Cron("0 1 * * *", None, True, ("0 2 * * *",) * 31).next_run(MIDNIGHT) == MIDNIGHT + 3600
    assert Cron("0 1 * * *", None, True, ("0 2 * * *",) * 32).next_run(MIDNIGHT) is None
    assert Cron("0," * 600 + " 1 * * *", None, True).next_run(MIDNIGHT) is None
