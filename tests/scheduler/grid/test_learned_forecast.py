"""The learned forecast, on series whose future is known from their formula, and on public data."""

import numpy as np
import pytest

from green_scheduler.core.model.series import Series
from green_scheduler.forecast.learned import DepartureModel, Forecaster, hourly_means
from tests.shared_data import shared_data

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

HOUR, DAY = 3600, 86400
MONDAY = 1_704_067_200  # 2024-01-01 00:00 UTC


def steps(values, seconds=HOUR):
    return Series(MONDAY + seconds * np.arange(len(values) + 1.0), np.array(values, np.float64))


def sunny(hours):
    """400 at midnight, 200 at noon."""
    return 300 + 100 * np.cos(2 * np.pi * np.asarray(hours) / 24)


def windy(hours):
    return sunny(np.arange(hours)) * np.exp(np.random.default_rng(1).normal(0, 0.02, hours).cumsum())


def ahead(known, forecaster=None):
    """The steps added to a history that ends with the present one."""
    return (forecaster or Forecaster()).extend(known, known.edges[-2]).values[len(known.values) :]


@pytest.mark.parametrize(
    ("known", "now"),
    [
        pytest.param(steps(sunny(range(12))), MONDAY + 11 * HOUR, id="half a day of history"),
        pytest.param(steps(sunny(range(48))), MONDAY, id="a source's forecast alone"),
        pytest.param(steps([300] + [np.nan] * 99 + [300]), MONDAY + 100 * HOUR, id="nearly all gaps"),
        pytest.param(steps([-1] * 48), MONDAY + 47 * HOUR, id="no usable reading"),
        pytest.param(steps(sunny(range(48))), MONDAY + 2 * DAY, id="ends before now"),
        pytest.param(steps([*sunny(range(48)), np.nan]), MONDAY + 2 * DAY, id="a gap now"),
        pytest.param(steps(sunny(range(120))), MONDAY + 2 * DAY, id="reaches 72 hours"),
        pytest.param(Series.constant(300), MONDAY, id="constant"),
    ],
)
def test_nothing_is_added(known, now):
    assert Forecaster().extend(known, now) is known


def test_what_is_known_stays_and_new_steps_end_on_the_hour():
    known = steps(sunny(np.arange(580) / 12), seconds=300)  # to 48:20
    extended = Forecaster().extend(known, MONDAY + 48 * HOUR + 1000)
    assert extended.values[:580].tolist() == known.values.tolist()
    assert extended.edges.tolist() == [*known.edges, *(MONDAY + HOUR * np.arange(49, 122))]


@pytest.mark.parametrize(("days", "error"), [(1, 0.04), (2, 0.001), (14, 0.001), (400, 0.001)])
def test_a_repeating_day_goes_on(days, error):
    assert ahead(steps(sunny(range(24 * days)))) == pytest.approx(sunny(range(71)), rel=error)


@pytest.mark.parametrize("seconds", [10, 300, 1800, 7200])
def test_steps_of_any_length_find_the_cleanest_hour(seconds):
    known = steps(sunny(np.arange(0, 3 * DAY, seconds) / HOUR), seconds)
    assert np.argmin(ahead(known)[:24]) in (11, 12, 13)


def test_hours_are_means_over_their_known_time():
    edges = MONDAY + 60.0 * np.array([0, 15, 60, 90, 180, 210, 330])
    known = Series(edges, np.array([100, 200, 0, np.nan, -5, 70]))
    first = MONDAY // HOUR
    expected = [np.nan, 175, 0, np.nan, 70, 70, 70, np.nan]
    assert hourly_means(known, first - 1, first + 7) == pytest.approx(expected, nan_ok=True)


def test_it_joins_a_short_forecast_and_returns_to_the_usual_day():
    history, from_source = sunny(range(240)), 0.8 * sunny(range(6))
    extended = Forecaster().extend(steps([*history, *from_source]), MONDAY + 239 * HOUR)
    assert extended.at(MONDAY + 246 * HOUR) == pytest.approx(0.8 * 300, rel=0.03)
    assert extended.at(MONDAY + 294 * HOUR) == pytest.approx(300, rel=0.05)


