"""Kueue's work behind our admission gate, on the model of Kueue. The grid is clean from 3 to 5."""

from green_api import names
from green_api.objects.kueue import GATE, GATED_BY
from green_scheduler.core.model.kueue import WorkloadEvent
from tests.scheduler.deferral.day import DIP, at
from tests.scheduler.queues import KueueDay

WAIT = {"max-delay": "8h"}


def queue(grams=DIP, *objects, cpu="8", **more):
    day = KueueDay(grams, *objects)
    day.kueue.add_queue("main", {"cpu": cpu}, **more)
    return day


def notes(day, name):
    events = (each for each in day.decisions if isinstance(each, WorkloadEvent))
    return [f"{each.reason}: {each.note}" for each in events if each.workload.owner.name == name]


def test_a_gated_job_holds_no_quota_while_another_uses_it_and_starts_in_the_clean_hours():
    day = queue()
    day.submit("patient", cpu="8", annotations=WAIT, gates=GATE)
    day.submit("urgent", cpu="8")
    assert day.workload("patient").metadata.annotations[names.PLANNED_START] == at(3)
    day.until(8)
    assert day.admitted == {"urgent": 0, "patient": 3}
    first, *_, last = notes(day, "patient")
    assert first.startswith(f"CarbonDeferred: Waiting until {at(3)}, when zone grid is forecast at 100 g/kWh")
    assert first.endswith(f"kubectl annotate job patient -n default {GATED_BY}-")
    assert last.startswith(f"CarbonReleased: Waited until {at(3)}")


def test_the_quota_bounds_how_much_starts_in_one_clean_window():
    day = queue([400] * 3 + [100, 200, 400, 300] + [400] * 41)
    for name in "abcdef":
        day.submit(name, cpu="2", pods=2, annotations=WAIT, gates=GATE)
    assert sorted(day.until(9).admitted.values()) == [3, 3, 4, 4, 6, 6]
