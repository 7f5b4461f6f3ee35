"""One tenant's large or odd objects do not raise the cost of other pods, counted in function calls."""

import sys

import pytest

from green_scheduler.core.model.decisions import Preempt
from tests.scheduler import builders as make
from tests.scheduler.builders import HOST, ZONE, expression, node, pod
from tests.scheduler.world import World

MANY = 500
EVERYWHERE = {"namespaceSelector": {}}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def nodes():
    return [node(f"n{n}", "1000", labels={ZONE: f"z{n % 3}"}) for n in range(6)]


def calls_per_pod(world, count=20):
    """Each pod has a label of its own, as in an indexed Job. The first ones may fill a cache."""
    calls = 0

    def note(*_):
        nonlocal calls
        calls += 1

    def place(number):
        assert world.place(pod(f"p{number}", labels={"app": "web", "index": str(number)}))

    for number in range(count):
        place(number)
    sys.setprofile(note)
    try:
        for number in range(count, 2 * count):
            place(number)
    finally:
        sys.setprofile(None)
    return calls / count


def all_but(number, topology=HOST, **fields):
    """A term that selects every pod of the test."""
    selector = {"matchExpressions": [expression("app", "NotIn", f"v{number}")]}
    return {"topologyKey": topology, "labelSelector": selector, **fields}


def weighted(terms):
    return [{"weight": 1 + n % 100, "podAffinityTerm": term} for n, term in enumerate(terms)]


def many(make_one):
    return [make_one(number) for number in range(MANY)]


def absent(number):
    return {"topologyKey": HOST, "labelSelector": {"matchExpressions": [expression(f"k{number}", "Exists")]}}


LARGE_PODS = {
    "anti-affinity to every pod": {"affinity": make.repelled(*many(all_but))},
    "in every namespace": {"affinity": make.repelled(*many(lambda n: all_but(n, **EVERYWHERE)))},
    "made-up topologies": {"affinity": make.repelled(*many(lambda n: all_but(n, f"t{n}", **EVERYWHERE)))},
    "terms that select nothing": {"affinity": make.repelled(*many(absent))},
    "one long term": {
        "affinity": make.repelled(
            {
                "topologyKey": HOST,
                "labelSelector": {"matchExpressions": many(lambda n: expression(f"k{n}", "DoesNotExist"))},
            }
        )
    },
    "preferred affinity": {"affinity": {"podAffinity": {PREFERRED: weighted(many(all_but))}}},
    "preferred anti-affinity": {
        "affinity": {"podAntiAffinity": {PREFERRED: weighted(many(lambda n: all_but(n, ZONE, **EVERYWHERE)))}}
    },
    "required affinity": {"affinity": make.attracted(*many(all_but))},
    "spread constraints": {
        "topologySpreadConstraints": many(
            lambda n: all_but(n, f"t{n}", maxSkew=1, whenUnsatisfiable="ScheduleAnyway")
        )
    },
    "tolerations": {"tolerations": many(lambda n: {"key": f"k{n}", "operator": "Exists"})},
    "node terms": {
        "affinity": make.node_affinity(
            *many(lambda n: {"matchExpressions": [expression(f"k{n}", "DoesNotExist")]})
        )
    },
}


@pytest.fixture(scope="module")
def usual():
    return calls_per_pod(World(*nodes()))


@pytest.mark.parametrize("namespace", ["default", "other"])
@pytest.mark.parametrize("kind", LARGE_PODS)
def test_one_large_pod_leaves_the_cost_of_the_others_as_it_was(usual, kind, namespace):
    world = World(*nodes())
    assert world.place(pod("large", namespace=namespace, **LARGE_PODS[kind]))
    assert calls_per_pod(world) < 1.25 * usual


def service(number):
    return make.thing("Service", f"s{number}", "other", spec={"selector": {"app": "web"}})


def policy(number):
    return make.policy(f"p{number}", "other", podSelector={"matchLabels": {"app": f"a{number}"}})


def repelling_pod(number):
    affinity = make.repelled(absent(number) | EVERYWHERE)
    return pod(f"r{number}", "0", namespace="other", affinity=affinity, nodeName="elsewhere")


@pytest.mark.parametrize(("make_one", "count"), [(service, 2000), (policy, 100), (repelling_pod, 150)])
def test_another_tenants_many_objects_leave_it_as_it_was(usual, make_one, count):
    assert calls_per_pod(World(*nodes(), *map(make_one, range(count)))) < 1.25 * usual


def test_the_tallies_of_pods_that_are_gone_stop_costing(usual):
    world = World(*nodes())
    for number in range(100):
        world.add(pod("brief", namespace="other", affinity=make.repelled(absent(number) | EVERYWHERE)))
    world.delete("brief").add(*(pod(f"q{n}", namespace="third") for n in range(80)))
    assert calls_per_pod(world) < 1.25 * usual


def test_a_large_set_of_terms_still_tells_pods_apart_and_follows_its_holder():
    terms = many(
        lambda n: make.term(
            HOST, {"app": "web", "tier": f"t{n}"}, namespaceSelector={"matchLabels": {"team": "a"}}
        )
    )
    world = World(node("n"), pod("large", namespace="other", affinity=make.repelled(*terms)))
    world.add(make.thing("Namespace", "default", labels={"team": "a"}))
    labels = {"repelled": {"tier": "t7"}, "another-tier": {"tier": "t999"}, "no-tier": {}}
    world.add(*(pod(name, labels={"app": "web", **own}) for name, own in labels.items()))
    world.add(pod("another-team", namespace="third", labels={"app": "web", "tier": "t7"}))
    assert [name for name in world.pods if not world.node_of(name)] == ["repelled"]
    assert world.delete("large").run(1).node_of("repelled") == "n"


def test_a_pod_is_evicted_for_its_many_terms_and_by_them():
    large = pod("large", affinity=make.repelled(*many(all_but)), priority=1)
    world = World(node("n"), pod("small"))
    assert world.add(large).victims() == ["small"]
    world.delete("small").run(1).add(pod("urgent", priority=2))
    assert [each.victim.name for each in world.all(Preempt)] == ["small", "large"]