def test_it_learns_that_weekends_are_cleaner():
    hours = np.arange(30 * 168)
    values = sunny(hours) * np.where(hours % 168 >= 120, 0.8, 1)
    from_friday, from_tuesday = ahead(steps(values[:-52])), ahead(steps(values[:-124]))
    assert from_friday[4:28].mean() < 0.95 * from_tuesday[4:28].mean()


def test_it_learns_how_fast_a_departure_fades():
    departures = np.random.default_rng(1).normal(0, 1, 24 * 364)
    for hour in range(1, len(departures)):
        departures[hour] += 0.5 * departures[hour - 1]
    following = DepartureModel.fit(departures, 0).predict(np.array([0, 0, 8.0]), 0, 2)
    assert following == pytest.approx([4, 2], abs=1.5)  # unlearned, the first is 10


@pytest.mark.parametrize("value", [0, 123.456789012345])
def test_a_flat_series_stays_exactly_flat(value):
    assert set(ahead(steps([value] * 1000, seconds=777))) == {value}


def test_real_zeros_are_forecast():
    day = [400] * 10 + [0] * 5 + [400] * 9
    assert ahead(steps(day * 10))[:24] == pytest.approx(day, abs=1)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, -50, 1e300, 90_000])
def test_one_bad_reading_hardly_shows(bad):
    values = sunny(range(24 * 14))
    values[-100] = bad
    with np.errstate(all="ignore"):  # a Series sums its values
        assert ahead(steps(values)) == pytest.approx(sunny(range(71)), rel=0.25)


def test_a_day_survives_a_long_gap():
    values = sunny(range(24 * 30 + 1))
    values[24 * 10 : -1] = np.nan
    assert ahead(steps(values)) == pytest.approx(sunny(range(1, 72)), rel=0.001)


@pytest.mark.parametrize("seed", range(40))
def test_nonsense_gives_a_forecast_within_the_readings(seed):
    random = np.random.default_rng(seed)
    count = random.integers(200, 3000)
    edges = MONDAY + random.exponential(random.choice([900, 3600, 20_000]), count + 1).cumsum()
    values = random.choice([0, 1e-300, 1, 100, np.nan, -7], count, p=random.dirichlet([1] * 6))
    values[::4] = values[-1] = 50
    edges[-1] = edges[-2] + 60
    added = ahead(Series(edges, values))
    assert len(added) >= 72
    assert ((added >= 0) & (added <= 100)).all()


def test_a_restarted_process_forecasts_the_same():
    values, running = windy(24 * 70), Forecaster()
    for end in range(24, len(values), 47):
        known = steps(values[:end])
        assert ahead(known, running) == pytest.approx(ahead(known), rel=1e-9)


def test_restored_history_is_learned_at_once():
    values, running = windy(24 * 30), Forecaster()
    ahead(steps([np.nan] * (24 * 29) + [*values[-24:]]), running)
    assert ahead(steps(values), running).tolist() == ahead(steps(values)).tolist()


def test_a_grown_history_is_refitted_once_a_week(monkeypatch):
    fits = []
    monkeypatch.setattr(DepartureModel, "fit", lambda *_: fits.append(1) or DepartureModel())
    values, running = windy(168 * 12), Forecaster()
    for end in range(168 * 10, len(values), 5):
        ahead(steps(values[:end]), running)
    assert len(fits) == 3  # the first call, and two weeks


def test_it_beats_yesterday_and_persistence_on_a_real_grid():
    values = np.loadtxt(shared_data("grid/lets-wait-awhile/gb_ci.csv"), delimiter=",", skiprows=1, usecols=1)
    values, running, errors = values[: 48 * 151].reshape(-1, 2).mean(axis=1), Forecaster(), []
    for end in range(24, 24 * 150, 29):
        past, truth = values[:end], values[end : end + 24]
        forecasts = ahead(steps(past), running)[:24], past[-24:], past[-1]
        errors.append([np.abs(forecast / truth - 1).mean() for forecast in forecasts])
    ours, yesterday, persistence = np.mean(errors, axis=0)
    assert ours < 0.85 * min(yesterday, persistence)
