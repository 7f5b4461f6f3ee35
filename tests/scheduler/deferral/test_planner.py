"""When a pod that may wait starts."""

from collections import Counter
from copy import deepcopy

import pytest

from green_scheduler.core.model import events
from green_scheduler.core.model.decisions import Bind, Defer, Hold, Observed, Undefer, Ungate
from green_scheduler.core.model.explain import started
from tests.scheduler.builders import container, node, pod, policy, profile, reading, zone
from tests.scheduler.deferral.day import DIP, GATE, HOUR, MIDNIGHT, Day, job, task


def node_in(name, cpu="1000", **labels):
    return node(name, cpu, labels={"zone": name, **labels})


def test_a_pod_waits_for_the_clean_hours_and_says_what_that_saves():
    day = Day(DIP, profile("m", 0, 10_000), node_in("grid", make="m"))
    assert day.start_of(task("p", cpu="2")) == 3
    [defer] = day.all(Defer)
    # Two CPUs of 10 W for an hour, at 300 g/kWh less.
    assert defer.timing.saving[1:] == pytest.approx((100, 75, 6))
    assert not day.all(Hold)
    assert "Waited until 2030-03-18T03:00:00Z" in day.why_placed("p")


@pytest.mark.parametrize(
    ("grams", "runtime", "start"),
    [
        ([300] * 24, "1h", 0),
        (list(range(100, 340, 10)), "1h", 0),
        (list(range(100, 140, 10)), "3h", 0),
        ([0] * 24, "1h", 0),
        ([300, 298] + [300] * 22, "1h", 0),  # under 1%
        ([400, 50, 400, 150, 150, 150, 400], "3h", 3),  # the whole run counts
        ([400, 400, 200, 100] + [500] * 9, "90m", 2.5),  # it ends on an edge
        ([500, 400, 100], "3h", 0),  # time beyond the forecast is not clean
        ([400, 400, None, 100, 100], "1h", 0),  # nor is it known to wait through a gap
    ],
)
def test_plan(grams, runtime, start):
    assert Day(grams).start_of(task("p", runtime=runtime)) == start


@pytest.mark.parametrize(
    ("deferral", "grams", "start"),
    [
        ({"minSavingPercent": 80}, DIP, 0),
        ({"minSavingPercent": 75}, DIP, 3),
        ({"strategy": "Drop"}, [400, 380, 320] + [400] * 9, 0),
        ({"strategy": "Drop"}, [400, 380, 319] + [400] * 9, 2),
        ({"strategy": "Threshold"}, [400, 200, 50] + [400] * 9, 1),
        ({"strategy": "Threshold"}, [200, 50] + [400] * 9, 0),
        ({"strategy": "Threshold"}, [400] * 12, 8),
        ({"strategy": "Threshold"}, [400] * 2, 2),  # no data covers the present any more
        ({"strategy": "Threshold", "thresholdGramsPerKwh": 60}, [400, 200, 50] + [400] * 9, 2),
    ],
)
def test_strategies(deferral, grams, start):
    assert Day(grams, policy(deferral=deferral)).start_of(task("p")) == start


@pytest.mark.parametrize(("low", "start"), [(319, 2), (320, 0)])
def test_drop_goes_by_the_low_and_lays_a_long_run_around_it(low, start):
    day = Day([400, 400, 350, low, 350] + [400] * 9, policy(deferral={"strategy": "Drop"}))
    assert day.start_of(task("p", runtime="3h")) == start


@pytest.mark.parametrize(
    ("grams", "why"), [(None, "no GridZone"), ([], "no grid data"), ([None, 100], "no grid data")]
)
def test_with_no_data_a_pod_runs_now_and_says_why(grams, why):
    day = Day(grams)
    assert day.start_of(task("p")) == 0
    assert why in day.why_placed("p")


def test_a_new_forecast_moves_the_plan_and_one_that_agrees_costs_no_write():
    day = Day().add(task("p")).until(1)
    day.forecast([410] * 3 + [90] * 2 + [410] * 9)
    assert len(day.all(Defer)) == 1
    # The minimum saving is not tested again.
    day.forecast([400] * 6 + [399] + [400] * 9)
    assert [each.is_first for each in day.all(Defer)] == [True, False]
    assert day.until(9).starts == {"p": 6}


