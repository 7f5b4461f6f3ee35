"""Another scheduler hands out the same devices, and Bindings fail: who yields, and what is freed."""

from copy import deepcopy

import pytest

from e2e.device_steps import DRIVER, devices_of, reserved_for
from green_api.objects.devices import FINALIZER
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.decisions import (
    Bind,
    DeviceConflict,
    Hold,
    PrepareDevices,
    ReleaseDeviceClaim,
)
from green_scheduler.core.model.events import BindFailed, DeviceClaimsListing
from tests.scheduler.builders import node, pod, reference_to
from tests.scheduler.devices import steps
from tests.scheduler.devices.steps import claim, device_class, request, resource_slice
from tests.scheduler.world import World

THEIRS = {"schedulerName": "default-scheduler"}


def user(name, of="", **fields):
    return steps.user(name, of or name, **fields)


class Race(World):
    """One node. The engine is fed as by a real watch, and the test plays the other scheduler."""

    def __init__(self, *objects, gpus=1):
        super().__init__(node("n"), device_class(), resource_slice("n", gpus))
        self.listing("complete").add(*objects)

    def listing(self, state):
        self.engine.apply(DeviceClaimsListing(state))
        return self.run()

    def restart(self):
        self.replace_engine(Engine())
        return self.listing("complete")

    def claim(self, name):
        return self._dicts["ResourceClaim", f"default/{name}"]

    def allocate(self, name, device="gpu-0", *, binds=False):
        """As kube-scheduler does for the pod and the claim of that name."""
        result = {"request": "gpu", "driver": DRIVER, "pool": "n", "device": device}
        consumer = {"resource": "pods", "name": name, "uid": self.pods[name]["metadata"]["uid"]}
        status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]}
        self.patch(
            "ResourceClaim", f"default/{name}", {"metadata": {"resourceVersion": "2"}, "status": status}
        )
        return self.bind(name) if binds else self.run()

    def bind(self, name):
        self.patch("Pod", f"default/{name}", {"spec": {"nodeName": "n"}})
        return self.run()

    def fail_binding(self, name, **options):
        self.engine.apply(BindFailed(f"default/{name}", self.pods[name]["metadata"]["uid"], "no", **options))
        return self.run()

    def held(self):
        return [name for _, _, name in devices_of(self.claim("ours"))]

    def outcomes(self):
        return [each.outcome for each in self.all(DeviceConflict)]


def with_a_rival(*objects, gpus=1):
    """Our pod has chosen a device, and kube-scheduler has yet to write the claim of its own pod."""
    return Race(*objects, claim("theirs"), user("theirs", **THEIRS), gpus=gpus).add(
        claim("ours"), user("ours")
    )


def written_beside_a_rival(*objects, gpus=1):
    """The same, at the moment at which our allocation has been written."""
    world = with_a_rival(*objects, gpus=gpus)
    for _ in range(300):
        if world.run(0.01).held():
            return world
    raise AssertionError("the claim was not allocated")


def test_with_no_rival_a_pod_is_bound_as_soon_as_its_write_is_seen():
    gated = user("later", schedulingGates=[{"name": "example.com/quota"}])
    world = Race(claim("later"), gated, pod("plain", **THEIRS))
    assert world.add(claim("ours")).place(user("ours")) == "n"


def test_a_claim_that_was_just_made_for_another_pod_of_ours_is_no_rival():
    owner = steps.user("other", templates=["gpu"])
    made = claim("other-gpu")
    made["metadata"]["ownerReferences"] = [reference_to(owner | {"apiVersion": "v1"})]
    assert Race(owner, made).add(claim("ours")).place(user("ours")) == "n"


def test_nothing_is_written_until_the_rival_has_got_another_device():
    world = with_a_rival(gpus=2)
    assert world.run(1.9).all(PrepareDevices) == []
    assert (world.allocate("theirs", "gpu-0").run(0.1).node_of("ours"), world.held()) == ("n", ["gpu-1"])


