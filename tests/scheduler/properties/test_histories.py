"""Whatever happens to a cluster, in whatever order. `History.judge` checks each Binding as it is decided."""

import os
from copy import deepcopy
from random import Random

import pytest

from green_scheduler.core.cache import affinity_terms as held_terms
from green_scheduler.core.cache import pod_counts as census
from green_scheduler.core.model.decisions import Bind, Hold, Preempt
from tests.scheduler.properties.history import GANG, History
from tests.scheduler.properties.judge import Judge
from tests.scheduler.world import World

# The further ones reach rare cases: a nominee that shares a volume, and an affinity that a victim satisfies.
SEEDS = sorted({*range(int(os.environ.get("HISTORIES", "100"))), 18, 332})


def played(seed):
    history = History(Random(seed))
    history.play(150)
    history.settle()
    return history


def rebuilt(history):
    objects = [item for kind in history.objects.values() for item in kind.values()]
    pods = deepcopy(list(history.world.pods.values()))
    return World(*pods, *reversed(objects), *history.readings.values(), confirms=False)


def verdict_on(world, probe):
    """All that the engine decides about the pod, which is then taken back."""
    world.decisions.clear()
    world.add(deepcopy(probe))
    [outcome] = list(world.all((Bind, Hold), "probe"))
    world.delete("probe")
    return (outcome.node, outcome.pin, outcome.ranking[1:]) if isinstance(outcome, Bind) else outcome[1:]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_rule_is_broken_no_pod_is_forgotten_and_a_rebuilt_engine_agrees(seed):
    history = played(seed)

    judge = Judge(history.objects, history.placed())
    waiting = {name: pod for name, pod in history.world.pods.items() if "nodeName" not in pod["spec"]}
    for name, pod in waiting.items():
        if GANG not in pod["metadata"]["labels"]:
            assert all(judge.broken_rules(pod, node) for node in judge.nodes), (
                f"{name} waits although it fits"
            )
    assert rebuilt(history).all((Bind, Preempt)) == []

    for name in waiting:
        history.remove_pod(name)
    fresh = rebuilt(history)
    for _ in range(8):
        probe = history.some_pod("probe")
        probe["spec"]["priority"] = 0
        assert verdict_on(history.world, probe) == verdict_on(fresh, probe)


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_the_same_holds_if_every_term_counts_as_large_and_tallies_are_dropped_early(seed, monkeypatch):
    monkeypatch.setattr(census, "SMALL_WORDS", 0)
    monkeypatch.setattr(census, "_MIN_RECOUNT_COST", 1)
    monkeypatch.setattr(held_terms, "SMALL_WORDS", 0)
    test_no_rule_is_broken_no_pod_is_forgotten_and_a_rebuilt_engine_agrees(seed)


def test_the_histories_are_eventful():
    assert sum(played(seed).binds for seed in range(10)) > 100