@pytest.mark.parametrize("grams", [[300] * 24, []])
def test_a_flat_or_lost_forecast_releases_at_once(grams):
    assert Day().add(task("p")).until(1).forecast(grams).starts == {"p": 1}


def test_annotations_and_policies_take_effect_at_once():
    owner = job("j", annotations={"max-delay": "8h"})
    day = Day(DIP, owner).add(task("a"), task("b", None, owner=owner), task("c")).until(1)
    assert day.annotate(day.pods["a"], max_delay="0").starts == {"a": 1}
    assert day.annotate(owner, max_delay="2h").starts == {"a": 1, "b": 1}
    assert day.add(policy(limits={"maxDelay": "30m"})).starts["c"] == 1


def test_start_and_zone_are_chosen_together():
    day = Day(None, node_in("gas"), node_in("sun")).forecast([250] * 12, "gas").forecast(DIP, "sun")
    day.add(task("patient"), task("hurried", "2h"), task("tied", nodeSelector={"zone": "gas"})).until(4)
    assert day.starts == {"patient": 3, "hurried": 0, "tied": 0}
    assert [day.node_of(name) for name in ("patient", "hurried")] == ["sun", "gas"]


def test_a_marginal_rate_is_not_ranked_against_averages():
    day = Day(None, node_in("a"), node_in("b"), node_in("m"))
    day.forecast([300] * 12, "a").forecast([400] * 12, "b").forecast(
        [10, 10, 0] + [10] * 9, "m", marginal=True
    )
    assert (day.start_of(task("p")), day.node_of("p")) == (0, "a")


def crowd(day, count, hours=1, **fields):
    day.lasts |= {f"p{number}": hours for number in range(count)}
    for number in range(count):
        day.show(task(f"p{number}", "12h", f"{hours}h", **fields))
    return day.run()


def nodes(count, cpu, prefix="n", **labels):
    return [node(f"{prefix}{number}", cpu, labels={"zone": "grid", **labels}) for number in range(count)]


VALLEYS = [500, 500, 100, 500, 120, 500, 140, 500, 160] + [500] * 9


def test_a_thousand_pods_do_not_all_pick_one_hour():
    day = crowd(Day(VALLEYS, *nodes(5, "50")), 1000).until(13)
    # A crowd may start a few seconds early, to be bound in time.
    assert Counter(round(hour, 1) for hour in day.starts.values()) == {2: 250, 4: 250, 6: 250, 8: 250}
    assert not day.all(Hold)


def test_room_is_counted_in_whole_pods_on_the_nodes_that_suit_them():
    day = Day(VALLEYS, *nodes(2, "4", "fast", disk="ssd"), *nodes(10, "64"))
    crowd(day, 4, cpu="3", nodeSelector={"disk": "ssd"}).until(13)
    assert Counter(day.starts.values()) == {2: 2, 4: 2}


def test_running_pods_free_their_room_only_if_they_end():
    server, batch = pod("server", "4", nodeName="n0"), task("batch", None, "3h", cpu="4")
    day = Day(VALLEYS, *nodes(1, "8"), server, batch)
    day.lasts["p0"] = 1
    assert day.add(task("p0", "12h", cpu="4"), task("never", cpu="5")).planned("p0") == 4
    assert [hold.pod.name for hold in day.all(Hold)] == ["never"]


