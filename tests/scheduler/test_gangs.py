"""All or nothing, and close together."""

import pytest

from green_api.objects.others import EndedPod, PodGroup
from green_scheduler.core.model.decisions import Bind, Hold, PrepareVolumes, Rejected
from green_scheduler.core.model.events import BindFailed, ObjectSeen
from green_scheduler.core.scheduling import gangs as history
from tests.scheduler.builders import (
    ZONE,
    bind_claim,
    claim,
    mounting,
    node,
    pod,
    storage_class,
    thing,
    volume,
    workload,
)
from tests.scheduler.world import World, key_of


def member(name, gang="g", size=3, convention="kueue", **fields):
    item = pod(name, **fields)
    labels, annotations = item["metadata"]["labels"], item["metadata"]["annotations"]
    if convention == "kueue":
        labels["kueue.x-k8s.io/pod-group-name"] = gang
        annotations["kueue.x-k8s.io/pod-group-total-count"] = str(size)
    elif convention == "PodGroup":
        labels["scheduling.x-k8s.io/pod-group"] = gang
    else:
        annotations["scheduling.k8s.io/group-name"] = gang
    return item


def gang(name, size, **fields):
    return [member(f"{name}{i}", name, size, **fields) for i in range(size)]


@pytest.mark.parametrize("convention", ["kueue", "PodGroup", "VolcanoPodGroup"])
def test_a_gang_waits_for_its_last_pod_without_alerting_autoscalers(convention):
    *first, last = gang("g", 3, convention=convention)
    groups = [] if convention == "kueue" else [thing(convention, "g", "default", spec={"minMember": 3})]
    world = World(node("n"), *first).add(*groups).run(5)
    assert ({hold.reason for hold in world.all(Hold)}, world.all(Bind)) == ({"WaitingForGang"}, [])
    assert len(world.add(last).run(1).all(Bind)) == 3


def test_two_gangs_that_compete_for_room_for_one_run_in_turn():
    interleaved = [each for pair in zip(gang("a", 3), gang("b", 3), strict=True) for each in pair]
    world = World(node("m", cpu="2"), node("n", cpu="2"), *interleaved)
    assert [bind.pod.name for bind in world.all(Bind)] == ["a0", "a1", "a2"]
    assert world.all(Hold, "b0")[-1].reason == "Unschedulable"
    assert len(world.delete("a0").run(1).all(Bind)) == 3
    assert len(world.delete("a1").run(1).all(Bind)) == 6


def test_pods_beyond_the_minimum_follow_one_by_one():
    group = thing("PodGroup", "g", "default", spec={"minMember": 2})
    world = World(node("n", cpu="3"), group, *gang("g", 5, convention="PodGroup"))
    assert len(world.all(Bind)) == 3
    assert len(world.delete("g0").run(1).all(Bind)) == 4


def test_a_replacement_need_not_wait_for_pods_that_have_succeeded():
    done = [each | {"kind": "EndedPod", "status": {"phase": "Succeeded"}} for each in gang("g", 3)[:2]]
    assert World(node("n"), *done).place(member("retry")) == "n"


def test_a_partly_bound_gang_is_completed_before_an_older_one_starts():
    started = gang("started", 2)
    started[0]["spec"]["nodeName"] = "n"
    world = World(node("n", cpu="3"), *gang("older", 2), *started)
    assert [bind.pod.name for bind in world.all(Bind)] == ["started1"]


def test_pods_of_mixed_sizes_are_packed_if_spreading_them_fails():
    members = [member(f"p{i}", size=5, cpu=cpu) for i, cpu in enumerate("33222")]
    assert len(World(node("a", cpu="6"), node("b", cpu="6"), *members).all(Bind)) == 5


@pytest.mark.parametrize(("size", "racks"), [(2, 1), (5, 1), (6, 2), (7, 2), (9, 2), (10, 3)])
def test_the_fewest_racks_and_then_the_fewest_zones(size, racks):
    # Zone x has one rack of five nodes, and zone y racks of four and three.
    layout = {"x/1": 5, "y/1": 4, "y/2": 3}
    nodes = [
        node(f"{rack}/{i}", cpu="1", labels={ZONE: rack[0], "topology.kubernetes.io/rack": rack[2]})
        for rack, count in layout.items()
        for i in range(count)
    ]
    used = {bind.node[:3] for bind in World(*nodes, *gang("g", size)).all(Bind)}
    assert len(used) == racks
    assert len({rack[0] for rack in used}) == (1 if size <= 7 else 2)


