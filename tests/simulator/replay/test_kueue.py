"""The model of Kueue behaves as Kueue 0.19 does. No test here lets the engine decide anything for it."""

from collections import Counter

from green_api.objects.kueue import GATE, GATED_BY
from green_scheduler.core.model.kueue import ActivateCheck, AnswerCheck, LiftGate, Nominate
from tests.scheduler.queues import KueueDay

TWO = {"a": {"cpu": "2"}, "b": {"cpu": "2"}}


def day_with(dispatcher="external", cpu="4", **queue):
    day = KueueDay(dispatcher=dispatcher)
    day.withheld |= {LiftGate, AnswerCheck, Nominate}
    day.kueue.add_queue("main", {"cpu": cpu}, **queue)
    return day


def test_a_job_that_fits_passes_one_that_does_not_and_priority_goes_before_age():
    day = day_with()
    day.submit("first", "3").submit("large", "4").submit("small", "1", hours=0.5)
    day.submit("urgent", "2", pods=2, priority=1).until(5)
    assert day.admitted == {"first": 0, "small": 0, "urgent": 1, "large": 2}
    assert day.workload("large").is_finished


def test_a_gated_job_holds_no_quota_until_the_last_gate_has_gone():
    day = day_with().submit("gated", "4", gates=f"example.com/other,{GATE}").submit("plain", "4")
    assert day.workload("gated").status.condition("QuotaReserved").reason == "AdmissionGated"
    day.write(LiftGate(day.workload("gated")))
    assert day.until(2).jobs["gated"]["metadata"]["annotations"][GATED_BY] == "example.com/other"
    assert day.admitted == {"plain": 0}
    day.patch("Job", "default/gated", {"metadata": {"annotations": {GATED_BY: None}}})
    assert day.run().admitted == {"plain": 0, "gated": 2}


def test_an_inactive_check_stops_the_queue_and_a_pending_one_holds_the_quota():
    day = day_with(checks={"check": "example.com/other"}).submit("one", "4").submit("two", "4")
    assert day.workload("one").reserved_at is None
    day.write(ActivateCheck(day.get("AdmissionCheck", "check")))
    assert day.until(1).workload("one").awaits_checks
    assert day.workload("two").reserved_at is None
    day.write(AnswerCheck(day.workload("one"), "check", True, ""))
    assert day.run().admitted == {"one": 1}


def test_only_a_nominated_cluster_admits_and_a_lost_one_does_not():
    day = day_with(workers=TWO).submit("job", "2").until(1)
    day.kueue.connect("a", False)
    day.write(Nominate(day.workload("job"), ("a",)))
    assert not day.until(2).admitted
    day.write(Nominate(day.workload("job"), ("a", "b")))
    assert (day.run().admitted, day.cluster_of("job"), day.nominated("job")) == ({"job": 2}, "b", ())


def test_an_eviction_clears_the_cluster_and_makes_an_earlier_nomination_moot():
    day = day_with(workers=TWO).submit("job", "2")
    day.write(nomination := Nominate(day.workload("job"), ("a",)))
    day.until(0.5).evict("job").write(nomination)
    assert day.until(2).workload("job").awaits_checks
    assert (day.cluster_of("job"), day.nominated("job")) == ("", ())
    assert day.kueue.workers["a"].used["cpu"] == 0


def test_a_deleted_job_gives_its_quota_back():
    day = day_with().submit("one", "4", hours=None).submit("two", "4").until(3)
    day.remove("Job", "default/one")
    assert day.run().workload("one") is None
    assert day.admitted["two"] == 3


def test_all_at_once_favours_no_cluster():
    day = day_with("all-at-once", "100", workers={"a": {}, "b": {}})
    counts = Counter(day.submit(f"j{number}").cluster_of(f"j{number}") for number in range(100))
    assert 35 <= counts["a"] <= 65
    assert counts["a"] + counts["b"] == 100


def test_incremental_adds_three_clusters_every_five_minutes():
    workers = {name: {"cpu": "0"} for name in "abcdef"} | {"g": {"cpu": "1"}}
    day = day_with("incremental", workers=workers).submit("job")
    assert day.nominated("job") == tuple("abc")
    assert day.run(301).nominated("job") == tuple("abcdef")
    assert day.until(1).cluster_of("job") == "g"
    assert day.admitted["job"] == round(10 / 60, 6)
