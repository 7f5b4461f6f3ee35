"""Which node and which devices a pod with ResourceClaims gets. The rules are those of kube-scheduler 1.34."""

import msgspec
import pytest

from green_api.objects.devices import FINALIZER
from green_api.readings import Gpu
from green_scheduler.core.model.decisions import Bind, Hold, PrepareDevices, ReleaseDeviceClaim
from green_scheduler.core.model.events import BindFailed
from tests.gpu_drivers import NVIDIA, card
from tests.scheduler.builders import node, pod, policy, reading
from tests.scheduler.devices.steps import (
    DRIVER,
    OWN,
    allocated,
    allocation,
    ask,
    claim,
    device,
    device_class,
    first_available,
    given,
    hold,
    request,
    resource_slice,
    shared_slice,
    template,
    user,
    world_with,
)

NO_FIT = ("Unschedulable", "0/1 nodes are available: 1 cannot allocate all claims.")
LARGE, SMALL = f"{OWN}.size == 'large'", f"{OWN}.size == 'small'"
SAME_NUMA = [{"matchAttribute": f"{DRIVER}/numa"}]


def sized(*sizes):
    return [device(f"gpu-{number}", size=size) for number, size in enumerate(sizes)]


def on_numa(*values):
    return [device(f"gpu-{number}", numa=value) for number, value in enumerate(values)]


def in_gang(name, size, *claims, **fields):
    labels = {"kueue.x-k8s.io/pod-group-name": "gang"}
    member = user(name, *claims, labels=labels, **fields)
    member["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] = str(size)
    return member


def test_a_claim_is_written_as_the_api_has_it_and_only_then_is_the_pod_bound():
    world = world_with(node("bare"), n=1)
    world.withheld.add(PrepareDevices)
    assert ask(world) is None
    world.write(*world.all(PrepareDevices))
    assert world.run().node_of("p") == "n"
    written = world.get("ResourceClaim", "default/p")
    by_name = {"key": "metadata.name", "operator": "In", "values": ["n"]}
    assert written.metadata.finalizers == (FINALIZER,)
    assert msgspec.json.decode(msgspec.json.encode(written.status)) == {
        "allocation": {
            "devices": {"results": [{"request": "gpu", "driver": DRIVER, "pool": "n", "device": "gpu-0"}]},
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [by_name]}]},
        },
        "reservedFor": [{"resource": "pods", "name": "p", "uid": world.pods["p"]["metadata"]["uid"]}],
    }


def test_no_device_is_given_twice_while_the_writes_are_on_their_way():
    world = world_with(template("one"), a=2, b=1)
    world.withheld.add(PrepareDevices)
    world.add(*(user(f"p{number}", templates=["one"]) for number in range(4)))
    results = [each.writes[0].allocation.devices.results[0] for each in world.all(PrepareDevices)]
    assert sorted((each.pool, each.device) for each in results) == [
        ("a", "gpu-0"),
        ("a", "gpu-1"),
        ("b", "gpu-0"),
    ]
    assert hold(world, "p3") == ("Unschedulable", "0/2 nodes are available: 2 cannot allocate all claims.")


def test_the_devices_of_a_failed_write_go_to_a_pod_that_waits():
    world = world_with(n=1)
    world.withheld.add(PrepareDevices)
    ask(world, name="first")
    ask(world, name="second")
    world.withheld.remove(PrepareDevices)
    first = world.all(PrepareDevices)[0].pod
    world.engine.apply(BindFailed(first.key, first.uid, "forbidden", is_blocked=True))
    assert (world.run().node_of("second"), given(world, "first")) == ("n", [])


@pytest.mark.parametrize(
    "remedy",
    [
        lambda world: world.delete("holder"),
        lambda world: world.add(resource_slice("n", 2, generation=2)),
        lambda world: world.add(shared_slice("fabric", 1)),
        lambda world: world.add(resource_slice("late", 1), node("late")),
    ],
    ids=["freed", "added", "shared", "a node after its slice"],
)
def test_a_pod_that_waits_for_a_device_starts_at_once_when_there_is_one(remedy):
    world = world_with(n=1)
    ask(world, name="holder")
    assert (ask(world), hold(world)) == (None, NO_FIT)
    assert remedy(world).node_of("p")


def test_the_selectors_of_the_class_and_of_the_request_must_all_pass():
    other = resource_slice("c", sized("large"), driver="other.example.com")
    world = world_with(node("c"), other, a=sized("small"), b=sized("large", "small"))
    assert (ask(world, request(LARGE)), given(world)) == ("b", ["gpu-0"])