@pytest.mark.parametrize(("size", "victims"), [(2, 2), (3, 0)])
def test_a_gang_evicts_only_if_all_of_it_then_fits(size, victims):
    low = [pod(f"low-{name}", nodeName=name) for name in "ab"]
    world = World(node("a", cpu="1"), node("b", cpu="1"), *low, *gang("g", size, priority=5))
    assert len(world.victims()) == victims
    assert world.delete("low-a").run(1).all(Bind) == []
    assert len(world.delete("low-b").run(1).all(Bind)) == victims


def test_no_pod_of_a_gang_is_bound_before_all_its_volumes():
    data = claim("data")
    members = [member("a", size=2), member("b", size=2, volumes=mounting("data"))]
    world = World(node("n"), storage_class(), volume("disk", "n"), data, *members)
    assert (len(world.all(PrepareVolumes)), world.all(Bind)) == (1, [])
    assert len(world.add(bind_claim(data, "disk")).all(Bind)) == 2


def test_a_kubelet_s_rejection_is_counted_once_and_only_if_it_is_new():
    def failed(name, reason):
        return thing(
            "EndedPod",
            name,
            "default",
            spec={"schedulerName": "green"},
            status={"phase": "Failed", "reason": reason},
        )

    world, lost = World(node("n"), failed("earlier", "OutOfcpu"), pod("p")), failed("lost", "OutOfmemory")
    world.add(lost, lost, failed("crashed", ""))
    assert [(each.key, each.reason) for each in world.all(Rejected)] == [("default/lost", "OutOfmemory")]


def test_a_further_pod_does_not_start_while_the_first_wait_for_their_volumes():
    data, group = claim("data"), thing("PodGroup", "g", "default", spec={"minMember": 2})
    first = gang("g", 2, convention="PodGroup", volumes=mounting("data"))
    world = World(node("n"), storage_class(), volume("disk", "n"), data, group, *first)
    assert world.add(member("late", convention="PodGroup")).run(60).all(Bind) == []
    assert len(world.add(bind_claim(data, "disk")).run(1).all(Bind)) == 3


@pytest.mark.parametrize("fate", ["is refused too", "fails once", "is deleted", "runs and ends"])
def test_refused_members_keep_their_room_only_while_another_is_on_a_node(fate):
    world = World(node("n", "3"), *gang("g", 3), confirms=False)
    *refused, last = world.all(Bind)
    for bind in refused:
        world.engine.apply(BindFailed(bind.pod.key, bind.pod.uid, "denied", is_blocked=True))
    world.confirms = True
    assert not world.place(pod("rival", "2", namespace="other"))

    if fate == "runs and ends":
        world.confirm(last)
    if fate in ("is deleted", "runs and ends"):
        world.delete(last.pod.name)
    else:
        world.engine.apply(BindFailed(last.pod.key, last.pod.uid, "no", is_blocked=fate == "is refused too"))
    assert world.run(5).node_of("rival") == "n"


def test_a_pod_whose_binding_fails_keeps_its_room():
    world = World(node("n", cpu="2"), *gang("g", 2), pod("rival"), confirms=False)
    bound, failed = world.all(Bind)
    world.confirm(bound)
    world.engine.apply(BindFailed(failed.pod.key, failed.pod.uid, "refused"))
    assert [bind.pod.name for bind in world.run(5).all(Bind)] == ["g0", "g1", "g1"]


def test_bare_pods_that_follow_a_complete_run_are_a_new_gang():
    done = [each | {"kind": "EndedPod", "status": {"phase": "Succeeded"}} for each in gang("g", 3)]
    assert World(node("n"), *done).place(member("again")) is None


def test_pods_beyond_the_minimum_preempt_too():
    group = thing("PodGroup", "g", "default", spec={"minMember": 2})
    members = gang("g", 3, convention="PodGroup", priority=5)
    assert World(node("n", cpu="3"), pod("low", nodeName="n"), group, *members).victims() == ["low"]


def test_a_gang_is_packed_tightly_rather_than_spilled_onto_arm():
    members = [member(f"p{i}", size=5, cpu=cpu) for i, cpu in enumerate("33222")]
    world = World(
        node("a", "6"), node("b", "6"), node("arm", labels={"kubernetes.io/arch": "arm64"}), *members
    )
    assert {bind.node for bind in world.all(Bind)} == {"a", "b"}


@pytest.mark.parametrize("marks", [("serving", "fast-admission"), ("serving",), ("fast-admission",)])
def test_a_group_that_kueue_admits_by_its_first_pod_is_no_gang(marks):
    first = member("db-0")
    first["metadata"]["annotations"] |= {f"kueue.x-k8s.io/pod-group-{mark}": "true" for mark in marks}
    assert World(node("n")).place(first) == "n"


