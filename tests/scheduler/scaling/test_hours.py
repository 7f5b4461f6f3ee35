"""Weekly windows. The expected times were worked out from a calendar."""

import math
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from green_api.resources.windows import Window
from green_api.times import format_time, parse_time
from green_scheduler.core.model import hours

BERLIN = {"timeZone": "Europe/Berlin"}
OFFICE = {"days": ["Mon-Fri"], "start": "08:00", "end": "19:00", **BERLIN}


def windows(*fields):
    return tuple(map(Window.model_validate, fields))


@pytest.mark.parametrize(
    ("days", "meant"),
    [
        ([], "0123456"),
        (["Mon", "tue", "WEDNESDAY", "Thurs"], "0123"),
        (["Mon-Fri"], "01234"),
        (["friday - monday"], "0456"),
        (["Weekdays"], "01234"),
        (["weekend", "Sat", "Wed"], "256"),
    ],
)
def test_days_are_read_as_people_type_them(days, meant):
    assert Window(days=days).weekdays() == set(map(int, meant))


@pytest.mark.parametrize("day", ["", "M", "Mo", "Monkey", "Mon,Tue", "Mon-", "1", "week"])
def test_what_is_no_day_is_refused(day):
    with pytest.raises(ValidationError):
        Window(days=[day])


# 2030-03-29 and 2030-10-25 are Fridays, and the clocks in Berlin change on the Sunday after each.
@pytest.mark.parametrize(
    ("fields", "now", "start", "end"),
    [
        ([OFFICE], "03-29T17:59", "03-29T07:00", "03-29T18:00"),
        ([OFFICE], "03-29T18:00", "04-01T06:00", "04-01T17:00"),
        ([OFFICE], "10-26T12:00", "10-28T07:00", "10-28T18:00"),
        ([{"days": ["Fri"], "start": "22:00", "end": "6:00"}], "03-30T05:00", "03-29T22:00", "03-30T06:00"),
        ([{"days": ["Fri"], "start": "22:00", "end": "6:00"}], "03-30T06:00", "04-05T22:00", "04-06T06:00"),
        ([{"days": ["Mon-Fri"]}], "03-30T00:00", "04-01T00:00", "04-06T00:00"),
        ([{"days": ["Sun"], **BERLIN}], "10-25T00:00", "10-26T22:00", "10-27T23:00"),
        ([{"start": "18:00", "end": "24:00"}, {"end": "2:00"}], "03-29T12:00", "03-29T18:00", "03-30T02:00"),
        ([OFFICE, OFFICE | {"timeZone": "America/New_York"}], "03-29T08:00", "03-29T07:00", "03-29T23:00"),
        ([{"days": ["Mon"], "timeZone": "Pacific/Kiritimati"}], "03-29T00:00", "03-31T10:00", "04-01T10:00"),
        ([{"start": "02:30", "end": "05:00", **BERLIN}], "03-31T00:00", "03-31T01:30", "03-31T03:00"),
        ([{"start": "02:30", "end": "03:00", **BERLIN}], "03-31T00:00", "04-01T00:30", "04-01T01:00"),
        ([{"start": "02:30", "end": "03:00", **BERLIN}], "10-27T00:00", "10-27T00:30", "10-27T02:00"),
    ],
)
def test_the_present_or_next_span(fields, now, start, end):
    span = hours.next_span(windows(*fields), parse_time(f"2030-{now}"))

    assert list(map(format_time, span)) == [f"2030-{start}:00Z", f"2030-{end}:00Z"]


def test_hours_that_cover_the_week_never_end():
    assert hours.open_until(windows(BERLIN), parse_time("2030-03-29T12:00")) == math.inf


@pytest.mark.parametrize("zone", ["Australia/Lord_Howe", "America/Santiago", "Pacific/Pago_Pago"])
def test_a_year_agrees_with_the_wall_clock(zone):
    nights = windows({"days": ["Fri-Sun"], "start": "20:00", "end": "07:30", "timeZone": zone})
    for moment in range(1_900_000_000, 1_900_000_000 + 366 * 86400, 9973):
        local = datetime.fromtimestamp(moment, ZoneInfo(zone))
        day, clock = f"{local:%a}", f"{local:%H:%M}"
        is_evening = day in ("Fri", "Sat", "Sun") and clock >= "20:00"
        is_morning = day in ("Sat", "Sun", "Mon") and clock < "07:30"
        assert hours.is_open(nights, moment) == (is_evening or is_morning), local
