"""Which worker clusters are nominated, and when. Kueue is the simulator's model of it."""

import pytest

from green_api.objects.kueue import GATE, CheckState, KueueCondition
from green_scheduler.core.controllers.dispatch import offers
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.decisions import Bind, Fault
from green_scheduler.core.model.kueue import Nominate
from green_sim.replay.cluster import KUEUE_WORKLOAD
from tests.scheduler.builders import node, pod, policy
from tests.scheduler.deferral.day import at
from tests.scheduler.dispatch.manager import GRIDS, MINUTE, Manager, worker_zone

ALL = ("east", "north", "west")
NO_ROOM = dict.fromkeys(ALL, 0)


def near(hours):
    return pytest.approx(hours, abs=1e-5)


# The choice.


def test_only_the_cleanest_cluster_is_nominated():
    day = Manager().submit("j")
    assert (day.offers("j"), day.cluster_of("j"), day.admitted) == ([("north",)], "north", {"j": 0})
    assert day.notes("j") == ["Nominated north, since its run emits least there."]


@pytest.mark.parametrize(("hours", "cluster"), [(1, "north"), (4, "west")])
def test_the_whole_run_counts_and_not_only_its_start(hours, cluster):
    day = Manager(GRIDS | {"north": [100] + [500] * 47}).submit("j", hours=hours)
    assert day.cluster_of("j") == cluster


def test_a_server_goes_by_a_whole_day():
    day = Manager(GRIDS | {"north": [100] + [500] * 47})
    day.submit("j", hours=None, kind="StatefulSet", api_version="apps/v1")
    assert day.cluster_of("j") == "west"


def test_a_wasteful_building_outweighs_a_cleaner_grid():
    day = Manager().add(worker_zone("north", pue=2.1)).submit("j")
    assert day.cluster_of("j") == "west"


def test_clusters_of_one_zone_are_nominated_together():
    day = Manager({"east": 600, "north": 100, "north-2": None})
    day.add(worker_zone("north", ["north", "north-2"])).submit("j")
    assert [set(each) for each in day.offers("j")] == [{"north", "north-2"}]


def test_of_two_zones_that_list_a_cluster_the_higher_priority_has_it():
    day = Manager().add(worker_zone("east", ["east", "north"], priority=1)).submit("j")
    assert day.cluster_of("j") == "west"
    assert day.engine.complaint_about_workers("east") is None
    assert "GridZone east lists the cluster north too" in day.engine.complaint_about_workers("north")


def test_a_zone_says_which_of_its_clusters_does_not_exist():
    day = Manager().add(worker_zone("north", ["nroth"]))
    assert day.engine.complaint_about_workers("north") == "no MultiKueueCluster is named nroth"


def test_a_marginal_rate_is_not_ranked_against_averages():
    day = Manager().forecast([1] * 48, "east", marginal=True).submit("j")
    assert day.cluster_of("j") == "north"


def test_workers_with_average_rates_do_not_silence_the_marginal_ones_of_the_managers_nodes():
    day = Manager().add(node("a", labels={"zone": "other"}))
    day.forecast([900] * 48, marginal=True).forecast([100] * 48, "other", marginal=True)
    day.add(pod("p"))
    assert day.node_of("p") == "a"
    assert day.all(Bind, "p")[0].ranking.mean_over_own == pytest.approx(5)


def test_a_zone_of_workers_claims_no_node_of_the_manager():
    day = Manager().add(node("unlabelled"))
    assert day.engine.nodes_by_zone() == {"grid": 1, "east": 0, "north": 0, "west": 0}


# Data. The run emits 16.56 g in east and 2.76 g in north. A GB between them takes 1 Wh at 350 g/kWh, so
# moving pays up to 13.8 / 0.35 = 39.4 GB.


@pytest.mark.parametrize(("gigabytes", "cluster"), [("39", "north"), ("40", "east")])
def test_a_run_stays_with_its_data_if_moving_that_emits_more_than_it_saves(gigabytes, cluster):
    day = Manager().submit("j", annotations={"data-gigabytes": gigabytes, "data-zone": "east"})
    assert day.cluster_of("j") == cluster


