"""A ConsolidationPolicy's status, from the engine's own reviews."""

import pytest

from green_api.resources.consolidation_policy import ConsolidationPolicyStatus
from green_scheduler.core.model.consolidation import PowerKnown, ReadPower
from green_scheduler.operator.status.pools import Problems, pool_report
from tests.scheduler import builders as make
from tests.scheduler.consolidation.pool import BOOT, HOUR, MINUTE, Pool, budget, nodes, policy


def report_of(world, name="all"):
    report = pool_report(world.pools[name], Problems())
    ConsolidationPolicyStatus.model_validate(report.fields)
    return report


def test_it_counts_the_nodes_and_what_those_that_are_off_save():
    report = report_of(
        Pool(*nodes(3), make.profile("all", 100, 300, standbyWatts=5, nodeSelector={}), policy()).run(HOUR)
    )

    assert (report.ready, report.reason, report.message) == (
        True,
        "InForce",
        "1 of 3 node(s) are open to pods.",
    )
    assert [report.fields[key] for key in ("nodes", "running", "poweredOff", "savedWatts")] == [3, 1, 2, 190]


def test_under_observe_it_says_what_could_go():
    report = report_of(Pool(*nodes(3), policy(mode="Observe")).run(HOUR))

    assert (report.ready, report.reason, report.fields["unneeded"]) == (True, "Observing", 2)
    assert report.message.endswith("2 of 3 node(s) could go.")


def test_a_dead_bmc_comes_first_and_needs_an_administrator():
    world = Pool(*nodes(3))
    world.bmc = {node: lambda asked: PowerKnown(asked.node, None, "it timed out") for node in ("n2", "n3")}
    report = report_of(world.add(policy()).run(5 * MINUTE))

    assert (report.ready, report.reason, report.fields["troubled"]) == (False, "PowerFailed", 2)
    assert (
        report.message
        == "n2: its power could not be controlled: it timed out. 1 more node(s) have a problem."
    )
    assert [each["name"] for each in report.fields["nodeStates"]] == ["n2", "n3", "n1"]


def test_a_node_that_does_not_come_back():
    world = Pool(*nodes(2), policy()).run(HOUR)
    [off] = world.states()
    world.bmc[off] = lambda asked: PowerKnown(off, "On" if isinstance(asked, ReadPower) else "Off")
    report = report_of(world.add(policy(minNodes=2)).run(3 * BOOT))

    assert (report.ready, report.reason) == (False, "NotBack")
    assert off in report.message


@pytest.mark.parametrize(
    ("budgets", "words"),
    [
        ([("tight", 0)], "PodDisruptionBudget tight, which allows no"),
        ([("a", 1), ("b", 1)], "Budgets a, b"),
    ],
)
def test_a_budget_that_keeps_a_node_is_named(budgets, words):
    world = Pool(*nodes(2), *(budget(name, "web", allowed) for name, allowed in budgets))
    report = report_of(world.deploy("web", ["n1", "n2"]).add(policy()).run(HOUR))

    assert (report.ready, report.reason) == (True, "PartlyInForce")
    assert words in report.message


def test_a_policy_whose_nodes_all_belong_to_another_is_not_ready():
    report = report_of(Pool(*nodes(2), policy("a"), policy("b")).run(MINUTE), "b")

    assert (report.ready, report.reason) == (False, "NoNodes")
    assert "earlier name" in report.message


def test_a_large_pool_shows_a_hundred_nodes():
    report = report_of(Pool(*nodes(120), policy(mode="Observe")).run(MINUTE))
    assert (report.fields["nodes"], len(report.fields["nodeStates"])) == (120, 100)
