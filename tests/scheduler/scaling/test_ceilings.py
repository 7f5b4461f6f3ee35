"""The rules of tiers, budgets and off hours."""

import pytest

from green_api.resources.carbon_aware_scaler import Tier
from green_api.resources.windows import Window
from green_api.times import parse_time
from green_scheduler.core.controllers.scaling.ceilings import affordable, tier_at
from green_scheduler.core.model import hours


def tiers(*thresholds):
    return [Tier(up_to_grams_per_kwh=each, max_replicas=1) for each in thresholds]


@pytest.mark.parametrize(("intensity", "tier"), [(0, 0), (200, 0), (200.1, 1), (400, 1), (401, 2), (4000, 2)])
def test_a_tier_reaches_up_to_its_threshold_and_the_last_has_no_end(intensity, tier):
    assert tier_at(tiers(200, 400, 600), intensity) == tier


@pytest.mark.parametrize(
    ("thresholds", "intensities", "expected"),
    [
        ((200, 400, 600), [195, 205, 195, 210, 211, 195, 191, 190], [0, 0, 0, 0, 1, 1, 1, 0]),
        ((200, 400, 600), [100, 410, 900, 100], [0, 1, 2, 0]),
        ((400, 404, 600), [100, 402, 900, 402], [0, 1, 2, 1]),
    ],
    ids=["wobbling", "leaping", "a narrow tier"],
)
def test_hysteresis(thresholds, intensities, expected):
    held = None

    assert [held := tier_at(tiers(*thresholds), each, held, 0.05) for each in intensities] == expected


@pytest.mark.parametrize(
    ("intensity", "held", "replicas"),
    [(400, None, 5), (401, 5, 4), (400, 4, 4), (380, 4, 5), (100, 4, 19), (4000, 4, 0)],
)
def test_a_budget_of_100_grams_for_replicas_of_50_watts(intensity, held, replicas):
    assert affordable(100, 50, intensity, held, 0.05) == replicas


def test_a_grid_at_zero_affords_any_number():
    assert affordable(1, 50, 0) > 1_000_000


@pytest.mark.parametrize(
    ("moment", "is_off"),
    [
        ("2030-03-30T20:59:59Z", False),
        ("2030-03-30T21:00:00Z", True),  # Saturday, 22:00 in winter time
        ("2030-03-31T03:59:59Z", True),
        ("2030-03-31T04:00:00Z", False),  # Sunday, 06:00 in summer time
        ("2030-03-31T21:00:00Z", False),
    ],
)
def test_off_hours_run_overnight_by_the_wall_clock(moment, is_off):
    rules = (Window(days=["Sat"], start="22:00", end="6:00", time_zone="Europe/Berlin"),)
    now = parse_time(moment)

    assert hours.is_open(rules, now) == is_off