def test_the_energy_of_a_gigabyte_is_a_setting():
    day = Manager(network={"kwhPerGigabyte": 0.06})
    assert day.submit("j", annotations={"data-gigabytes": "1", "data-zone": "east"}).cluster_of("j") == "east"


def test_data_is_in_the_managers_zone_by_default():
    day = Manager(GRIDS | {"home": None})
    day.add(worker_zone("grid", ["home"], nodeSelector={})).forecast([400] * 48)
    assert day.submit("j", annotations={"data-gigabytes": "1000"}).cluster_of("j") == "home"


def test_gpus_weigh_against_the_data():
    annotations = {"data-gigabytes": "100", "data-zone": "east"}
    day = Manager().submit("j", annotations=annotations, extra={"nvidia.com/gpu": "1"})
    assert day.cluster_of("j") == "north"


def test_a_copy_runs_at_one_of_its_ends():
    day = Manager().submit(
        "j", annotations={"data-gigabytes": "99", "data-zone": "east", "copy-to-zone": "west"}
    )
    assert day.cluster_of("j") == "west"


def test_a_copy_of_no_stated_size_runs_at_one_of_its_ends_too():
    """In north it would add a third machine to those at its two ends."""
    day = Manager().submit("j", annotations={"data-zone": "east", "copy-to-zone": "west"})
    assert set(day.offers("j")[0]) == {"east", "west"}


def test_a_copy_to_an_unknown_zone_is_told_so_and_offered_to_all():
    day = Manager().submit("j", annotations={"copy-to-zone": "mars"})
    assert "copy-to-zone: no GridZone is named mars" in day.notes("j", "InvalidAnnotation")[0]
    assert (day.offers("j"), day.admitted) == ([ALL], {"j": 0})


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ({"data-gigabytes": "2Ti"}, "'2Ti' on Job j is invalid (expected a number of gigabytes"),
        ({"data-gigabytes": "nan"}, "'nan' on Job j is invalid"),
        ({"data-gigabytes": "5", "data-zone": "eats"}, "data-zone: no GridZone is named eats"),
    ],
)
def test_a_bad_annotation_is_named_and_delays_nothing(annotations, cause):
    day = Manager().submit("j", annotations=annotations)
    [note] = day.notes("j", "InvalidAnnotation")
    assert cause in note
    assert (day.cluster_of("j"), day.admitted) == ("north", {"j": 0})


# The next cluster.


def test_the_next_cleanest_is_added_every_five_minutes():
    day = Manager(quota={"north": 0, "west": 0}).submit("j").until(0.5)
    assert day.offers("j") == [("north",), ("north", "west"), ("north", "west", "east")]
    assert (day.cluster_of("j"), day.admitted["j"]) == ("east", near(10 * MINUTE))
    assert day.notes("j")[1] == "Added west, since north did not admit it within 300 s."


def test_a_cluster_that_finds_room_in_time_keeps_the_work():
    day = (
        Manager(quota={"north": 10}, dispatch={"nextClusterAfter": "2h"})
        .submit("first")
        .submit("j")
        .until(1.5)
    )
    assert (day.offers("j"), day.admitted["j"]) == ([("north",)], 1)


def test_a_turn_begins_when_the_nomination_has_been_written():
    day = Manager(quota={"north": 0})
    day.withheld.add(Nominate)
    day.submit("j").until(4 * MINUTE).withheld.remove(Nominate)
    day.write(day.all(Nominate)[0])
    assert day.until(0.5).admitted["j"] == near(9 * MINUTE)


def test_with_no_time_for_a_turn_it_goes_through_the_clusters_at_once():
    day = Manager(quota={"north": 0, "west": 0}, dispatch={"nextClusterAfter": "0"}).submit("j")
    assert (day.cluster_of("j"), day.admitted) == ("east", {"j": 0})


def test_a_turn_outlasts_the_grid_data_and_then_all_the_rest_are_added():
    day = Manager(quota={"north": 0}).submit("j")
    for name in ALL:
        day.forecast([], name)
    day.add(policy(dispatch={})).until(0.5)
    assert (day.offers("j")[1:], day.admitted["j"]) == ([("north", "east", "west")], near(5 * MINUTE))