def test_a_pod_whose_choice_is_taken_before_its_write_takes_another_device():
    world = with_a_rival(gpus=2).run(1).allocate("theirs", "gpu-1", binds=True).run(0.1)
    assert (world.node_of("ours"), world.held(), world.outcomes()) == ("n", ["gpu-0"], ["Avoided"])
    assert "n/gpu-1, which was chosen for the ResourceClaim ours" in world.all(Hold, "ours")[0].message
    assert len(world.all(PrepareDevices)) == 1


@pytest.mark.parametrize(
    "pods", [[user("theirs", **THEIRS)], []], ids=["it fits nowhere", "its pod is unseen"]
)
def test_a_rival_that_stays_unallocated_delays_a_pod_by_four_to_five_seconds(pods):
    world = Race(claim("theirs"), *pods).add(claim("ours"), user("ours"))
    assert world.run(3.9).node_of("ours") is None
    assert world.run(0.8).node_of("ours") == "n"


GATED = {"schedulingGates": [{"name": "example.com/quota"}]}


@pytest.mark.parametrize("pods", [[], [user("idle", **THEIRS, **GATED)]], ids=["no pod", "a gated pod"])
def test_an_idle_claim_delays_a_pod_by_half_a_second_even_while_the_other_scheduler_is_busy(pods):
    world = Race(claim("idle"), *deepcopy(pods), pod("busy", **THEIRS)).run(10)
    assert world.add(claim("ours"), user("ours")).bind("busy").held() == ["gpu-0"]
    assert (world.run(0.4).node_of("ours"), world.run(0.2).node_of("ours")) == (None, "n")


@pytest.mark.parametrize("sign", ["a pod", "a lifted gate", "the finalizer"])
def test_an_idle_claim_that_stirs_just_after_our_write_is_waited_for(sign):
    world = Race(claim("theirs"), *([user("theirs", **THEIRS, **GATED)] if sign == "a lifted gate" else []))
    world.run(10).add(claim("ours"), user("ours")).run(0.4)
    if sign == "a pod":
        world.add(user("theirs", **THEIRS))
    elif sign == "a lifted gate":
        world.patch("Pod", "default/theirs", {"spec": {"schedulingGates": None}})
    else:
        world.patch("ResourceClaim", "default/theirs", {"metadata": {"finalizers": [FINALIZER]}})
    assert (world.held(), world.run(1.5).node_of("ours")) == (["gpu-0"], None)
    assert world.run(1).node_of("ours") == "n"


def test_a_claim_that_its_pod_has_left_becomes_idle_and_a_deleted_one_delays_nobody():
    world = Race(claim("left"), user("left", **THEIRS), gpus=2).run(60).delete("left").run(10)
    assert world.add(claim("ours"), user("ours")).run(0.6).node_of("ours") == "n"
    world.remove("ResourceClaim", "default/left")
    assert world.add(claim("next")).place(user("next")) == "n"


def test_new_rivals_put_the_write_off_for_at_most_15_seconds():
    world = with_a_rival()
    for number in range(14):
        assert world.run(1).add(claim(f"r{number}"), user(f"r{number}", **THEIRS)).held() == []
    assert world.run(1.1).held() == ["gpu-0"]


def test_a_rival_that_appears_while_the_write_is_queued_stops_it():
    world = Race(claim("ours"), gpus=2)
    world.withheld = {PrepareDevices}
    [write] = world.add(user("ours")).all(PrepareDevices)
    assert world.add(claim("unused")).engine.may_allocate(write)
    assert not world.add(user("theirs", of="unused", **THEIRS)).engine.may_allocate(write)


def test_a_write_is_stopped_once_its_attempt_is_over():
    world = Race(claim("ours"))
    world.withheld = {PrepareDevices}
    first, second = world.add(user("ours")).fail_binding("ours").run(1).all(PrepareDevices)
    assert (world.engine.may_allocate(first), world.engine.may_allocate(second)) == (False, True)