def test_kueue_s_marks_count_only_when_true():
    first = member("db-0")
    first["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-serving"] = "false"
    assert World(node("n")).place(first) is None


class Run:
    """A gang of three that has started. Its pods end and go as the two watches of pods would show it."""

    def __init__(self, convention="kueue", owner_kind=None):
        self.convention, self.owner_kind = convention, owner_kind
        self.owner = self.new_owner()
        self.group = (
            None if convention == "kueue" else thing(convention, "g", "default", spec={"minMember": 3})
        )
        self.ended = {}
        self.world = World(node("n"), *filter(None, (self.group, self.owner)))
        assert self.submit("g0", "g1", "g2") == ["n"] * 3

    def new_owner(self):
        version = "batch/v1" if self.owner_kind == "Job" else "kubeflow.org/v1"
        return self.owner_kind and workload(self.owner_kind, "train", api_version=version, parallelism=3)

    def submit(self, *names):
        """One at a time, as a controller makes them. Returns their nodes."""
        for name in names:
            self.world.add(member(name, convention=self.convention, owner=self.owner)).run(5)
        return [self.world.node_of(name) for name in names]

    def end(self, phase, *names, kept=False, finished=None):
        for name in names:
            state = {"terminated": {"finishedAt": finished}}
            status = {"phase": phase, "containerStatuses": [{"state": state}]}
            ended = self.world.pods[name] | {"kind": "EndedPod", "status": status}
            self.world.delete(name).add(ended)
            if phase == "Succeeded" and self.owner_kind == "Job":
                self.owner["status"] = {"succeeded": 1}
                self.world.add(self.owner)
            if kept:
                self.ended[name] = ended
            else:
                self.world.engine.apply(ObjectSeen(EndedPod, key_of(ended), None))

    def evict(self, *names):
        """They handle SIGTERM and exit with 0, so that the kubelet calls them Succeeded."""
        for name in names:
            self.world.pods[name]["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
            ended = self.world.pods[name] | {"kind": "EndedPod", "status": {"phase": "Succeeded"}}
            self.world.add(self.world.pods[name]).delete(name).add(ended)
            self.world.engine.apply(ObjectSeen(EndedPod, key_of(ended), None))

    def restart(self):
        kept = (self.group, self.owner, *self.ended.values(), *self.world.pods.values())
        self.world = World(node("n"), *filter(None, kept))


@pytest.fixture(params=[None, "Job", "PyTorchJob"], ids=["bare", "Job", "custom"])
def owner_kind(request):
    return request.param


@pytest.fixture(params=["kueue", "PodGroup", "VolcanoPodGroup"])
def run(request, owner_kind):
    return Run(request.param, owner_kind)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("done", [["g0"], ["g0", "g1"]], ids=["one runs on", "none runs on"])
def test_a_replacement_does_not_wait_for_members_that_are_done_and_deleted(run, done, restarts):
    run.end("Succeeded", *done)
    if restarts:
        run.restart()
    for failing, replacement in (("g2", "a"), ("a", "b"), ("b", "c"), ("c", "d")):
        run.end("Failed", failing)
        assert run.submit(replacement) == ["n"]


def test_a_failed_pod_shows_a_new_scheduler_that_the_run_is_under_way(run):
    run.end("Succeeded", "g0", "g1")
    run.end("Failed", "g2", kept=True)
    run.restart()
    assert run.submit("retry") == ["n"]


def test_a_job_s_status_shows_it_when_no_pod_is_left():
    run = Run(owner_kind="Job")
    run.end("Succeeded", "g0", "g1")
    run.evict("g2")
    run.restart()
    assert run.submit("retry") == ["n"]


def test_replacements_that_exist_together_still_need_room_together():
    run = Run()
    run.end("Succeeded", "g0")
    run.end("Failed", "g1", "g2")
    world = run.world.add(node("n", cpu="1"), member("a"), member("b")).run(5)
    assert (world.node_of("a"), world.node_of("b")) == (None, None)


@pytest.mark.parametrize("how", ["fail", "fail and stay", "are evicted"])
def test_a_gang_that_loses_every_member_starts_over_whole(run, how):
    if how == "are evicted":
        run.evict("g0", "g1", "g2")
    else:
        run.end("Failed", "g0", "g1", "g2", kept=how == "fail and stay")
    assert run.submit("a", "b") == [None, None]
    assert run.submit("c") == ["n"]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("old_run", ["completed and stays", "completed", "was torn down"])
def test_a_new_run_under_the_same_name_waits_for_all_its_pods(run, old_run, restarts):
    run.end("Succeeded", "g0", kept=old_run == "completed and stays")
    if old_run == "was torn down":
        run.evict("g1", "g2")
    else:
        run.end("Succeeded", "g1", "g2", kept=old_run == "completed and stays")
    run.owner = run.new_owner()
    run.world.add(*filter(None, [run.owner]))
    if restarts:
        run.restart()
    assert run.submit("a", "b") == [None, None]
    assert run.submit("c") == ["n"]
    run.end("Succeeded", "a", "b")
    run.end("Failed", "c")
    assert run.submit("retry") == ["n"]


def test_the_last_pod_of_a_half_bound_gang_does_not_wait_for_one_that_was_deleted():
    world = World(node("n"), *gang("g", 3), confirms=False)
    bound, failed, _ = world.all(Bind)
    world.confirm(bound)
    world.delete("g2").engine.apply(BindFailed(failed.pod.key, failed.pod.uid, "refused"))
    assert len(world.run(5).all(Bind, "g1")) == 2


def test_a_job_s_failed_indexes_are_done():
    run = Run(owner_kind="Job")
    run.end("Failed", "g0", "g1", "g2")
    assert run.submit("retry") == [None]
    run.owner["status"] = {"failedIndexes": "0,1"}
    assert run.world.add(run.owner).run(5).node_of("retry") == "n"


def test_a_straggler_of_the_last_job_does_not_start_the_next():
    run = Run(owner_kind="Job")
    run.end("Succeeded", "g0", "g1")
    run.owner = run.new_owner()
    run.world.add(run.owner)
    assert run.submit("a") == [None]


def test_a_pod_group_that_is_made_again_begins_a_new_run():
    run = Run("PodGroup")
    run.end("Succeeded", "g0", kept=True, finished="2030-01-01T00:00:00Z")
    run.end("Failed", "g1", "g2", kept=True, finished="2030-01-01T00:00:00Z")
    run.world.engine.apply(ObjectSeen(PodGroup, "default/g", None))
    run.group["metadata"]["creationTimestamp"] = "2030-01-01T00:05:00Z"
    run.world.add(run.group)
    assert run.submit("a") == [None]
    run.restart()
    assert run.submit("b") == [None]


def test_bare_pods_long_after_the_last_one_ended_are_a_new_run():
    run = Run()
    run.end("Succeeded", "g0", "g1", finished="2030-01-01T00:00:00Z")
    run.end("Failed", "g2", finished="2030-01-01T00:00:00Z")
    late = member("a")
    late["metadata"]["creationTimestamp"] = "2030-01-02T00:00:00Z"
    assert run.world.place(late) is None


def test_a_gang_of_several_jobs_is_one_run_after_a_restart():
    server, worker = workload("Job", "server"), workload("Job", "worker")
    world = World(node("n"), server, worker, member("server-0", owner=server, nodeName="n"))
    assert world.place(member("worker-retry", owner=worker)) == "n"


def test_the_gangs_that_are_remembered_have_a_bound(monkeypatch):
    monkeypatch.setattr(history, "MAX_MEMBERS", 4)
    histories = history.GangHistories()
    for name, uid in ("a1", "b1", "b2", "a2", "c1"):
        histories.record(name, uid, None, "succeeded")
    assert [histories.of(name).succeeded for name in "abc"] == [2, 0, 1]


def test_nobody_is_evicted_for_room_that_only_a_sibling_could_give():
    sibling, stranger = member("a", size=2, cpu="4", priority=1, nodeName="n"), pod("x", "2", nodeName="n")
    world = World(node("n", cpu="8"), sibling, stranger, member("b", size=2, cpu="6", priority=10))
    assert world.victims() == []


def test_nobody_is_evicted_for_members_that_would_need_the_same_volume():
    members = [member(name, size=2, priority=10, volumes=mounting(name)) for name in "ab"]
    storage = storage_class(), volume("only", on="n"), claim("a"), claim("b")
    world = World(node("n", cpu="2"), pod("x", nodeName="n"), pod("y", nodeName="n"), *storage, *members)
    assert world.victims() == []
    assert sorted(world.add(volume("second", on="n")).run(1).victims()) == ["x", "y"]


def test_a_blocked_member_gives_its_node_up_when_the_last_placed_one_is_deleted():
    world = World(node("n", cpu="2"), *gang("g", 2), pod("rival", "2"), confirms=False)
    blocked, other = world.all(Bind)
    world.engine.apply(BindFailed(blocked.pod.key, blocked.pod.uid, "refused", is_blocked=True))
    leaving = world.pods[other.pod.name]
    leaving["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    assert world.add(leaving).run(5).all(Bind)[-1].pod.name == "rival"