def test_a_near_latest_start_shortens_the_turns():
    day = Manager(quota={"north": 0, "west": 0}).submit("j", annotations={"max-delay": "6m"}).until(0.5)
    assert day.admitted["j"] == near(4 * MINUTE)


@pytest.mark.parametrize("asked", [{"max-delay": "0"}, {"deadline": at(0.5)}, {"latency-sensitive": "true"}])
def test_work_that_may_not_wait_gives_the_cleanest_ten_seconds(asked):
    day = Manager(quota={"north": 0, "west": 0}).submit("j", annotations=asked).until(0.5)
    assert [set(each) for each in day.offers("j")] == [{"north"}, set(ALL)]
    assert day.admitted["j"] == near(10 / 3600)


def test_an_edit_of_the_job_hurries_it():
    day = Manager(quota={"north": 0}).submit("j").until(MINUTE)
    assert day.annotate(day.jobs["j"], max_delay="0").admitted["j"] == near(MINUTE)


def test_a_cluster_with_no_zone_or_no_data_comes_last():
    day = Manager({"a": None, "b": [], "c": 900}, quota={"c": 0}).submit("j").until(0.5)
    assert day.offers("j") == [("c",), ("c", "a", "b")]


def test_the_turns_begin_when_the_other_checks_have_passed():
    day = Manager(quota={"north": 0}, checks={"budget": "example.com/budget"})
    day.patch("AdmissionCheck", "budget", {"status": {"conditions": (KueueCondition("Active", "True"),)}})
    day.submit("j").until(1)
    assert day.workload("j").reserved_at
    assert not day.offers("j")
    checks = CheckState("budget", "Ready"), CheckState("multikueue", "Pending")
    day.patch(KUEUE_WORKLOAD, "default/job-j", {"status": {"admissionChecks": checks}})
    assert day.until(1.5).admitted["j"] == near(1 + 5 * MINUTE)


# Room.


def test_a_burst_fills_the_clusters_from_the_cleanest_on_without_waiting():
    room = {"north": 20, "west": 10, "east": 10}
    day = Manager(quota=room, capacity=room)
    for name in "abcde":
        day.submit(name)
    assert [day.cluster_of(name) for name in "abcde"] == ["north", "north", "west", "east", ""]
    assert day.notes("c") == [
        "Nominated north, west, since there is no room for it in north, where it would emit less."
    ]
    assert set(day.nominated("e")) == set(ALL)
    assert day.until(1.5).submit("later").offers("later") == [("north",)]


def test_work_that_is_on_its_way_counts_against_the_room():
    day = Manager(capacity={"north": 10})
    day.withheld.add(Nominate)
    assert day.submit("a").submit("b").offers("b") == [("north", "west")]


def test_work_that_no_cluster_takes_does_not_make_one_look_full():
    day = Manager(quota=dict.fromkeys(ALL, 10), capacity=dict.fromkeys(ALL, 20))
    day.submit("stuck", cpu="20").until(0.5).submit("a").submit("b", cpu="1")
    assert not day.cluster_of("stuck")
    assert day.offers("a") == day.offers("b") == [("north",)]


def test_a_cluster_that_is_too_small_comes_last():
    assert Manager(capacity={"north": 9}).submit("j").offers("j") == [("west",)]


def test_a_capacity_of_zero_keeps_out_only_what_asks_for_that():
    day = Manager().add(worker_zone("north", capacity={"nvidia.com/gpu": 0}))
    day.submit("gpu", extra={"nvidia.com/gpu": "1"}).submit("cpu")
    assert (day.cluster_of("gpu"), day.cluster_of("cpu")) == ("west", "north")


def test_work_that_exceeds_every_stated_capacity_is_still_offered():
    assert Manager(capacity=dict.fromkeys(ALL, 1)).submit("j").offers("j") == [ALL]


# Lost clusters, and evictions.


def test_a_lost_cluster_is_passed_over():
    assert Manager().connect("north", False).submit("j").offers("j") == [("west",)]


def test_a_nominated_cluster_that_is_lost_stays_on_the_list_and_the_next_is_added_at_once():
    day = Manager(quota={"north": 0}).submit("j").until(MINUTE).connect("north", False)
    assert (day.offers("j")[-1], day.admitted["j"]) == (("north", "west"), near(MINUTE))
    assert day.notes("j")[-1] == "Added west, since the manager has lost north."


