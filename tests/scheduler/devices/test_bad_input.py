"""Errors, long work, and what a later Kubernetes adds. One pod says why, and no other is delayed."""

import weakref

import pytest

from green_scheduler.core.model.decisions import Bind, Hold
from green_scheduler.core.plugins.devices import cel, survey
from tests.scheduler.builders import container, metadata, node, pod, policy
from tests.scheduler.devices.steps import (
    CLASS,
    DRIVER,
    OWN,
    allocated,
    ask,
    claim,
    device,
    device_class,
    given,
    hold,
    request,
    resource_slice,
    selectors,
    user,
    world_with,
)

NUMBERS = str(list(range(30)))


def looping(body):
    """A selector that evaluates the body 900 times."""
    return f"{NUMBERS}.all(x, {NUMBERS}.all(y, {body}))"


def test_a_selectors_error_names_the_selector_and_the_device():
    world = world_with(n=1)
    ask(world, request("true", f"{OWN}.model == 'A100'"))
    assert hold(world) == (
        "SchedulerError",
        "claim p, request gpu: selector #1: CEL runtime error: no such key: model "
        f"(on the device {DRIVER}/n/gpu-0)",
    )
    assert world.add(resource_slice("n", [device("gpu-0", model="A100")])).node_of("p") == "n"


def test_a_classs_error_names_the_class():
    broken = device_class()
    broken["spec"]["selectors"] = selectors(f"{OWN}.index")
    ask(world := world_with(broken, n=1))
    assert hold(world)[1].startswith(
        f"class {CLASS}: selector #0: CEL runtime error: its result is of type int"
    )


def test_an_error_stops_the_pod_only_on_a_node_that_it_could_otherwise_have():
    world = world_with(good=[device("gpu-0", model="A100")], odd=1)
    assert ask(world, request(f"{OWN}.model == 'A100'")) is None
    assert world.add(pod("filler", "8", nodeName="odd")).run(60).node_of("p") == "good"


def test_a_device_in_use_causes_no_error():
    world = world_with(allocated(claim("other"), "n", "odd"), n=[device("odd"), device("good", model="A100")])
    assert ask(world, request(f"{OWN}.model == 'A100'")) == "n"


@pytest.mark.parametrize(
    ("extra", "requests", "constraints", "message"),
    [
        (
            resource_slice("n", 1, driver="other.example.com", slices=2),
            [request(count="All")],
            [],
            "asks for all devices, but resource pool other.example.com/n is currently being updated",
        ),
        (
            resource_slice("n", 1, name="twin"),
            [request()],
            [],
            f"pool {DRIVER}/n is invalid: duplicate device name gpu-0",
        ),
        (
            node("n"),
            [request(count=33)],
            [],
            "claim p: number of requested devices 33 exceeds the claim limit of 32",
        ),
        (
            node("n"),
            [request(count="All")],
            [{"matchAttribute": f"{DRIVER}/index"}],
            f"cannot add device {DRIVER}/n/gpu-1 because a claim constraint would not be satisfied",
        ),
    ],
    ids=["incomplete pool", "invalid pool", "too many", "all against a constraint"],
)
def test_an_error_holds_up_no_other_pod_even_in_a_strict_queue(extra, requests, constraints, message):
    world = world_with(policy(queue={"order": "FCFS"}), extra, n=2)
    ask(world, *requests, constraints=constraints)
    assert (hold(world)[0], hold(world)[1][-len(message) :]) == ("SchedulerError", message)
    assert world.place(pod("plain")) == "n"


def test_a_selector_that_runs_away_is_an_error():
    ask(world := world_with(n=1), request(looping(f"{NUMBERS}.all(z, true)")))
    assert (hold(world)[0], "Iteration budget exceeded" in hold(world)[1]) == ("SchedulerError", True)


