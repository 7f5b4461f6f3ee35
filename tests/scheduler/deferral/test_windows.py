"""Who may wait, and for how long."""

from datetime import datetime

import pytest

from green_scheduler.core.model import events
from green_scheduler.core.model.cron import Cron
from green_scheduler.core.model.decisions import Defer, FetchOwner
from tests.scheduler.builders import pod, policy, thing, workload
from tests.scheduler.deferral.day import GATE, Day, at, job, task

# The later the cleaner, so that a pod starts at its limit.
FALLING = list(range(900, 100, -10))


def test_nothing_waits_unless_someone_asked():
    assert Day().start_of(task("p", delay=None)) == 0


@pytest.mark.parametrize(("delay", "start"), [("0", 0), ("90m", 1.5), ("1D", 24), ("auto", 1), ("soon", 0)])
def test_max_delay(delay, start):
    assert Day(FALLING).start_of(task("p", delay)) == start


def test_a_deadline_leaves_time_to_finish():
    assert 6 < Day(FALLING).start_of(task("p", None, "2h", {"deadline": at(10)})) < 8
    assert Day(FALLING).start_of(task("p", "8h", "2h", {"deadline": at(2)})) == 0


def test_a_far_deadline_is_not_blamed_for_the_limit_of_a_year():
    day = Day().add(task("p", None, annotations={"deadline": at(3 * 365 * 24)}))
    timing = day.all(Defer)[0].timing
    assert (str(timing.set_by), timing.latest - day.now) == ("the limit of a year", 366 * 86400)


def test_a_policy_speaks_only_for_the_pods_of_jobs():
    day, owner = Day(FALLING, policy(deferral={"maxDelay": "2h", "minSavingGrams": 0})), job("j")
    flow = workload("Job", "volcano", api_version="batch.volcano.sh/v1alpha1")
    day.add(
        owner, flow, task("bare", None), task("of-job", None, owner=owner), task("other", None, owner=flow)
    )
    assert day.until(3).starts == {"bare": 0, "other": 0, "of-job": 2}


def test_the_clusters_limit_caps_delay_and_deadline():
    day = Day(FALLING, policy(limits={"maxDelay": "3h"}))
    day.add(task("delay", "20h"), task("deadline", None, annotations={"deadline": at(30)}))
    assert day.until(4).starts == {"delay": 3, "deadline": 3}


@pytest.mark.parametrize(
    ("part", "mark", "why"),
    [
        ("annotations", {"green-scheduler.io/latency-sensitive": "TRUE"}, "latency-sensitive"),
        ("annotations", {"helm.sh/hook": "pre-install"}, "Helm"),
        ("annotations", {"argocd.argoproj.io/hook": "PreSync"}, "Argo CD"),
        ("labels", {"dag_id": "nightly", "try_number": "2"}, "Airflow"),
        ("annotations", {"cronjob.kubernetes.io/instantiate": "manual"}, "by hand"),
        ("labels", {"kueue.x-k8s.io/queue-name": "team"}, "Kueue"),
    ],
)
@pytest.mark.parametrize("marked", ["pod", "job"])
def test_these_never_wait(part, mark, why, marked):
    owner = job("j")
    item = task("p", owner=owner)
    {"pod": item, "job": owner}[marked]["metadata"][part] |= mark
    day = Day()
    assert day.start_of(item, owner) == 0
    assert why in day.why_then("p")


@pytest.mark.parametrize("mark", ["argocd.argoproj.io/tracking-id", "argocd.argoproj.io/sync-wave"])
@pytest.mark.parametrize(("asked", "start"), [({}, 0), ({"max-delay": "2h"}, 2)])
def test_a_job_that_argo_cd_syncs_waits_only_if_it_asks(mark, asked, start):
    owner = job("j", annotations=asked)
    owner["metadata"]["annotations"][mark] = "1"
    day = Day(FALLING, policy(deferral={"maxDelay": "8h"}))
    assert day.start_of(task("p", delay=None, owner=owner), owner) == start


