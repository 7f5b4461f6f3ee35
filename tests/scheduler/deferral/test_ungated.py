"""Pods that were not held: in a labelled namespace without a gate, and during a pause."""

import pytest

from green_scheduler.core.model.decisions import Bound, Observed, Ungate, Warn
from tests.scheduler.builders import node, pod, thing
from tests.scheduler.deferral.day import DIP, GATE, Day, job, task

LABELLED = thing("Namespace", "default", labels={"green-scheduler.io/defer": "enabled"})


def theirs(name, delay=None, **fields):
    return task(name, delay, None, schedulerName="default-scheduler", **fields)


@pytest.mark.parametrize("on", ["the pod", "Job j"])
@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("green-scheduler.io/max-delay", "8 hours", "expected a duration"),
        ("green-scheduler.io/maxDelay", "8h", "did you mean green-scheduler.io/max-delay?"),
        ("green-scheduler/max-delay", "8h", "did you mean green-scheduler.io/max-delay?"),
        ("greenscheduler.io/deadline", "tomorrow", "did you mean green-scheduler.io/deadline?"),
    ],
)
def test_a_bad_annotation_gives_the_event_and_the_record(on, key, value, cause):
    owner = job("j")
    item = theirs("p", owner=owner)
    {"the pod": item, "Job j": owner}[on]["metadata"]["annotations"][key] = value

    day = Day(DIP, LABELLED, owner).add(item)

    [warning], [record] = day.all(Warn), day.all(Ungate)
    assert warning.reason == "InvalidAnnotation"
    for text in (warning.message, str(record.timing.because)):
        assert f"{key}: {value!r} on {on}" in text
        assert cause in text


def test_a_pod_that_its_own_scheduler_has_bound_already_is_recorded_with_its_node():
    day = Day(DIP, LABELLED)
    item = theirs("p", "8h", annotations={"latency-sensitive": "true"})
    day.show(item)
    item["spec"]["nodeName"] = "n"
    record, bound = day.add(item).decisions[-2:]
    assert (str(record.timing.because), bound.node) == ("it is latency-sensitive", "n")
    assert isinstance(bound, Bound)


def test_a_pod_that_could_have_waited_is_told_that_it_got_no_gate():
    [record] = Day(DIP, LABELLED).add(theirs("p", "8h")).all(Ungate)
    assert "the webhook did not give it the scheduling gate" in str(record.timing.because)


def test_nothing_is_said_where_nothing_was_asked_or_the_namespace_has_no_label():
    assert Day(DIP, LABELLED).add(theirs("p")).decisions == []
    assert Day(DIP, thing("Namespace", "default")).add(theirs("p", "8 hours")).decisions == []


def pause(day, paused):
    day.set_paused(paused)
    return day.run()


def test_a_pause_lets_every_pod_go_for_good_and_records_no_other_schedulers():
    day = Day([400] * 3 + [100] * 45, node("n", "4", labels={"zone": "grid"}), LABELLED)
    day.lasts["first"] = 1
    day.add(
        task("first", cpu="3"), task("second", cpu="3"), theirs("gated", "8h", schedulingGates=GATE)
    ).until(0.5)

    pause(day, True).add(theirs("new", "8h"), pod("small"))

    assert day.starts == {"first": 0.5, "gated": 0.5, "small": 0.5}
    assert day.why_then("first") == "Released early, since the scheduler is paused."
    assert [(each.pod.name, str(each.timing.because)) for each in day.all(Ungate) if each.timing] == [
        ("gated", "the scheduler is paused")
    ]
    assert not day.all(Observed)
    assert not day.engine._deferral._reservations._reserved
    assert pause(day, False).until(2).starts["second"] == pytest.approx(1.5, abs=0.01)