def test_other_pods_are_bound_while_a_long_survey_goes_on_and_its_pod_then_gets_its_node():
    world = world_with(n=100)
    for item in claim("slow", request(looping(f"{OWN}.index == 99"))), user("slow", "slow", priority=9):
        world.show(item)
    for item in claim("quick"), user("quick", "quick"), pod("plain"):
        world.show(item)
    world.add(resource_slice("n", [device(f"gpu-{index}", index=99 - index) for index in range(100)]))
    assert [each.pod.name for each in world.all(Bind)] == ["plain", "quick", "slow"]
    assert (given(world, "slow"), world.all(Hold)) == (["gpu-0"], [])


def submit_slow(world, name, **fields):
    """No two devices look alike to its selector, and none passes."""
    world.show(claim(name, request(looping(f"{OWN}.index == -1 && '{name}' != ''"))))
    world.show(user(name, name, **fields))


@pytest.fixture
def evaluations(monkeypatch):
    """The estimated work of each evaluation of a selector, as it takes place."""
    done, run = [], cel.Program.run
    monkeypatch.setattr(cel.Program, "run", lambda self, on: done.append(self.work) or run(self, on))
    return done


def work_until(world, is_done, evaluations, budget):
    """The work on selectors that goes before something happens."""
    while not is_done():
        for decision in world.engine.step(world.now, budget):
            world.carry_out(decision)
    return sum(evaluations)


def numbered(nodes):
    return {f"n{node}": [device(f"gpu-{each}", index=8 * node + each) for each in range(8)] for node in nodes}


def test_a_short_survey_does_not_wait_for_the_long_ones_of_its_namespace(evaluations):
    world = world_with(**numbered(range(60)))
    for name in "abc":
        submit_slow(world, name)
    world.show(claim("p", request(f"{OWN}.index >= 0")))
    world.show(user("p", "p"))
    work = work_until(world, lambda: world.node_of("p"), evaluations, budget=10)
    assert work < 60 * 8 * max(evaluations)  # that of one long survey


def test_a_long_survey_takes_no_turn_between_every_two_pods(evaluations):
    world = world_with(**numbered(range(20)))
    submit_slow(world, "slow")
    for number in range(100):
        world.show(pod(f"p{number}", "1m"))
    work = work_until(world, lambda: len(world.all(Bind)) == 100, evaluations, budget=1)
    assert work < 10_000 + 100 * 100 + 2000  # its own attempt, a share for each pod, and a turn in advance


def test_many_long_surveys_ahead_in_the_queue_delay_a_pod_little_more_than_one(evaluations):
    world = world_with(**numbered(range(20)))
    for number in range(20):
        submit_slow(world, f"slow{number}")
    world.show(pod("p"))
    assert work_until(world, lambda: world.node_of("p"), evaluations, budget=1) < 2 * 10_000


def test_backfill_does_not_go_on_with_a_slow_selector_in_one_long_step(evaluations, monkeypatch):
    monkeypatch.setattr(survey, "_PATIENCE", 20_000)
    world, most = world_with(policy(queue={"order": "Backfill"}), **numbered(range(60))), 0
    submit_slow(world, "slow")
    while not world.all(Hold):
        evaluations.clear()
        world.decisions += world.engine.step(world.now, 1)
        most = max(most, sum(evaluations))
    assert most <= 10_000


@pytest.mark.parametrize("order", ["FCFS", "Backfill"])
@pytest.mark.parametrize(
    "spec",
    [
        {"requests": [request(count=3)]},
        {"requests": [request(f"{OWN}.index == 7")]},
        {"requests": [request(count=2)], "constraints": [{"matchAttribute": f"{DRIVER}/index"}]},
        {"requests": [request(class_name="missing")]},
    ],
    ids=["too many", "none matches", "no two match", "no class"],
)
def test_a_pod_that_can_never_fit_holds_back_no_other(order, spec):
    world = world_with(policy(queue={"order": order}), n=2)
    ask(world, *spec["requests"], constraints=spec.get("constraints", []))
    assert (hold(world)[0], world.place(pod("plain")), ask(world, name="other")) == (
        "Unschedulable",
        "n",
        "n",
    )