def test_a_pod_waits_until_kueue_admits_it():
    gates = [*GATE, {"name": "kueue.x-k8s.io/admission"}]
    item = task("p", labels={"kueue.x-k8s.io/managed": "true"}, schedulingGates=gates)
    day = Day().add(item).until(1)
    assert not day.starts
    item["spec"]["schedulingGates"] = GATE
    assert day.add(item).starts == {"p": 1}


def test_a_service_releases_only_the_pods_behind_it():
    day = Day().add(task("web", labels={"app": "web"}), task("batch", labels={"app": "batch"})).until(1)
    day.add(thing("Service", "other", "elsewhere", spec={"selector": {"app": "batch"}}))
    day.add(thing("Service", "shop", "default", spec={"selector": {"app": "web"}}))
    assert day.starts == {"web": 1}
    assert "Service shop" in day.why_then("web")


@pytest.mark.parametrize(
    ("resource", "used", "start"),
    [("pods", "8", 3), ("pods", "9", 0), ("requests.cpu", "8100m", 0), ("services", "10", 3)],
)
def test_a_quota_past_80_percent_releases_the_pods_that_use_it(resource, used, start):
    day = Day().add(task("p"))
    day.add(
        thing("ResourceQuota", "q", "default", status={"hard": {resource: "10"}, "used": {resource: used}})
    )
    assert day.until(4).starts == {"p": start}


def test_active_deadline_seconds_leaves_time_for_every_wave():
    owner = job("j", activeDeadlineSeconds=10 * 3600, parallelism=1, completions=3)
    assert 1 < Day(FALLING).start_of(task("p", "1d", "2h", owner=owner), owner) < 10 - 3 * 2


def test_a_guessed_run_time_risks_at_most_half_of_the_active_deadline():
    owner = job("j", activeDeadlineSeconds=10 * 3600)
    assert 1 < Day(FALLING).start_of(task("p", "1d", None, owner=owner), owner) < 5


def cron_run(day, schedule, delay="30d", runtime="1h", **spec):
    cron = workload("CronJob", "c", {"max-delay": delay}, schedule=schedule, **spec)
    owner = job("c-1", owner=cron)
    cron["metadata"]["creationTimestamp"] = at(-1000)
    return day.start_of(task("p", None, runtime, owner=owner), cron, owner)


@pytest.mark.parametrize("concurrency", ["Allow", "Forbid", "Replace"])
@pytest.mark.parametrize(("zone", "next_run"), [(None, 12), ("Asia/Tokyo", 3), ("America/New_York", 16)])
def test_a_cron_run_ends_before_the_next(concurrency, zone, next_run):
    start = cron_run(Day(FALLING), "0 12 * * *", timeZone=zone, concurrencyPolicy=concurrency)
    assert next_run - 2.5 < start < next_run - 1


def test_a_run_may_still_wait_once_its_cron_job_sleeps():
    cron = workload("CronJob", "c", {"max-delay": "30d"}, schedule="0 12 * * *")
    cron["metadata"]["labels"] = {"green-scheduler.io/scaled": "true"}
    owner = job("c-1", owner=cron)

    start = Day(FALLING).start_of(task("p", None, "1h", owner=owner), cron, owner)

    assert start == cron_run(Day(FALLING), "0 12 * * *") > 0


def test_an_unreadable_schedule_delays_nothing():
    assert cron_run(Day(FALLING), "0 0 * * *", timeZone="Mars/Olympus") == 0


