"""The manager's receipts and totals. Each run is of 10 CPUs, which use `KWH` in an hour."""

import pytest

from green_api.objects.kueue import GATE
from green_scheduler.core.framework.kueue_index import KueueIndex
from tests.scheduler.builders import policy, workload
from tests.scheduler.deferral.day import at
from tests.scheduler.dispatch.manager import GRIDS, KWH, Books, worker_zone

MEAN = (600 + 100 + 200) / 3
WINDY = GRIDS | {"west": [200] * 3 + [20] * 2 + [200] * 43}


def grams(grams_per_kwh):
    return pytest.approx(grams_per_kwh * KWH, rel=1e-4)


def test_it_says_where_the_job_went_and_what_that_saved():
    status = Books().submit("j").status("j")

    assert (status["phase"], status["owner"], status["cluster"]) == ("Running", "Job/j", "north")
    assert status["where"] == "Admitted by north, in zone north, where it emits least of 3 clusters."
    by_cluster = [(each["cluster"], each["estimatedGrams"]) for each in status["clusters"]]
    assert by_cluster == [("north", grams(100)), ("west", grams(200)), ("east", grams(600))]
    assert (status["baselineGrams"], status["savedGrams"]) == (grams(MEAN), grams(MEAN - 100))
    assert (status["source"], "mean of the worker clusters" in status["baseline"]) == ("Estimated", True)
    assert not status.keys() & {"carbonGrams", "energyJoules", "savedByTimeGrams", "nominatedClusters"}


def test_while_it_is_offered_it_names_the_clusters_and_claims_no_saving():
    status = Books(quota={"north": 0}).submit("j").status("j")
    assert (status["phase"], status["nominatedClusters"], "savedGrams" in status) == (
        "Pending",
        ["north"],
        False,
    )


def test_the_saving_is_negative_in_a_cluster_that_is_worse_than_the_mean():
    status = Books(quota={"north": 0, "west": 0}).submit("j").until(0.5).status("j")
    assert status["savedGrams"] == grams(MEAN - 600)
    assert status["where"] == "Admitted by east, in zone east. It would emit less in north, west."


def test_moving_the_data_counts_on_both_sides():
    """10 GB take 0.01 kWh: 3.5 g to north at (600 + 100) / 2, and 4 g to west."""
    status = Books().submit("j", annotations={"data-gigabytes": "10", "data-zone": "east"}).status("j")
    assert [each.get("transferGrams") for each in status["clusters"]] == [3.5, 4, None]
    assert status["savedGrams"] == pytest.approx((MEAN - 100) * KWH + (3.5 + 4) / 3 - 3.5)


def test_a_copy_is_priced_over_its_whole_run_as_its_plan_was():
    """1,000 GB take half a kWh at each end: in north at 100 g/kWh, and in far at 100 and then 500."""
    day = Books({"north": 100}).forecast([100] + [500] * 47, "far")
    copy = {"data-gigabytes": "1000", "data-zone": "north", "copy-to-zone": "far"}
    status = day.submit("j", hours=2, annotations=copy).until(3).status("j")
    assert [each["transferGrams"] for each in status["clusters"]] == [0.5 * 100 + 0.5 * 300]


def test_the_manuals_example():
    day = Books({"paris": None, "frankfurt": None})
    day.add(worker_zone("france", ["paris"], pue=1.3), worker_zone("germany", ["frankfurt"], pue=1.2))
    day.forecast([50] * 48, "france").forecast([400] * 48, "germany")
    data = {"data-gigabytes": "500", "data-zone": "germany"}
    status = day.submit("j", cpu="16", hours=2, extra={"nvidia.com/gpu": "4"}, annotations=data).status("j")

    assert [round(each["estimatedGrams"]) for each in status["clusters"]] == [259, 1079]
    assert (round(status["baselineGrams"]), round(status["savedGrams"])) == (669, 410)


def test_the_final_figures_go_by_the_real_run_and_what_the_grid_did():
    day = Books().submit("j", hours=2, annotations={"runtime": "1h"})
    status = day.forecast([100, 400, *[100] * 46], "north").until(3).status("j")

    assert (status["phase"], status["startedAt"], status["finishedAt"]) == ("Finished", at(0), at(2))
    assert status["savedGrams"] == grams((500 + 400 + 1200) / 3 - 500)


def test_the_wait_and_the_cluster_are_credited_apart():
    day = Books(WINDY).submit("j", annotations={"max-delay": "8h"}, gates=GATE).until(5)
    status, at_three = day.status("j"), (600 + 100 + 20) / 3

    assert (status["cluster"], status["plannedStart"]) == ("west", at(3))
    assert (status["savedByTimeGrams"], status["savedByPlaceGrams"]) == (
        grams(MEAN - at_three),
        grams(at_three - 20),
    )
    assert (status["savedGrams"], day.total()) == (grams(MEAN - 20), grams(MEAN - 20))


def test_time_in_a_workers_queue_is_not_credited():
    day = Books(
        {"north": [500, 100] + [500] * 46, "west": 900}, {"north": 10}, dispatch={"nextClusterAfter": "9h"}
    )
    status = day.submit("first").submit("j").until(3).status("j")
    assert (status["savedGrams"], "savedByTimeGrams" in status) == (grams(400), False)


def test_a_cluster_that_could_not_take_it_is_no_part_of_the_baseline():
    day = Books().connect("east", False).submit("j").connect("east").until(2)
    assert day.status("j")["savedGrams"] == grams(50)


def test_one_cluster_alone_saves_nothing_that_is_known():
    assert "savedGrams" not in Books({"north": 100}).submit("j").status("j")