def test_an_earlier_request_gives_way_to_a_later_one():
    world = world_with(n=sized("small", "large", "small"))
    ask(world, request(name="any", count=2), request(LARGE, name="large"))
    results = allocation(world).devices.results
    assert [(each.request, each.device) for each in results] == [
        ("any", "gpu-0"),
        ("any", "gpu-2"),
        ("large", "gpu-1"),
    ]


def test_a_pods_claims_are_solved_together():
    world = world_with(claim("any"), claim("large", request(LARGE)), n=sized("small", "large"))
    assert world.place(user("p", "any", "large", "any")) == "n"
    assert (given(world, "any"), given(world, "large")) == (["gpu-0"], ["gpu-1"])


def test_a_claim_with_no_request_is_allocated_on_any_node():
    empty = claim("p")
    empty["spec"]["devices"]["requests"] = None
    world = world_with(node("n"), empty)
    assert (world.place(user("p", "p")), allocation(world).node_selector) == ("n", None)


def test_first_available_takes_the_first_way_that_lets_the_later_requests_be_met():
    either = first_available(request(LARGE, name="large"), request(SMALL, name="small", count=2))
    world = world_with(n=sized("small", "large", "small"))
    ask(world, either)
    assert [each.request for each in allocation(world).devices.results] == ["gpu/large"]
    ask(world.delete("p"), either, request(LARGE, name="second"), name="q")
    assert [each.request for each in allocation(world, "q").devices.results] == [
        "gpu/small",
        "gpu/small",
        "second",
    ]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((0, 1, 0, 2), ["gpu-0", "gpu-2"]),
        ((0, 1, 2), []),
        ((1, True, "1"), []),
        (("1.0.0", {"version": "1.0.0"}), []),
    ],
)
def test_a_constraint_needs_one_type_and_one_value(values, expected):
    world = world_with(n=on_numa(*values))
    ask(world, request(count=2), constraints=SAME_NUMA)
    assert given(world) == expected


def test_a_constraint_covers_only_its_requests_and_spans_drivers():
    root = "pci.example.com/root"
    gpus = [device("gpu-0", **{root: "a"}), device("gpu-1", **{root: "b"}), device("gpu-2")]
    nics = shared_slice("fabric", [device("nic", **{root: "a"})], driver="nic.example.com")
    world = world_with(nics, device_class("nic", "nic.example.com"), n=gpus)
    requests = (
        first_available(request(name="one")),
        request(name="nic", class_name="nic"),
        request(name="free"),
    )
    ask(world, *requests, constraints=[{"matchAttribute": root, "requests": ["gpu", "nic"]}])
    assert [each.device for each in allocation(world).devices.results] == ["gpu-0", "nic", "gpu-2"]


def test_a_constraint_between_a_local_and_a_shared_device_tells_nodes_apart():
    root = "pci.example.com/root"
    nics = shared_slice("fabric", [device("nic", **{root: "b"})], driver="nic.example.com")
    world = world_with(
        nics,
        device_class("nic", "nic.example.com"),
        **{each: [device("gpu", **{root: each})] for each in "abc"},
    )
    assert (
        ask(world, request(), request(name="nic", class_name="nic"), constraints=[{"matchAttribute": root}])
        == "b"
    )


def test_the_coolest_cards_that_meet_the_constraint_are_taken_and_then_the_one_that_draws_least():
    cards = [card(minor, numa=minor % 2) for minor in range(6)]
    states = [(35, 60), (70, 60), (55, 60), (41, 50), (70, 60), (41, 70)]
    gpus = tuple(
        Gpu(uuid=f"GPU-{minor}", temperature_celsius=celsius, watts=watts)
        for minor, (celsius, watts) in enumerate(states)
    )
    world = world_with(
        device_class(driver=NVIDIA),
        node("n"),
        resource_slice("n", cards, NVIDIA),
        reading("n", [40], gpus=gpus),
    )
    ask(world, request(count=2), name="pair", constraints=[{"matchAttribute": f"{NVIDIA}/numa"}])
    ask(world)
    assert (given(world, "pair"), given(world)) == (["gpu-0", "gpu-2"], ["gpu-3"])


def test_all_takes_every_matching_device_or_none():
    world = world_with(n=sized("large", "small", "large", "small"))
    assert (ask(world, request(LARGE, count="All")), given(world)) == ("n", ["gpu-0", "gpu-2"])
    ask(world, request(SMALL), name="one")
    assert (ask(world, request(SMALL, count="All"), name="busy"), hold(world, "busy")) == (None, NO_FIT)
    assert (ask(world, request("false", count="All"), name="none"), hold(world, "none")) == (None, NO_FIT)


