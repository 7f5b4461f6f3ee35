"""History, the grace for a late source, the learned forecast's place, accuracy and storage."""

import math
import zlib

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from green_api.resources.grid_zone import Source
from green_api.stored.config_maps import MAX_PACKED_BYTES
from green_api.stored.learned import StoredZone
from green_scheduler.core.model import series as splice
from green_scheduler.core.model.series import Series
from green_scheduler.forecast.history import Answer, Track, ZoneMemory
from green_scheduler.forecast.zone_forecaster import ZoneForecaster
from tests.scheduler.grid.provider import DAY, HOUR, moment

NOON = moment("2030-01-31T12:00Z")
HTTP = Source(neso={})
FILE = Source(config_map={"name": "grid"})


def steps(start, values, seconds=HOUR):
    return Series(start + np.arange(len(values) + 1) * float(seconds), np.array(values, np.float64))


def file(start, values, now):
    series = steps(start, values)
    return Answer(Track.of_estimates(series, now), replaces=tuple(series.edges[[0, -1]]))


def forecaster_of(source):
    return ZoneForecaster(source, ZoneMemory(source.meaning))


def told(source, *answers):
    forecaster = forecaster_of(source)
    return [forecaster.update(now, answer) for now, answer in answers][-1]


def hours(forecast, *offsets):
    return [forecast.signal.intensity.at(NOON + offset * HOUR) for offset in offsets]


SERIES = st.builds(
    steps, st.integers(0, 9), st.lists(st.sampled_from([math.nan, 0, 1, 2]), max_size=6), st.integers(1, 3)
)


@given(SERIES, SERIES, st.integers(0, 30), st.integers(0, 30))
def test_splicing_agrees_with_looking_at_each_moment(top, bottom, start, end):
    spliced = splice.between(splice.overlay(top, bottom), start, end)
    for second in range(-1, 31):
        expected = bottom.at(second) if top.at(second) is None else top.at(second)
        assert spliced.at(second) == (expected if start <= second < end else None)


def test_newer_answers_revise_older_ones_and_actuals_replace_forecasts():
    forecast = told(
        HTTP,
        (NOON, Answer(Track(steps(NOON - HOUR, [10, 20]), steps(NOON, [21, 31, 41, 51, 61, 71])))),
        (
            NOON + HOUR,
            Answer(Track(steps(NOON - HOUR, [math.nan, 22, 30]), steps(NOON + HOUR, [32, 42, 52]))),
        ),
    )
    assert hours(forecast, -1, 0, 1, 2, 3, 4) == [10, 22, 30, 42, 52, None]


def test_a_repeated_answer_changes_nothing():
    answer = Answer(Track(steps(NOON - 9 * DAY, 200 + np.sin(np.arange(9 * 48 + 1)), HOUR / 2)))
    forecaster = forecaster_of(HTTP)
    assert forecaster.update(NOON + 1, answer).has_same_signal(forecaster.update(NOON + 600, answer))


@pytest.mark.parametrize(
    ("start", "values", "expected"),
    [
        (NOON - HOUR, [7, math.nan], [1, 7, None, None, None]),
        (NOON + HOUR, [7], [1, 2, None, 7, None]),
        (NOON - 2 * HOUR, [7], [7, 2, None, None, None]),
    ],
)
def test_a_rewritten_file_leaves_only_the_past_that_it_does_not_cover(start, values, expected):
    forecast = told(
        FILE, (NOON, file(NOON - 2 * HOUR, [1, 2, 3, 4, 5], NOON)), (NOON, file(start, values, NOON))
    )
    assert hours(forecast, -2, -1, 0, 1, 2) == expected


def test_a_late_value_holds_for_two_hours_and_then_nothing_stands_in_for_the_present():
    days = [100 + 10 * (hour % 24) for hour in range(72)]
    forecaster = forecaster_of(HTTP)
    forecast = forecaster.update(NOON - 1, Answer(Track(steps(NOON - 3 * DAY, days))))
    assert forecast.intensity.forecast_source(NOON - 1) == "Learned"
    assert forecast.intensity.forecast_until(NOON - 1) >= NOON + 71 * HOUR

    while (now := forecast.expires) < NOON + 2 * HOUR:
        forecast = forecaster.update(now)
        assert forecast.signal.intensity.at(now) == 330
    forecast = forecaster.update(now)
    assert now == forecast.signal.intensity.edges[-1] == NOON + 2 * HOUR
    assert forecast.intensity.forecast_source(now) == "None"


def test_a_file_has_no_grace_and_its_forecast_is_extended():
    forecaster = forecaster_of(FILE)
    forecast = forecaster.update(NOON, file(NOON - 2 * DAY, [100] * 50, NOON))
    assert forecast.intensity.forecast_source(NOON) == "SourceAndLearned"
    assert (forecast.history_seconds, hours(forecast, 2)) == (2 * DAY, [pytest.approx(100)])
    assert hours(forecaster.update(NOON + 2 * HOUR), 2) == [None]


def test_the_error_is_that_of_the_forecast_on_record_and_not_of_its_revisions():
    first = NOON, Answer(Track(steps(NOON, [100]), steps(NOON, [100, 110, 140, 50])))
    revised = NOON + HOUR / 2, Answer(Track(forecast=steps(NOON, [100, 100, 200, 0])))
    came = NOON + 4 * HOUR, Answer(Track(steps(NOON, [100, 100, 200, 0])))

    assert told(HTTP, first, revised).memory.accuracy.percent is None
    assert told(HTTP, first, revised, came, came).memory.accuracy.percent == pytest.approx((10 + 30) / 2)


def test_old_steps_become_hourly_means():
    forecast = told(HTTP, (NOON, Answer(Track(steps(NOON - 10 * DAY, [100, 200, math.nan, 0] * 240, 900)))))
    assert hours(forecast, -240, -239.5, -1, -0.75, -0.5) == [100, 100, 100, 200, None]


def test_the_most_that_can_be_remembered_fits_the_store_and_comes_back():
    random = np.random.default_rng(0)
    edges = np.concatenate((np.arange(-500 * DAY, -DAY, HOUR), np.linspace(-DAY, DAY, 40_000)))
    edges += NOON + random.uniform(0, 1, len(edges))
    intensity, share = (
        Track.of_estimates(Series(edges, random.uniform(0, most, len(edges) - 1)), NOON)
        for most in (5000, 100)
    )
    memory = told(FILE, (NOON, Answer(intensity, share))).memory

    stored = msgspec.msgpack.encode(memory.to_stored())
    assert len(zlib.compress(stored)) < 0.85 * MAX_PACKED_BYTES
    before = memory.history.intensity.known
    after = ZoneMemory.from_stored(msgspec.msgpack.decode(stored, type=StoredZone)).history.intensity.known
    assert after.edges[0] == NOON - 400 * DAY
    for when in (NOON - 300.5 * HOUR, NOON, NOON + HOUR):
        assert after.at(when) == pytest.approx(before.at(when), abs=0.001)


def test_only_the_grid_and_the_kind_of_signal_make_another_source():
    def meaning(**changes):
        return Source(watt_time={"region": "PSCO", "secretRef": {"name": "a"}} | changes).meaning

    assert meaning() == meaning(url="http://mirror", secretRef={"name": "b"}, signalType="co2_moer")
    assert len({meaning(), meaning(region="ERCOT"), meaning(signalType="co2_aoer"), HTTP.meaning}) == 4