def test_a_very_slow_survey_says_so_rests_between_turns_and_gets_there_in_the_end(monkeypatch):
    monkeypatch.setattr(survey, "_PATIENCE", 50_000)  # The real one takes seconds to use up.
    rarely = " || ".join([f"{OWN}.index == 39", "x >= 0", *["size('') > 0"] * 30])
    world = world_with(n=40)
    ask(world, request(f"{looping(rarely)} && {OWN}.index == 39"))
    assert hold(world) == (
        "Unschedulable",
        "0/1 nodes are available: 1 timed out trying to allocate devices.",
    )
    assert (world.next_wakeup() > world.now, ask(world, request(f"{OWN}.index == 0"), name="other")) == (
        True,
        "n",
    )
    assert (world.run(120).node_of("p"), given(world)) == ("n", ["gpu-39"])


def test_a_search_that_is_too_hard_rules_out_only_its_node():
    # Thirteen requests for twelve devices that all differ, hidden from a count by a request with plenty.
    requests = [request(f"{OWN}.index < 12 && {OWN}.index != {each}", name=f"r{each}") for each in range(13)]
    world = world_with(hard=20)
    ask(world, *requests, request(name="any"))
    assert hold(world)[1].endswith("1 timed out trying to allocate devices.")
    easy = [device(f"gpu-{number}", index=-1) for number in range(14)]
    assert world.add(node("easy"), resource_slice("easy", easy)).node_of("p") == "easy"


def test_pods_on_nodes_that_we_have_not_seen_do_not_make_a_waiting_pod_spin():
    ask(world := world_with(n=1), request(count=2))
    for number in range(70):  # enough to make the table of nodes grow
        world.show(pod(f"stray-{number}", nodeName=f"unseen-{number}"))
    world.show(device_class())
    for _ in range(5):
        world.engine.step(world.now + 1, 10)
    assert world.next_wakeup() > world.now + 1


def test_the_survey_of_a_pod_that_has_started_is_dropped_after_ten_minutes():
    ask(world := world_with(n=1), request(f"{OWN}.index == 0"))
    [kept] = map(weakref.ref, world.part(survey.Surveys)._surveys.values())
    world.run(590).add(pod("soon"))
    assert kept() is not None
    world.run(20).add(pod("later"))
    assert kept() is None


def test_a_gang_with_too_many_different_claims_is_refused():
    world, labels = world_with(n=1), {"scheduling.x-k8s.io/pod-group": "gang"}
    for number in range(129):
        world.show(claim(f"p{number}", request(name=f"r{number}")))
        world.show(user(f"p{number}", f"p{number}", labels=labels))
    world.add({"kind": "PodGroup", "metadata": metadata("gang", "default"), "spec": {"minMember": 129}})
    assert hold(world, "p0") == (
        "Unsupported",
        "the pods of its gang have more than 128 different sets of device claims",
    )


def nested(levels):
    return {"a": nested(levels - 1)} if levels else 1


@pytest.mark.parametrize(
    ("requests", "devices", "named"),
    [
        ([request(tolerations=[{"operator": "Exists"}])], {}, "devices.requests.exactly.tolerations"),
        ([request(capacity={"requests": {"memory": "1Gi"}})], {}, "devices.requests.exactly.capacity"),
        ([request(allocationMode="Some")], {}, "allocationMode: Some"),
        ([request(selectors=[{"wasm": "AGFzbQ=="}])], {}, "devices.requests.exactly.selectors.wasm"),
        ([{"name": "gpu", "anyOf": [{"name": "a"}]}], {}, "devices.requests.anyOf"),
        ([], {"constraints": [{"distinctAttribute": "a/b"}]}, "devices.constraints.distinctAttribute"),
        ([], {"yetToBeInvented": 0}, "devices.yetToBeInvented"),
        ([], {"config": [{"opaque": {"parameters": nested(101)}}]}, "parameters of over 100 levels"),
        ([request(f"{OWN}.index.includes(1)")], {}, "undeclared reference to 'includes'"),
        ([request(looping(looping("size('') > 0 || " * 30 + "true")))], {}, "would take too long"),
        ([request(looping(r"!device.driver.matches('\\pL{400}')"))], {}, "would take too long"),
        ([request(looping(r"device.driver.find(r'([\pL\pN]{9}){9}') == ''"))], {}, "would take too long"),
    ],
)
def test_a_claim_that_asks_for_what_we_do_not_know_is_unsupported(requests, devices, named):
    world = world_with(n=1)
    assert (ask(world, *requests, **devices), hold(world)[0]) == (None, "Unsupported")
    assert named in hold(world)[1]


