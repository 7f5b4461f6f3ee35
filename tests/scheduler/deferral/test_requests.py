"""The engine's queries about work that has no pods yet, and the example in the planner's docstring."""

import msgspec
import pytest

from green_api.objects.pod import Pod
from green_api.objects.workload import Workload
from green_scheduler.core.model.decisions import Defer
from green_scheduler.core.model.reasons import Common, Limit, NotDeferred
from tests.scheduler.builders import node, workload
from tests.scheduler.deferral.day import HOUR, MIDNIGHT, Day, job, task

GRAMS = [400, 400, 400, 100, 200] + [400] * 43


def small_cluster():
    return Day(GRAMS, node("n", "4", labels={"zone": "grid"}))


def request_of(day, template, its_job=None):
    its_job = its_job and msgspec.convert(its_job, Workload)
    return day.engine.deferral_request(msgspec.convert(template, Pod), day.now, its_job)


def planned_hour(day, request):
    return (day.engine.deferral_plan(request, day.now).start - MIDNIGHT) / HOUR


def test_the_example_in_the_planners_docstring():
    day = small_cluster().add(task("a", cpu="4"), task("b", cpu="4"))
    assert (day.planned("a"), day.planned("b")) == (3, 4)
    assert [day.all(Defer, name)[-1].timing.saving.percent for name in "ab"] == pytest.approx([75, 50])

    day.until(1).delete("a").until(1 + 10 / 60)

    assert day.planned("b") == 3
    assert day.until(5).starts == {"b": 3}


def test_a_plan_sees_the_bookings_and_books_nothing():
    day = small_cluster().add(task("a", cpu="4"))
    request, told = request_of(day, task("later", cpu="4")), len(day.decisions)

    assert [planned_hour(day, request), planned_hour(day, request)] == [4, 4]

    assert len(day.run().decisions) == told
    assert day.add(task("b", cpu="4")).planned("b") == 4


def test_the_pod_sets_of_a_request_start_together_and_each_pod_counts_as_the_largest():
    day = Day([400, 100, 400, 150, 150] + [400] * 43, node("n", "4", labels={"zone": "grid"}))
    launcher, worker = (request_of(day, task(name, cpu=cpu)) for name, cpu in (("l", "100m"), ("w", "2")))
    both = launcher._replace(pod_sets=(*launcher.pod_sets, worker.pod_sets[0]._replace(pods=3)))

    # Four pods of two CPUs take two waves, and 150 + 150 is less than 100 + 400.
    assert (planned_hour(day, launcher), planned_hour(day, both)) == (1, 3)


def test_a_request_has_its_tightest_window_and_any_pod_set_can_forbid_the_wait():
    day = small_cluster()
    long, short = request_of(day, task("a", "8h")), request_of(day, task("b", "2h"))
    urgent = request_of(day, task("c", annotations={"latency-sensitive": "true"}))

    def window_with(other):
        return day.engine.deferral_window(long._replace(pod_sets=long.pod_sets + other.pod_sets), day.now)

    assert (window_with(short).latest, window_with(short).set_by) == (MIDNIGHT + 2 * HOUR, Limit.MAX_DELAY())
    assert window_with(urgent) == Common.LATENCY_SENSITIVE()


def test_a_job_that_does_not_exist_yet_has_the_limits_of_its_cron_job():
    hourly = workload("CronJob", "c", {"max-delay": "8h"}, schedule="0 * * * *")
    day, run = small_cluster().add(hourly), job("c-1", owner=hourly)
    template = task("p", None, "10m", owner=run)
    run["metadata"]["creationTimestamp"] = hourly["metadata"]["creationTimestamp"]

    window = day.engine.deferral_window(request_of(day, template, run), day.now)

    # The run may take 12 minutes, and starting it 5% of the hour.
    assert (window.latest, window.set_by) == (MIDNIGHT + 45 * 60, Limit.NEXT_RUN("CronJob"))
    without = request_of(day, task("q", owner=run))
    assert day.engine.deferral_window(without, day.now) == NotDeferred.OWNER_UNREADABLE("Job")