@pytest.mark.parametrize(
    ("schedule", "zone", "after", "expected"),
    [
        ("@every 90s", None, "2030-01-01T00:00:00Z", "2030-01-01T00:01:30Z"),
        ("@midnight", "Europe/Paris", "2030-01-01T00:00:00Z", "2030-01-01T23:00:00Z"),
        ("CRON_TZ=Asia/Kolkata 0 6 ? * MON", None, "2030-01-01T00:00:00Z", "2030-01-07T00:30:00Z"),
        # The day of the month or of the week will do, and a step makes a star a restriction.
        ("0 0 */10 * 5", None, "2030-01-01T00:00:00Z", "2030-01-04T00:00:00Z"),
        ("5/20 * * * *", None, "2030-01-01T00:05:00Z", "2030-01-01T00:25:00Z"),
        # The day on which the clocks go forward is an hour short; on the other, 02:30 comes twice.
        ("0 12 * * *", "Europe/Paris", "2030-03-30T11:00:00Z", "2030-03-31T10:00:00Z"),
        ("30 2 * * *", "Europe/Paris", "2030-10-27T00:30:00Z", "2030-10-27T01:30:00Z"),
    ],
)
def test_schedules_are_read_as_the_controller_does(schedule, zone, after, expected):
    after, expected = (datetime.fromisoformat(each).timestamp() for each in (after, expected))
    assert Cron(schedule, zone, False).next_run(after) == expected


@pytest.mark.parametrize(
    ("schedule", "zone", "start"),
    [
        ("*/30 * * * *", None, 0),
        ("0 */3 * * *", None, 1),
        ("0 */6 * * *", None, 4),
        ("0 0 * * *", None, 8),
        ("0 0 * * 1", None, 24),
        ("0 9 * * 1", "Asia/Tokyo", 8),
    ],
)
def test_auto_takes_the_largest_class_that_ends_before_the_next_run(schedule, zone, start):
    assert cron_run(Day(FALLING), schedule, "auto", timeZone=zone) == start


def finished(owner, start, end=None, reason=None):
    condition = {"type": "Failed" if reason else "Complete", "status": "True", "reason": reason or ""}
    owner["status"] = {"startTime": at(start), "completionTime": end and at(end), "conditions": [condition]}
    return owner


def test_auto_gives_a_job_four_hours_and_a_class_less_once_it_was_late():
    owner = job("j", annotations={"max-delay": "auto"})
    assert Day(FALLING).start_of(task("p", None, owner=owner), owner) == 4
    killed = finished(job("j", activeDeadlineSeconds=60), -5, reason="DeadlineExceeded")
    assert Day(FALLING).start_of(task("p", None, owner=owner), killed, owner) == 1


def test_the_run_time_is_learned_without_the_wait_and_kept():
    # A run of two hours belongs at 5, and the default of one at 2.
    grams = [400, 400, 50, 400, 400, 100, 100] + [400] * 9
    cron = workload("CronJob", "c", {"max-delay": "8h"}, schedule="0 0 * * *")
    earlier, later = job("c-1", owner=cron), job("c-2", owner=cron)
    ran = task("old", None, None, owner=earlier, nodeName="n") | {"status": {"startTime": at(-18)}}
    day = Day(grams, cron, earlier, ran).add(finished(earlier, -24, -16))

    restarted = Day(grams, cron)
    restarted.engine.apply(events.RunsRestored(day.engine.learned_runs()))
    assert restarted.start_of(task("p", None, None, owner=later), later) == 5
    assert Day(grams, cron).start_of(task("p", None, None, owner=later), later) == 2


def test_the_window_is_the_top_owners_and_ends_with_its_first_start():
    top = workload("Flow", "f", {"max-delay": "8h"}, api_version="example.com/v1")
    first, second = job("a", owner=top), job("b", owner=top)
    day = Day(FALLING, top).until(5)
    day.add(first, second, task("one", None, owner=first), task("two", None, owner=second))
    assert day.planned("one") == day.planned("two") == 8
    day.until(6).annotate(day.pods["one"], max_delay="0")
    assert day.starts == {"one": 6, "two": 6}
    assert day.delete("one", "two").start_of(task("retry", None, owner=first)) == 6


@pytest.mark.parametrize(("first", "start"), [({"startTime": at(-1)}, 0), ({}, 3)])
def test_a_retry_waits_only_if_no_pod_before_it_ever_started(first, start):
    owner = job("j") | {"status": {"failed": 1}}
    failed = task("first", owner=owner) | {"kind": "EndedPod", "status": {"phase": "Failed", **first}}
    assert Day().start_of(task("retry", owner=owner), owner, failed) == start