def test_a_claim_that_appears_after_our_write_is_no_rival():
    world = written_beside_a_rival(gpus=2).add(claim("late"), user("late", **THEIRS))
    assert world.run(1).node_of("ours") is None
    assert world.allocate("theirs", "gpu-0").run(0.1).node_of("ours") == "n"


def test_a_backlog_of_the_other_scheduler_prolongs_the_wait_to_at_most_15_seconds():
    world = written_beside_a_rival(*(pod(f"old{number}", "1m", **THEIRS) for number in range(20)))
    for number in range(14):
        assert world.run(1).bind(f"old{number}").node_of("ours") is None
    assert world.run(0.9).bind("old14").run(0.2).node_of("ours") == "n"


def test_pods_that_came_after_our_write_do_not_prolong_it():
    world = written_beside_a_rival().run(1).add(pod("new", **THEIRS)).bind("new")
    assert world.run(1.1).node_of("ours") == "n"


def lost():
    """kube-scheduler has written our device after we did, and has bound its pod."""
    return written_beside_a_rival(gpus=2).run(1.9).allocate("theirs", "gpu-1", binds=True)


def test_a_claim_that_has_lost_is_held_for_as_long_as_the_other_has_the_device():
    world = lost().run(120)
    assert (world.all(Bind), world.held(), world.outcomes()) == ([], ["gpu-1"], ["Avoided", "Held"])
    assert "so the pod waits for the other claim" in world.why_pending("ours")
    assert world.restart().run(120).held() == ["gpu-1"]


def test_it_is_then_freed_and_allocated_anew_so_that_kube_scheduler_counts_the_device_again():
    world = lost().run(5).delete("theirs").run(10)
    writes = [type(each) for each in world.all(PrepareDevices | ReleaseDeviceClaim | Bind)]
    assert writes == [PrepareDevices, ReleaseDeviceClaim, PrepareDevices, Bind]


def test_it_is_held_on_if_a_rival_takes_the_device_next():
    world = lost().add(claim("next"), user("next", **THEIRS)).run(5).delete("theirs").run(1.9)
    assert world.allocate("next", "gpu-1", binds=True).run(60).all(ReleaseDeviceClaim | Bind) == []


def test_two_installations_that_have_both_lost_do_not_wait_for_each_other_for_ever():
    world = written_beside_a_rival(gpus=2).allocate("theirs", "gpu-1")
    assert world.run(14).held() == ["gpu-1"]
    assert (world.run(2).node_of("ours"), world.held()) == ("n", ["gpu-0"])


def test_a_write_that_lands_after_its_pod_has_yielded_binds_nothing():
    world = Race()
    world.withheld = {PrepareDevices}
    [late] = world.add(claim("ours"), user("ours")).all(PrepareDevices)
    world.add(claim("theirs"), user("theirs", **THEIRS)).allocate("theirs", binds=True).write(late)
    world.withheld = ()
    assert (world.run(60).node_of("ours"), world.outcomes()) == (None, ["Avoided", "Held"])


def test_a_write_that_lands_after_its_attempt_has_failed_is_undone():
    world = Race()
    world.withheld = {PrepareDevices}
    [late] = world.add(claim("ours"), user("ours")).all(PrepareDevices)
    world.fail_binding("ours", is_blocked=True).run(60).write(late)
    assert (world.run(1).held(), world.run(1.1).held()) == (["gpu-0"], [])


def test_no_pod_is_bound_while_the_claims_are_being_listed():
    world = Race(claim("ours")).listing("partial")
    assert world.add(user("ours")).run(10).node_of("ours") is None
    assert world.listing("complete").node_of("ours") == "n"


def test_a_pod_that_joins_a_claim_in_use_waits_for_no_rival():
    world = with_a_rival().run(5)
    assert world.place(user("second", of="ours")) == "n"


def test_a_pod_that_joins_a_claim_which_may_yet_yield_waits_too():
    world = written_beside_a_rival().add(user("second", of="ours")).run(1).allocate("theirs", binds=True)
    assert world.run(60).all(Bind) == []