def test_admin_access_takes_devices_in_use_and_keeps_none_from_others():
    world = world_with(n=2)
    ask(world, name="before")
    assert ask(world, request(count="All", adminAccess=True)) == "n"
    assert [each.admin_access for each in allocation(world).devices.results] == [True, True]
    assert ask(world, name="after") == "n"
    assert (
        ask(world, request(count=2, adminAccess=True), request(name="b", adminAccess=True), name="twice")
        is None
    )


def test_only_a_pools_newest_generation_counts_even_while_it_is_incomplete():
    world = world_with(resource_slice("n", [device("new")], name="next", generation=2, slices=2), n=4)
    assert (ask(world), given(world)) == ("n", ["new"])
    assert ask(world, name="second") is None


def test_a_shared_pool_serves_the_nodes_that_reach_it_and_runs_out_for_all():
    nodes = node("a", labels={"rack": "1"}), node("b", labels={"rack": "1"}), node("c", labels={"rack": "2"})
    world = world_with(*nodes, shared_slice("rack-1", 2, {"rack": "1"}))
    assert {ask(world, name="first"), ask(world, name="second")} <= {"a", "b"}
    [term] = allocation(world, "first").node_selector.node_selector_terms
    assert [(each.key, each.values) for each in term.match_expressions] == [("rack", ("1",))]
    assert ask(world) is None
    world.add(node("a"), node("b")).delete("first")
    assert world.node_of("p") is None
    assert world.add(node("c", labels={"rack": "1"})).node_of("p") == "c"


def test_a_nodes_own_device_goes_before_one_that_others_could_use():
    world = world_with(shared_slice("zz-fabric", [device("shared")]), n=1)
    ask(world)
    assert given(world) == ["gpu-0"]


def test_the_configuration_of_the_classes_comes_first_and_that_of_unused_requests_not_at_all():
    def config(mark, *requests):
        return {"opaque": {"driver": DRIVER, "parameters": {"mark": mark}}, "requests": list(requests)}

    configured = device_class()
    configured["spec"]["config"] = [{"opaque": config("class")["opaque"]}]
    world = world_with(configured, n=2)
    either = first_available(request("false", name="no"), request(name="yes"), name="b")
    own = [config("all"), config("unused", "b/no"), config("parent", "b"), config("chosen", "b/yes")]
    ask(world, request(name="a"), either, config=own)
    assert [
        (each.source, each.requests, each.opaque["parameters"]["mark"])
        for each in allocation(world).devices.config
    ] == [
        ("FromClass", ("a", "b/yes"), "class"),
        ("FromClaim", (), "all"),
        ("FromClaim", ("b",), "parent"),
        ("FromClaim", ("b/yes",), "chosen"),
    ]


def test_pods_that_share_a_claim_follow_its_allocation_even_before_it_is_written():
    world = world_with(claim("shared"), a=1, b=1)
    world.add(user("p", "shared", cpu="3"), user("q", "shared", cpu="3"), user("r", "shared", cpu="3"))
    assert world.node_of("p") == world.node_of("q") == allocation(world, "shared").devices.results[0].pool
    assert hold(world, "r")[1].endswith(": 1 Insufficient cpu, 1 resourceclaim not available on the node.")
    assert world.all(ReleaseDeviceClaim) == []


def test_a_claim_with_256_consumers_takes_no_more():
    full = allocated(claim("full"), "n", "gpu-0", reserved_for=[f"other-{number}" for number in range(256)])
    world = world_with(full, user("p", "full"), n=1)
    assert 'resourceclaim "full" is reserved for 256 pods' in hold(world)[1]
    full["status"]["reservedFor"].pop()
    assert world.add(full).run(1).node_of("p") == "n"


def test_an_unused_allocation_is_given_up_for_another_node_before_anyone_is_preempted():
    world = world_with(allocated(claim("p"), "a", "gpu-0"), pod("filler", "8", nodeName="a"), a=1, b=1)
    assert (world.place(user("p", "p", priority=1000)), world.victims()) == ("b", [])
    assert allocation(world).devices.results[0].pool == "b"


def test_an_unused_allocation_stays_if_no_other_node_would_do_anyway():
    world = world_with(allocated(claim("p"), "a", "gpu-0"), a=1, b=1)
    assert (world.place(user("p", "p", cpu="64")), given(world)) == (None, ["gpu-0"])