def test_an_unwatched_owner_is_read_again_while_its_pod_waits():
    owner = workload("Flow", "f", {"max-delay": "8h"}, api_version="example.com/v1")
    day = Day().add(task("p", None, owner=owner)).answer(owner)
    assert day.all(Defer)
    owner["metadata"]["annotations"]["green-scheduler.io/max-delay"] = "0"
    day.decisions.clear()
    assert day.run(0.9).all(FetchOwner)
    assert "p" in day.answer(owner).starts


def test_what_a_latency_sensitive_workload_needs_never_waits_however_far_down():
    load, fetch, other = job("load", annotations={"depends-on": "job/fetch"}), job("fetch"), job("other")
    day = Day(FALLING, load, fetch, other)
    day.add(*(task(each["metadata"]["name"], owner=each) for each in (load, fetch, other))).until(1)
    asked = {"latency-sensitive": "true", "depends-on": "Job/load"}
    assert day.add(workload("Deployment", "shop", asked, api_version="apps/v1")).starts == {
        "load": 1,
        "fetch": 1,
    }


def test_what_a_served_pod_needs_never_waits():
    cron = workload("CronJob", "index", schedule="0 0 * * *")
    run, web = (
        job("index-1", owner=cron),
        pod("web", labels={"app": "web"}, annotations={"depends-on": "cronjob/index"}),
    )
    service = thing("Service", "shop", "default", spec={"selector": {"app": "web"}})
    assert Day(FALLING, cron, run, web, service).start_of(task("p", owner=run)) == 0


def test_work_inherits_the_deadline_of_what_depends_on_it_until_that_has_ended():
    report = job("report", annotations={"deadline": at(12), "runtime": "3h", "depends-on": "job/load"})
    load = job("load")
    assert 2 < Day(FALLING, report, load).start_of(task("p", "1d", "2h", owner=load)) < 12 - 3 - 2
    assert Day(FALLING, finished(report, -2, -1), load).start_of(task("p", "1d", "2h", owner=load)) == 24


def test_a_cycle_of_dependencies_delays_nothing():
    one, two = (
        job("one", annotations={"depends-on": "job/two"}),
        job("two", annotations={"depends-on": "job/one"}),
    )
    assert Day(FALLING, one, two).start_of(task("p", owner=one)) == 0


def test_a_newly_learned_run_time_reaches_the_pods_that_wait():
    owner = job("report-20300318", activeDeadlineSeconds=20 * 3600)
    day = Day(FALLING, owner).add(task("p", "1d", None, owner=owner))
    assert day.planned("p") > 6
    assert day.add(finished(job("report-20300317"), -24, -10)).planned("p") < 6


def test_a_forged_scheduled_time_gains_nothing():
    cron = workload("CronJob", "c", schedule="0 12 * * *", timeZone="Asia/Tokyo")
    for forged in ("9999-12-31T23:30:00Z", at(50)):
        owner = job("c-1", owner=cron)
        owner["metadata"]["annotations"]["batch.kubernetes.io/cronjob-scheduled-timestamp"] = forged
        assert Day(FALLING, cron, owner).start_of(task("p", owner=owner)) < 2


@pytest.mark.parametrize("kind", ["Job", "EndedPod"])
def test_runs_that_end_in_one_second_are_each_learned_once(kind):
    def ended(name, hours):
        if kind == "Job":
            return finished(job(name), -hours, -1)
        containers = [{"state": {"terminated": {"finishedAt": at(-1)}}}]
        status = {"phase": "Succeeded", "startTime": at(-hours), "containerStatuses": containers}
        return task(name) | {"kind": kind, "status": status}

    short, long = ended("report-1000001", 2), ended("report-1000002", 9)
    day = Day(FALLING)
    for each in (short, long) if kind == "Job" else ():
        day.add(task(each["metadata"]["name"], owner=each, nodeName="n") | {"status": each["status"]})
    day.add(short, long)
    restarted = Day(FALLING)
    restarted.engine.apply(events.RunsRestored(day.engine.learned_runs()))

    [runs] = restarted.add(long, short).engine.learned_runs().values()
    assert sorted(run.seconds / 3600 for run in runs) == [1, 8]