def test_with_every_cluster_lost_it_says_so_once_and_takes_the_first_that_returns():
    day = Manager()
    for name in ALL:
        day.connect(name, False)
    day.submit("j").add(policy(dispatch={})).until(1)
    assert len(day.notes("j", "NoWorkerCluster")) == 1
    assert day.connect("east").admitted == {"j": 1}


def test_after_an_eviction_it_chooses_anew():
    day = Manager(GRIDS | {"north": [100] * 2 + [900] * 46}).submit("j", hours=2).until(1.9).evict("j")
    assert day.offers("j") == [("north",), ("west",)]


def test_a_list_that_someone_clears_is_written_again():
    day = Manager(quota=NO_ROOM).submit("j")
    day.patch(KUEUE_WORKLOAD, "default/job-j", {"status": {"nominatedClusterNames": []}})
    assert day.run().nominated("j") == ("north",)


def test_the_list_stays_within_kueues_limit_when_the_config_changes():
    old = {f"old-{number}": None for number in range(20)}
    day = Manager(old, quota=dict.fromkeys(old, 0)).submit("j")
    day.kueue.workers.clear()
    day.kueue.add_queue("other", {"cpu": "1"}, workers={"new": {"cpu": "10"}})
    assert day.until(1).offers("j") == [tuple(old)]
    assert day.evict("j").cluster_of("j") == "new"


# Failing open.


@pytest.mark.parametrize(
    ("grid", "why"),
    [([], "no grid data covers the present"), (None, "no GridZone lists any of its clusters")],
)
def test_with_no_data_every_cluster_is_nominated_at_once(grid, why):
    day = Manager(dict.fromkeys(ALL, grid)).submit("j")
    assert (day.notes("j"), day.admitted) == ([f"Nominated east, north, west, since {why}."], {"j": 0})


def test_under_observe_every_cluster_is_nominated():
    assert Manager(mode="Observe").submit("j").offers("j") == [ALL]
    assert Manager().add(policy("own", "default", mode="Observe")).submit("j").offers("j") == [ALL]


def test_a_pause_nominates_the_rest_at_once():
    day = Manager(quota={"north": 0}).submit("j")
    day.set_paused(True)
    assert day.run().offers("j") == [("north",), ("north", "east", "west")]
    assert day.submit("next").offers("next") == [ALL]


def test_nothing_is_chosen_until_the_policy_makes_us_the_dispatcher():
    day = Manager(dispatch=None).submit("j").until(4 * MINUTE)
    assert day.offers("j") == day.receipts() == []
    assert day.add(policy(dispatch={})).cluster_of("j") == "north"


@pytest.mark.parametrize("restarts", [False, True])
def test_a_job_runs_although_kueue_still_names_us_and_the_policy_is_gone(restarts):
    day = Manager()
    day.remove("CarbonPolicy", "green-system/default")
    day.submit("j").until(3 * MINUTE)
    (day.restart() if restarts else day).until(0.5)
    assert (day.offers("j"), day.admitted["j"]) == ([ALL], near(5 * MINUTE))
    [note] = day.notes("j")
    assert "add `dispatch` to the cluster's CarbonPolicy" in note


def test_a_job_that_a_full_cluster_was_offered_gets_the_rest_after_dispatch_is_removed():
    day = Manager(quota={"north": 0}).submit("j").add(policy()).until(0.5)
    assert (day.offers("j"), day.admitted["j"]) == (
        [("north",), ("north", "east", "west")],
        near(10 * MINUTE),
    )


def test_a_nomination_in_nobodys_place_is_decided_once_however_slow_its_write():
    day = Manager(dispatch=None)
    day.withheld.add(Nominate)
    assert day.submit("j").until(0.5).add(policy()).until(1).offers("j") == [ALL]


@pytest.mark.parametrize("dispatcher", ["all-at-once", "incremental"])
def test_kueues_own_dispatchers_are_left_alone(dispatcher):
    day = Manager(quota=NO_ROOM, dispatch=None, dispatcher=dispatcher)
    day.kueue.incremental_step = 1
    day.submit("j").until(1)
    assert (day.nominated("j"), day.offers("j"), day.receipts()) == (ALL, [], [])


