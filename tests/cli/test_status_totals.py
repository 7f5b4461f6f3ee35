"""What `kubectl green status` makes of stored totals."""

import pytest

from green_api.stored.savings import Saving, SavingKey
from green_api.stored.totals import DAY_SECONDS, IDLE, Day, Figures, Group, Row, Week
from green_api.times import parse_time
from kubectl_green.status_totals import draw_savings, draw_trial, draw_trial_tables, summarize
from kubectl_green.terminal import Page

KWH = 3.6e6
MONDAY = parse_time("2026-03-02")
ROWS = {
    IDLE: Row(Figures(6 * KWH, grams=3000)),
    Group("shop", "Job/a", ""): Row(Figures(2 * KWH, grams=1000)),
}


def saving(grams, kwh=0, **fields):
    """From Monday noon until the end of Tuesday."""
    return Saving(
        grams, kwh * KWH, seconds=1, first=MONDAY + DAY_SECONDS / 2, last=MONDAY + 2 * DAY_SECONDS, **fields
    )


def totals(savings, namespace=None, days_later=2):
    number, now = int(MONDAY // DAY_SECONDS), MONDAY + days_later * DAY_SECONDS
    days = [Day(number, ROWS, DAY_SECONDS), Day(number + 1, ROWS, DAY_SECONDS, savings=savings)]
    return summarize([Week(now, days)], namespace, now)


def text(found, namespace=None):
    page = Page(width=400)
    if found.savings:
        draw_savings(page, found.savings)
    if found.trial:
        draw_trial(page, found.trial, namespace)
        draw_trial_tables(page, found.trial)
    return "\n".join(" ".join(line.plain.split()) for line in page.lines)


TRIAL = {
    SavingKey("consolidate", True, "(off)", "ConsolidationPolicy/all", currency="EUR"): saving(
        1080, 2, cost=30
    ),
    SavingKey("sleep", True, "lab", "CronJob/x", unknown="nobody knows"): saving(0, seconds_without_grams=1),
    **{SavingKey("defer", True, "shop", f"Job/j{n}"): saving(20 * n, by_forecast=1) for n in range(1, 7)},
}


def test_a_trial_says_how_much_since_when_of_what_and_where():
    found = totals(TRIAL)
    said = text(found)

    # The cluster emitted 4 kg a day, and the trial touches two days.
    assert (found.trial.total.saved_grams, found.trial.total.saved_percent) == (1500, 18.75)
    assert "From 2 Mar 12:00 to 4 Mar 00:00 UTC, Enforce would have saved an estimated +1.50 kg" in said
    assert "19% of the cluster's 8.00 kg on those days. Part of it still goes by the forecast." in said
    assert "Some work has no figure: nobody knows." in said
    assert "shop/Job/j6 defer +120 g 1.5%" in said
    assert [each.workload for each in found.trial.workloads] == [f"Job/j{n}" for n in (6, 5, 4, 3, 2)]
    assert (found.savings.carbon_grams, found.savings.saved.saved_grams) == (8000, 0)


def test_a_lever_that_did_nothing_has_no_zero():
    asleep = {SavingKey("sleep", False, "shop", "Deployment/a"): saving(50)}

    assert "Saved: Nothing. No lever has recorded a saving." in text(totals({}))
    assert "Saved: By putting workloads to sleep, an estimated +50.0 g" in text(totals(asleep))


def test_a_namespace_whose_work_runs_in_other_clusters_sees_what_that_saved():
    said = text(totals({SavingKey("dispatch", False, "lab", "Job/a"): saving(50)}, "lab"), "lab")
    assert "By choosing the cluster and the hour, an estimated +50.0 g against the same run" in said


def test_a_namespace_sees_its_own_trial_as_a_share_of_its_own_carbon():
    assert "+420 g. That is 21% of shop's 2.00 kg" in text(totals(TRIAL, "shop"), "shop")


@pytest.mark.parametrize(("days_later", "is_shown"), [(20, True), (40, False)])
def test_a_trial_is_shown_for_four_weeks(days_later, is_shown):
    assert ("+1.50 kg" in text(totals(TRIAL, days_later=days_later))) == is_shown


def test_a_namespace_that_only_slept_shows_what_it_saved():
    found = totals(
        {SavingKey("sleep", False, "lab", "Deployment/web", currency="EUR"): saving(500, 1, cost=2)}, "lab"
    )

    assert "By putting workloads to sleep, an estimated +500 g, +1.00 kWh and +2.00 EUR against" in text(
        found
    )
    assert found.trial is None