def test_more_work_than_the_window_holds_is_all_released():
    day = crowd(Day(VALLEYS, *nodes(1, "2")), 30).until(20)
    assert sorted(day.starts.values()) == pytest.approx([number // 2 for number in range(30)], abs=0.01)


def test_a_busy_cluster_releases_earlier():
    falling = list(range(900, 100, -10))
    busy = pod("server", "90", nodeName="n0")
    assert Day(falling, *nodes(1, "100")).start_of(task("p")) == 8
    assert 4 <= Day(falling, *nodes(1, "100"), busy).start_of(task("p")) < 6


def test_a_pod_that_needs_a_new_node_waits_and_leaves_time_for_it_to_boot():
    gpu = task("p", "10h", containers=[container("1", extra={"nvidia.com/gpu": "1"})])
    day = Day(list(range(900, 100, -10)), policy(deferral={"nodeBootTime": "30m"})).add(gpu)
    assert not day.until(9.4).all(Hold)
    assert [hold.reason for hold in day.until(9.5).all(Hold)] == ["Unschedulable"]


def test_an_autoscalers_room_counts():
    day = crowd(Day(VALLEYS, *nodes(1, "2", **{"karpenter.sh/nodepool": "default"})), 30)
    assert {day.planned(name) for name in day.pods} == {2}


def test_a_jobs_pods_start_together_where_all_have_room():
    owner = job("j", parallelism=4, completions=4)
    day = crowd(Day(VALLEYS, *nodes(1, "4"), owner), 1)
    day.add(*(task(f"j{number}", "12h", owner=owner) for number in range(4))).until(13)
    assert day.starts == {"p0": 2, "j0": 4, "j1": 4, "j2": 4, "j3": 4}


@pytest.mark.parametrize(("other", "start"), [("8h", 3), ("2h", 0), (None, 0)])
def test_a_gang_starts_as_one_by_its_tightest_member(other, start):
    members = [task("a"), task("b", other)]
    for member in members:
        member["metadata"]["labels"] = {"scheduling.x-k8s.io/pod-group": "g"}
    group = {"kind": "PodGroup", "metadata": {"name": "g", "namespace": "default"}, "spec": {"minMember": 2}}
    assert Day(DIP, group).add(*members).until(9).starts == {"a": start, "b": start}


@pytest.mark.parametrize("scheduler", ["default-scheduler", "green"])
def test_a_gated_pod_gets_its_time_from_us(scheduler):
    day = Day().add(task("p", schedulerName=scheduler, schedulingGates=GATE))
    day.add(task("plain", None, schedulerName=scheduler, schedulingGates=GATE))
    assert day.until(9).starts == {"plain": 0, "p": 3}
    assert bool(day.all(Bind)) == (scheduler == "green")
    assert day.all(Undefer, "p")


def test_another_schedulers_pod_is_planned_on_the_mean_of_the_zones_that_it_may_land_in():
    day = Day(None, node_in("a"), node_in("b"))
    day.forecast([400, 0, 150, 400], "a").forecast([400, 500, 150, 400], "b")
    assert day.start_of(task("p", schedulerName="other", schedulingGates=GATE)) == 2


def test_a_gate_lifted_by_hand_releases_the_pod():
    item = task("p", schedulingGates=GATE)
    day = Day().add(item).until(1)
    item["spec"]["schedulingGates"] = []
    assert day.add(item).node_of("p")


def test_a_restart_keeps_the_plan_without_data_and_writes_nothing():
    pods = deepcopy(list(Day().add(task("p"), task("g", schedulingGates=GATE)).pods.values()))
    day = Day(None, zone("grid", 0, source={"configMap": {"name": "grid"}}), hour=1).add(*pods)
    assert not day.until(2).starts
    assert day.forecast(DIP).until(9).starts == {"p": 3, "g": 3}
    assert all(each.is_known and not each.is_first for each in day.all(Defer))


def test_a_restart_after_the_planned_start_releases_at_once():
    item = deepcopy(Day().add(task("p")).pods["p"])
    assert Day([400] * 7 + [50] * 9, hour=6).start_of(item) == 6


def test_observe_records_the_plan_and_changes_nothing():
    owner = job("j", parallelism=2)
    day = Day(DIP, policy(mode="Observe", deferral={"maxDelay": "8h"}), owner, reading("n", [40, 50, 60, 70]))
    for name in ("first", "second"):
        item = task(name, None, owner=owner, schedulerName="default-scheduler")
        day.show(item)
        item["spec"]["nodeName"] = "n"
        day.add(item)
    assert [each.timing.start for each in day.all(Observed)] == [MIDNIGHT + 3 * HOUR] * 2
    assert "75% less" in started(day.all(Observed)[0].timing)

    ours = task("ours", containers=[container("1", limit="1")])
    assert day.start_of(ours) == 0
    assert "would have waited until 2030-03-18T03:00:00Z" in day.why_placed("ours")
    assert [bind.cpus for bind in day.all(Bind)] == [""]
    assert not day.all((Defer, Ungate))


def test_observe_lets_go_of_what_waits():
    day = Day().add(task("p"), task("g", schedulerName="other", schedulingGates=GATE)).until(1)
    assert day.add(policy("watch", "default", mode="Observe")).starts == {"p": 1, "g": 1}


def test_a_plan_gives_way_to_an_equally_clean_start_that_is_much_sooner():
    assert Day([400] * 6 + [100] * 9).add(task("p")).forecast([400] + [100] * 14).planned("p") == 1


def test_a_run_time_of_almost_nothing():
    day = Day(DIP, *nodes(1, "1")).add(task("a", runtime="0.0001ms"), task("b", runtime="0.0001ms"))
    assert 3 <= day.planned("a") < day.planned("b") < 5


def test_a_job_wider_than_the_cluster_leaves_time_for_its_waves():
    owner = job("j", parallelism=10, completions=10, activeDeadlineSeconds=12 * HOUR)
    day = crowd(Day(list(range(900, 100, -10)), *nodes(1, "2"), owner), 10, owner=owner).until(20)
    assert 1 < min(day.starts.values()) < max(day.starts.values()) < 11


@pytest.mark.parametrize("strategy", ["Drop", "Threshold"])
def test_the_simpler_strategies_mind_the_room_too(strategy):
    day = Day(list(range(900, 100, -30)), *nodes(1, "2"), policy(deferral={"strategy": strategy}))
    assert 6 < max(crowd(day, 10).until(20).starts.values()) <= 12


def test_another_schedulers_gang_is_not_split():
    gang = {
        "labels": {"scheduling.x-k8s.io/pod-group": "g"},
        "schedulerName": "other",
        "schedulingGates": GATE,
    }
    assert Day().add(task("first", None, **gang)).add(task("second", **gang)).starts == {
        "first": 0,
        "second": 0,
    }


@pytest.mark.parametrize(("seconds", "start"), [(1, 3), (10, 0)])
def test_a_plan_outlasts_a_zone_that_is_replaced_but_not_one_that_is_gone(seconds, start):
    day = Day().add(task("p"))
    day.engine.apply(events.Configured())
    day.run(seconds).add(zone("grid", 0, source={"configMap": {"name": "grid"}})).run(20)
    assert day.forecast(DIP).until(9).starts["p"] == pytest.approx(start, abs=0.001)


@pytest.mark.parametrize(("delay", "is_on_time"), [("4h", True), (None, False)])
def test_room_is_saved_for_a_large_pod_only_if_it_has_a_latest_start(delay, is_on_time):
    day = Day([300] * 48, *nodes(1, "4"))
    for number in range(20):
        day.lasts[f"small-{number}"] = 2
        day.until(number / 2).add(task(f"small-{number}", "12h", "2h"))
        if number == 2:
            day.lasts["large"] = 1
            day.add(task("large", delay, cpu="4"))
    assert (day.until(30).starts["large"] <= 5) == is_on_time
    assert len(day.starts) == 21
    assert not any(hold.nominated for hold in day.all(Hold))


def test_saved_room_is_open_to_pods_that_will_be_gone_in_time_or_may_not_wait():
    day = Day([300] * 48, *nodes(1, "4"), task("running", None, "3h", cpu="2")).add(
        task("large", "3h", cpu="4")
    )
    day.add(task("brief", "9h", "2h"), task("long", "9h", "4h"), task("plain", None, "4h"))
    assert day.starts.keys() == {"running", "brief", "plain"}
    assert "long" not in day.delete("plain").run(1).starts
    assert "long" in day.delete("large").run(1).starts


def test_a_steady_inflow_shortens_the_wait():
    def last_wait(cpus):
        day = Day(list(range(900, 100, -10)), *nodes(1, cpus))
        for number in range(40):
            day.lasts[f"p{number}"] = 2
            day.until(number / 4).add(task(f"p{number}", "8h", "2h"))
        return day.until(30).starts["p16"] - 4

    # Eight CPUs' worth keeps coming.
    assert last_wait("1000") == 8
    assert last_wait("12") < 6


def test_a_pod_that_has_waited_goes_to_the_zone_that_was_planned_even_past_its_headroom():
    day = (
        Day(None, node_in("coal", "10"), node_in("sun", "10"))
        .forecast([800] * 48, "coal")
        .forecast(DIP, "sun")
    )
    crowd(day, 10, hours=2).until(4)
    assert {(day.starts[name], day.node_of(name)) for name in day.pods} == {(3, "sun")}


def test_one_long_window_does_not_hide_the_inflow_of_short_ones():
    day = Day(list(range(900, 100, -10)), *nodes(1, "12")).add(task("odd", "168h", "6m", cpu="10m"))
    for number in range(40):
        day.lasts[f"p{number}"] = 2
        day.until(number / 4).add(task(f"p{number}", "8h", "2h"))
    assert day.until(30).starts["p16"] - 4 < 6


def test_a_restart_keeps_the_room_that_was_saved_for_an_overdue_pod():
    day = Day([300] * 48, *nodes(1, "4"))
    for number in range(20):
        day.lasts[f"small-{number}"] = 2
        day.until(number / 2)
        if number == 4:
            day.restart()
        day.add(task(f"small-{number}", "24h", "2h"))
        if number == 2:
            day.add(task("large", "50m", cpu="4"))
    assert day.starts["large"] == 3


def test_room_saved_behind_a_pod_that_hangs_blocks_no_service():
    day = Day([300] * 48, *nodes(1, "4"), task("hung", None, None)).add(task("large", "1h", cpu="4"))
    assert day.until(2).add(pod("web", cpu="100m")).starts["web"] == 2


@pytest.mark.parametrize(("crowd_hours", "is_saved"), [(1, True), (200, False)])
def test_no_room_stands_idle_while_the_queue_is_longer_than_the_window(crowd_hours, is_saved):
    day = Day([300] * 48, *nodes(1, "4"), task("running", None, "3h", cpu="3"))
    day.add(task("crowd", "40h", f"{crowd_hours}h", cpu="1100m")).add(task("large", "4h", cpu="4"))
    assert ("small" not in day.add(task("small", "9h", "9h")).starts) == is_saved


@pytest.mark.parametrize(("delay", "first"), [("5h", "on-time"), ("50h", "late")])
def test_in_a_long_queue_a_pod_that_is_late_already_lets_another_be_on_time(delay, first):
    day = Day([300] * 99, *nodes(1, "4"))
    day.lasts |= {"running": 3, "late": 4, "on-time": 4}
    day.add(task("running", None, "3h", cpu="4"))
    day.add(task("late", "2h", "4h", cpu="4")).until(1).add(task("on-time", delay, "4h", cpu="4"))
    assert day.until(20).starts[first] == pytest.approx(3, abs=0.001)


def test_after_a_new_plan_the_saving_is_still_against_starting_at_submission():
    day = Day().add(task("p")).until(2).forecast([400, 400, 200, 200, 200, 200, 100] + [400] * 41)
    assert day.planned("p") == 6
    assert "an expected 75% less carbon" in day.until(7).why_then("p")


def test_a_pod_whose_binding_is_refused_keeps_none_of_the_room_that_was_saved_for_it():
    day = Day([300] * 48, *nodes(1, "4"), task("running", None, "3h", cpu="2"))
    day.add(task("large", "3h", cpu="4")).add(task("long", "9h", "4h"))
    assert "saving room" in day.why_pending("long")
    day.withheld = (Bind,)
    refused = day.delete("running").run(1).all(Bind)[-1].pod
    day.engine.apply(events.BindFailed(refused.key, refused.uid, "refused", is_blocked=True))
    assert (refused.name, day.run(1).all(Bind)[-1].pod.name) == ("large", "long")


def test_a_calm_cluster_is_seldom_replanned_but_a_pod_that_takes_the_room_is_noticed():
    day = Day([400] * 3 + [100] + [200] + [400] * 43, node("n", cpu="4", labels={"zone": "grid"}))
    day.add(task("a", cpu="4")).until(0.5)
    revisions, _ = day.engine.replans
    assert day.until(1.55).engine.replans[0] == revisions
    assert day.planned("a") == 3
    day.add(task("urgent", delay=None, runtime="2h", cpu="4")).until(1.55 + 10 / 60)
    assert day.planned("a") > 3.5


def test_a_pod_that_overstays_in_a_calm_cluster_is_noticed():
    day = Day([400] * 3 + [100] + [200] + [400] * 43, node("n", cpu="4", labels={"zone": "grid"}))
    day.add(task("slow", delay=None, runtime="1h", cpu="4")).add(task("a", delay="24h", cpu="4"))
    assert day.until(1.9).planned("a") == 3
    assert day.until(2.9).planned("a") > 3  # By 02:30 it is expected to stay until 04:00.