def test_another_dispatcher_may_hold_work_back_if_no_zone_lists_its_clusters():
    assert Manager(dict.fromkeys(ALL), dispatch=None).submit("j").until(24).offers("j") == []


def test_a_defect_nominates_every_cluster_for_that_workload_alone(monkeypatch):
    day = Manager()
    day.expects_faults = True
    with monkeypatch.context() as patch:
        patch.setattr(offers, "cleanest", lambda *_: 1 / 0)
        day.submit("j")
    assert (day.offers("j"), [each.key for each in day.all(Fault)]) == ([ALL], ["default/job-j"])
    assert day.submit("next").offers("next") == [("north",)]


# Restarts.


@pytest.mark.parametrize("minute", [1, 4.9, 7])
def test_a_restart_neither_repeats_nor_delays_a_turn(minute):
    day = Manager(quota={"north": 0, "west": 0}).submit("j").until(minute * MINUTE).restart().until(0.5)
    assert day.offers("j") == [("north",), ("north", "west"), ("north", "west", "east")]
    assert day.admitted["j"] == near(10 * MINUTE)


def test_work_that_came_while_we_were_down_still_goes_to_the_cleanest():
    day = Manager()
    day.withheld.add(Nominate)
    day.submit("j").until(1)
    day.withheld.remove(Nominate)
    assert day.restart().offers("j")[-1] == ("north",)


def test_a_restart_knows_which_room_is_taken():
    day = Manager(capacity={"north": 10}).submit("a").restart().submit("b")
    assert day.offers("b") == [("north", "west")]


def test_after_a_restart_it_waits_a_moment_for_the_zones_to_answer():
    day = Manager()
    day.replace_engine(Engine(), has_signals=False)
    day.submit("j").run(3)
    assert not day.offers("j")
    for name, grams in GRIDS.items():
        day.forecast([grams] * 48, name)
    assert day.offers("j") == [("north",)]


def test_after_a_restart_it_also_waits_for_the_zone_of_the_jobs_data():
    day = Manager()
    day.replace_engine(Engine(), has_signals=False)
    for name, grams in GRIDS.items():
        day.forecast([grams] * 48, name)
    assert not day.submit("j", annotations={"data-zone": "grid", "copy-to-zone": "west"}).offers("j")
    assert day.forecast([400] * 48).offers("j") == [("west",)]


def test_a_zone_that_never_answers_costs_ten_seconds():
    day = Manager()
    day.replace_engine(Engine(), has_signals=False)
    assert day.submit("j").run(60).admitted["j"] == near(10 / 3600)


# The cluster and the hour together. West is dirtier than north now, and far cleaner from 3 to 5 o'clock.

WINDY = GRIDS | {"west": [200] * 3 + [20] * 2 + [200] * 43}
WAITS = {"annotations": {"max-delay": "8h"}, "gates": GATE}


def test_gated_work_waits_for_the_cleanest_pair_of_cluster_and_hour():
    day = Manager(WINDY).submit("j", **WAITS).until(2.9)
    assert day.workload("j").reserved_at is None
    assert (day.until(3.5).admitted, day.offers("j")) == ({"j": 3}, [("west",)])


def test_the_plan_survives_a_restart():
    day = Manager(WINDY).submit("j", **WAITS).until(1).restart().until(3.5)
    assert (day.admitted, day.cluster_of("j")) == ({"j": 3}, "west")


def test_plans_share_the_clean_hours_by_the_stated_capacity():
    day = Manager(WINDY, quota={"west": 10}, capacity={"west": 10})
    for name in "abc":
        day.submit(name, **WAITS)
    day.until(6)
    went = sorted((day.admitted[name], day.cluster_of(name)) for name in "abc")
    assert went == [(0, "north"), (3, "west"), (4, "west")]


def test_a_planned_cluster_that_does_not_admit_is_followed_by_the_next():
    day = Manager(WINDY, quota={"west": 0}).submit("j", **WAITS).until(4)
    assert (day.offers("j"), day.admitted["j"]) == ([("west",), ("west", "north")], near(3 + 5 * MINUTE))