def test_nobody_is_preempted_for_a_device_but_a_pod_with_one_preempts_for_cpu():
    world = world_with(claim("low"), claim("high"), user("low", "low"), a=1)
    assert (world.place(user("high", "high", priority=1000, cpu="8")), world.victims()) == (None, [])
    world.add(node("b"), pod("filler", "8", nodeName="b"), resource_slice("b", 1)).run(1)
    assert world.victims() == ["filler"]


def test_a_gang_gets_devices_for_all_its_pods_or_for_none():
    world = world_with(template("one"), a=1, b=1)
    world.add(*(in_gang(f"p{number}", 3, templates=["one"]) for number in range(3))).run(5)
    assert world.all(PrepareDevices) == []
    assert ask(world, name="alone")
    world.delete("alone").add(node("c"), resource_slice("c", 1)).run(5)
    assert sorted(world.node_of(f"p{number}") for number in range(3)) == ["a", "b", "c"]


def test_a_gang_can_share_one_claim():
    world = world_with(claim("shared"), a=1, b=1)
    world.add(in_gang("p", 2, "shared"), in_gang("q", 2, "shared"))
    assert world.node_of("p") == world.node_of("q") is not None


def test_a_gang_takes_a_shared_claim_to_a_node_with_room_for_all_its_pods():
    small = [each for name in "ab" for each in (node(name, cpu="4"), resource_slice(name, 1))]
    world = world_with(claim("shared"), policy(placement={"strategy": "FirstFit"}), *small, z=1)
    world.add(in_gang("p", 2, "shared", cpu="3"), in_gang("q", 2, "shared", cpu="3"))
    assert (world.node_of("p"), world.node_of("q")) == ("z", "z")


@pytest.mark.parametrize(
    ("objects", "fields", "message"),
    [
        ((), {"resourceClaimName": "gone"}, 'resourceclaim "gone" not found'),
        ((), {"resourceClaimTemplateName": "gone"}, 'resourceclaimtemplate "gone" not found'),
        (
            (claim("c", first_available(request(name="a"), request(name="b", class_name="none"))),),
            {"resourceClaimName": "c"},
            "request gpu/b: device class none does not exist",
        ),
    ],
)
def test_a_pod_says_what_is_missing(objects, fields, message):
    world = world_with(*objects, pod("p", resourceClaims=[{"name": "c", **fields}]), n=1)
    assert hold(world) == ("Unschedulable", f"0/1 nodes are available: {message}.")


def test_a_new_pod_waits_a_moment_for_its_claim_without_a_word():
    world, new = world_with(n=1), user("p", "late")
    new["metadata"]["creationTimestamp"] = "2030-03-17T17:46:40Z"  # the world's present
    assert (world.add(new).run(1).all(Hold), world.add(claim("late")).node_of("p")) == ([], "n")


def test_a_generated_claim_must_be_the_pods_own_and_may_be_waived():
    thief, waived = user("thief", templates=["one"]), user("waived", templates=["one"])
    thief["status"]["resourceClaimStatuses"] = [{"name": "one", "resourceClaimName": "other"}]
    waived["status"]["resourceClaimStatuses"] = [{"name": "one"}]
    world = world_with(claim("other"), thief, waived, n=1)
    assert "was not created for pod default/thief (pod is not owner)" in hold(world, "thief")[1]
    assert (world.node_of("waived"), world.all(PrepareDevices)) == ("n", [])


def _deleting(item):
    item["metadata"]["deletionTimestamp"] = "2030-03-17T17:46:40Z"
    return item


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda world, _: world.remove("ResourceClaim", "default/p"), 'resourceclaim "p" was deleted'),
        (lambda world, item: world.show(_deleting(item)), 'resourceclaim "p" was deleted'),
        (lambda world, item: world.show(allocated(item, "n", "gpu-0")), "was changed by someone else"),
    ],
    ids=["deleted", "deleting", "allocated by another"],
)
def test_a_claim_that_changes_midway_ends_the_attempt_and_frees_its_device(change, message):
    world, item = world_with(n=2), claim("p")
    world.withheld.add(PrepareDevices)
    world.add(item, user("p", "p"))
    world.withheld.remove(PrepareDevices)
    change(world, item)
    assert (ask(world, name="next"), given(world, "next"), world.all(Bind, "p")) == ("n", ["gpu-1"], [])
    assert message in hold(world)[1]