def test_admin_access_neither_waits_nor_conflicts():
    world = Race(claim("unused"), claim("theirs"), user("theirs", **THEIRS)).allocate("theirs", binds=True)
    assert world.add(claim("ours", request(adminAccess=True))).place(user("ours")) == "n"
    assert world.outcomes() == []


def test_a_reservation_that_someone_takes_away_during_the_wait_is_made_again():
    world = written_beside_a_rival().run(1)
    world.patch("ResourceClaim", "default/ours", {"status": {"reservedFor": None}})
    assert world.run(1.5).node_of("ours") is None
    assert (world.run(1).node_of("ours"), reserved_for(world.claim("ours"))) == ("n", ["ours"])


def test_where_the_api_is_not_served_a_pod_says_so_until_it_is():
    world = Race().listing("absent").add(user("ours"))
    assert [(each.reason, "does not serve" in each.message) for each in world.all(Hold)] == [
        ("Unsupported", True)
    ]
    assert world.place(pod("plain")) == "n"
    assert world.listing("partial").add(claim("ours")).listing("complete").run(1).node_of("ours") == "n"


def unconfirmed(*objects):
    """The claim `ours` is allocated, and its pod's Binding is on its way."""
    world = Race(*objects)
    world.confirms = False
    world.add(claim("ours"), user("ours"))
    assert world.all(Bind, "ours")
    return world


def test_after_a_passing_failure_the_pod_goes_on_with_its_device():
    world = unconfirmed().fail_binding("ours")
    world.confirms = True
    assert (world.run(60).node_of("ours"), world.all(ReleaseDeviceClaim)) == ("n", [])


def test_a_blocked_pod_gives_its_device_to_the_next_after_two_seconds():
    world = unconfirmed().fail_binding("ours", is_blocked=True).add(claim("next"), user("next"))
    world.confirms = True
    assert world.run(1.9).node_of("next") is None
    assert (world.run(0.2).node_of("next"), devices_of(world.claim("ours"))) == ("n", [])


def test_a_shared_claim_loses_only_the_blocked_pod():
    world = unconfirmed().add(user("second", of="ours")).bind("second").fail_binding("ours", is_blocked=True)
    found = world.run(3).claim("ours")
    assert (reserved_for(found), devices_of(found)) == (["second"], [(DRIVER, "n", "gpu-0")])


def test_a_binding_that_hangs_keeps_its_device():
    assert reserved_for(unconfirmed().run(600).claim("ours")) == ["ours"]


def test_another_schedulers_reservation_is_never_freed():
    world = Race(claim("theirs"), user("theirs", **THEIRS)).allocate("theirs")
    assert world.run(600).all(ReleaseDeviceClaim) == []


def test_a_new_leader_binds_to_the_device_that_it_finds_but_only_after_a_write_of_its_own():
    world = unconfirmed()
    world.confirms, world.withheld = True, {PrepareDevices}
    assert world.restart().run(10).node_of("ours") is None
    world.write(world.all(PrepareDevices)[-1])
    assert (world.run().node_of("ours"), world.all(ReleaseDeviceClaim)) == ("n", [])


def test_a_new_leader_frees_the_device_of_a_pod_that_no_longer_fits():
    world = unconfirmed().add(node("n", unschedulable=True))
    assert devices_of(world.restart().run(2.1).claim("ours")) == []


def test_a_new_leader_yields_a_device_that_was_given_out_again_meanwhile():
    world = unconfirmed().add(claim("theirs"), user("theirs", **THEIRS)).allocate("theirs", binds=True)
    world.confirms = True
    assert world.restart().run(60).node_of("ours") is None


def test_a_bound_pod_whose_device_is_given_again_is_reported_once():
    world = with_a_rival().run(10)
    assert world.node_of("ours") == "n"
    assert world.allocate("theirs").run(5).outcomes() == []  # another installation would still yield
    assert world.bind("theirs").run(60).add(user("ours-too", of="ours")).outcomes() == ["Standing"]
    assert (world.node_of("ours-too"), world.all(ReleaseDeviceClaim)) == (None, [])