def test_a_cluster_with_no_data_has_no_figure():
    day = Books({"north": 100, "west": 200, "dark": None}, quota={"north": 0, "west": 0})
    status = day.submit("j").until(2).status("j")
    assert (status["cluster"], "savedGrams" in status, day.savings()) == ("dark", False, {})


def test_luck_under_a_pause_is_no_saving_even_for_a_successor():
    day = Books()
    day.set_paused(True)
    day.submit("j").set_paused(False)
    status = day.stop().start().until(2).status("j")
    assert (status["phase"], "savedGrams" in status, day.savings()) == ("Finished", False, {})


def test_observe_says_what_the_cleanest_cluster_would_have_saved():
    day = Books(quota={"north": 0, "west": 0}, mode="Observe").submit("j").until(2)
    [(key, saving)] = day.savings().items()

    assert (day.status("j")["wouldSaveGrams"], "savedGrams" in day.status("j")) == (grams(500), False)
    assert (key.is_observed, saving.grams) == (True, grams(500))


def test_observe_does_not_choose_with_hindsight():
    """For ten hours the data would have been moved to north, at 35 g. The run then takes only one."""
    annotations = {"runtime": "10h", "data-gigabytes": "100", "data-zone": "east"}
    day = Books(quota={"north": 0, "west": 0}, mode="Observe").submit("j", annotations=annotations).until(2)
    assert day.status("j")["wouldSaveGrams"] == pytest.approx(KWH * (600 - 100) - 35, rel=0.001)


def test_an_eviction_takes_the_cluster_and_the_saving_off_the_receipt():
    day = Books().submit("j", hours=2).until(1)
    assert day.status("j")["savedGrams"]
    day.kueue.queues["main"].limits["cpu"] = 0
    status = day.evict("j").status("j")
    assert (status["phase"], status.keys() & {"cluster", "savedGrams"}) == ("Pending", set())


def test_a_job_that_is_deleted_counts_for_as_long_as_it_ran():
    day = Books().submit("j", hours=4).until(0.5)
    day.remove("Job", "default/j")
    status = day.run().status("j")
    assert (status["phase"], status["savedGrams"], day.total()) == ("Finished", grams(100), grams(100))


def test_a_job_that_is_deleted_before_any_cluster_takes_it_ends_its_receipt():
    day = Books(quota={"north": 0}).submit("j")
    day.remove("Job", "default/j")
    assert day.run().status("j")["phase"] == "Finished"


def test_a_zone_that_is_edited_while_it_runs_counts_as_it_then_is():
    day = Books().submit("j").add(worker_zone("north", pue=1.5)).until(2)
    assert day.status("j")["savedGrams"] == grams((600 + 150 + 200) / 3 - 150)


def test_the_receipt_is_finished_even_if_dispatch_is_switched_off_meanwhile():
    assert Books().submit("j").add(policy()).until(2).status("j")["phase"] == "Finished"


def test_a_finished_workload_is_packed_away_and_forgotten_with_its_job():
    day = Books().submit("j").until(2)
    index = day.part(KueueIndex)
    assert (index.workloads, index.workload("default/job-j")) == ({}, day.workload("j"))
    day.remove("Job", "default/j")
    assert not day.run().part(KueueIndex).has_workloads


# The totals.


def test_the_end_of_a_run_asks_for_a_checkpoint():
    day = Books().submit("j").until(0.9)
    before = day.engine.accounting_changes
    assert day.until(1.1).engine.accounting_changes > before


def test_the_totals_have_the_saving_under_the_top_owner_and_no_footprint():
    nightly = workload("CronJob", "nightly", schedule="0 0 * * *")
    day = Books().add(nightly).submit("j", owner=nightly).until(2)
    [(key, saving)] = day.savings().items()

    assert key[:6] == ("dispatch", False, "default", "CronJob/nightly", "", "north")
    assert (saving.grams, saving.baseline_grams, saving.joules) == (grams(MEAN - 100), grams(MEAN), 0)
    assert "default" not in day.engine.figures_by_namespace()


@pytest.mark.parametrize(("down", "back"), [(0.2, 0.4), (0.5, 1.5), (1.5, 1.7)])
@pytest.mark.parametrize("is_kueue_late", [False, True])
def test_a_run_is_counted_once_wherever_a_restart_falls(down, back, is_kueue_late):
    day = Books().submit("j").until(down).stop().until(back).start(is_kueue_late=is_kueue_late)
    assert day.status("j")["phase"] == ("Running" if back < 1 else "Finished")
    status = day.until(2).stop().start().status("j")

    assert (status["phase"], status["finishedAt"]) == ("Finished", at(1))
    assert (status["savedGrams"], day.total()) == (grams(MEAN - 100), grams(MEAN - 100))
    assert len(day.notes("j", "Dispatched")) == 1


@pytest.mark.parametrize("is_kueue_late", [False, True])
def test_a_restart_leaves_the_receipt_of_offered_work_open(is_kueue_late):
    day = Books(quota={"north": 0}).submit("j").stop().start(is_kueue_late=is_kueue_late)
    status = day.status("j")
    assert (status["phase"], status["nominatedClusters"], "finishedAt" in status) == (
        "Pending",
        ["north"],
        False,
    )
    assert day.until(0.2).status("j")["cluster"] == "west"


def test_a_run_that_ended_in_an_outage_waits_for_the_zones_data():
    day = Books().submit("j").until(0.5).stop().until(1.5).start(has_signals=False).run(5)
    for name, grams_per_kwh in GRIDS.items():
        day.forecast([grams_per_kwh] * 48, name)
    status = day.run(1).status("j")
    assert (status["finishedAt"], status["savedGrams"], day.total()) == (at(1), grams(200), grams(200))