def test_a_usual_regular_expression_is_not_taken_for_a_slow_one():
    uuid = "^GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
    assert cel.Program(f"{OWN}.uuid.matches('{uuid}')").work < 20


def test_a_pod_that_names_its_claim_in_a_way_that_we_do_not_know_is_unsupported():
    world = world_with(pod("p", resourceClaims=[{"name": "gpu", "yetToBeInvented": "x"}]), n=1)
    assert (hold(world)[0], "resourceClaims" in hold(world)[1]) == ("Unsupported", True)


def test_a_class_with_an_unknown_field_is_unsupported_until_it_is_mended():
    later = device_class()
    later["spec"]["quota"] = 3
    ask(world := world_with(later, n=1))
    assert (hold(world)[0], f"the device class {CLASS} uses quota" in hold(world)[1]) == ("Unsupported", True)
    assert world.add(device_class()).node_of("p") == "n"


def test_an_allocation_that_waits_for_binding_conditions_is_unsupported():
    theirs = allocated(claim("p"), "n", "gpu-0", reserved_for=["other"])
    theirs["status"]["allocation"]["devices"]["results"][0]["bindingConditions"] = ["attached"]
    assert hold(world_with(theirs, user("p", "p"), n=1))[0] == "Unsupported"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"taints": [{"key": "broken", "effect": "NoSchedule"}]}, "taints"),
        ({"consumesCounters": [{"counterSet": "gpu-0"}]}, "consumesCounters"),
        ({"allowMultipleAllocations": True}, "allowMultipleAllocations"),
        ({"bindingConditions": ["attached"]}, "bindingConditions"),
        ({"attributes": {"roots": {"strings": ["a"]}}}, "attributes.strings"),
        (
            {"capacity": {"memory": {"value": "1", "requestPolicy": {"default": "1"}}}},
            "capacity.requestPolicy",
        ),
    ],
)
def test_a_device_of_a_later_kubernetes_is_passed_over(fields, named):
    world = world_with(n=[device("plain") | {"bindsToNode": False}, device("later") | fields])
    assert ask(world, request(count="All", adminAccess=True), name="all") is None
    assert (ask(world, name="first"), given(world, "first")) == ("n", ["plain"])
    assert ask(world) is None
    assert hold(world)[1].endswith(
        f"cannot allocate all claims: this scheduler passes over devices with {named}."
    )


def test_a_device_is_passed_over_while_a_rule_taints_it():
    spec = {"deviceSelector": {"pool": "n", "device": "gpu-1"}, "taint": {"key": "k", "effect": "NoExecute"}}
    world = world_with({"kind": "DeviceTaintRule", "metadata": metadata("rule"), "spec": spec}, n=2)
    assert (ask(world, name="first"), given(world, "first"), ask(world)) == ("n", ["gpu-0"], None)
    world.remove("DeviceTaintRule", "rule")
    assert world.run().node_of("p") == "n"


def test_a_plain_resource_that_only_a_class_offers_is_unsupported():
    serving = device_class()
    serving["spec"]["extendedResourceName"] = "example.com/gpu"
    world = world_with(serving, pod("p", containers=[container(extra={"example.com/gpu": "1"})]), n=1)
    assert (hold(world)[0], "extendedResourceName" in hold(world)[1]) == ("Unsupported", True)
    assert world.add(node("plugin", extra={"example.com/gpu": "1"})).node_of("p") == "plugin"
