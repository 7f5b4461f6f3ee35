"""The report's sweep of delays, and its charts. The whole page is tested through `simulate`."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from green_sim.replay import example
from green_sim.replay.compare import compare
from green_sim.replay.policies import BUILT_IN
from green_sim.replay.report import page
from green_sim.replay.report.rendering import bar_chart
from green_sim.replay.report.study import Origin, Study
from green_sim.replay.scenario import Foresight

HOUR = 3600


@pytest.mark.parametrize(
    ("own_hours", "replays"),
    [((None, 0), 4), ((None, 40), 5), ((3, 0), 1), ((0,), 0)],
    ids=["24h is the study's", "a job may wait longer", "no limit binds", "no job may wait"],
)
def test_the_sweep_skips_only_the_replays_that_would_repeat_another(own_hours, replays, monkeypatch):
    whole = replace(example.scenario(24 * HOUR), foresight=Foresight(is_learned=False))
    delays = [hours and hours * HOUR for hours in own_hours] * 6
    jobs = [
        job._replace(max_delay=delay, deadline=job.submit + 30 * HOUR if number % 3 == 0 else None)
        for number, (job, delay) in enumerate(zip(whole.jobs[20:26], delays, strict=False))
    ]
    scenario = replace(whole, jobs=jobs)
    study = Study(compare(scenario, [BUILT_IN["green"]]), Origin("example"))
    limits = [page._limited_to(hours) for hours in (0, 6, 12, 24, 48)]
    *runs, default = compare(replace(scenario, max_delay=48 * HOUR), [*limits, BUILT_IN["default"]]).results
    saved = [default.figures.total_carbon_grams - run.figures.total_carbon_grams for run in runs]
    played = []
    monkeypatch.setattr(page, "compare", lambda *given: played.extend(given[1]) or compare(*given))

    sweep = page.sweep_delays(study, lambda share: None)

    total = study.baseline.total_carbon_grams
    assert list(sweep.saved_percent.values()) == pytest.approx([100 * grams / total for grams in saved])
    assert len(played) == replays


def test_bars_share_their_scale_and_grow_from_zero():
    def ends(length):
        shapes = ElementTree.fromstring(bar_chart({"after": length}, -10, 30).shapes)
        rect = shapes.find(".//g[@class='series after']//rect")
        return float(rect.get("x")), float(rect.get("x")) + float(rect.get("width"))

    (left, zero), (start, right) = ends(-10), ends(30)

    assert start == pytest.approx(zero)
    assert right - zero == pytest.approx(3 * (zero - left))


def test_a_bar_of_nothing_is_drawn():
    assert not re.search(r"nan|No data", bar_chart({"after": 0}, 0, 0).shapes)
