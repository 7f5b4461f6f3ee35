"""A receipt keeps why its pod runs where it does, and an observed pod keeps no pin."""

import msgspec
import pytest

from green_api import names
from green_api.readings import Pin, PodReading
from green_api.stored.checkpoint import read_receipt
from green_scheduler.core.model import events
from green_scheduler.core.model.decisions import Bind, Bound, PodDecision, Rejected, Repin, Unpin
from green_scheduler.operator.writers.receipt_queue import PodCarbonQueue
from green_scheduler.operator.writers.receipt_status import note
from tests.scheduler.accounting.test_receipt_queue import drain
from tests.scheduler.builders import batch_pod, node, pod, policy, reading
from tests.scheduler.world import World


class Recorded(World):
    """`receipt` is the status of the pod `p`, as the API server would have it."""

    def __init__(self, *objects, receipt=None, restores=True):
        self.queue, self.receipt, self._is_restored = PodCarbonQueue(), dict(receipt or {}), False
        super().__init__(node("n", cpu="64"), *objects)
        if restores:
            self.restore()

    def restore(self):
        record = {"metadata": {"namespace": "default", "name": "p"}, "status": self.receipt}
        found = [read_receipt(msgspec.json.encode(record))] if self.receipt else []
        self.queue.restore(found, self.engine.node_of, self.now)
        self._is_restored = True
        return self._write()

    def carry_out(self, decision):
        super().carry_out(decision)
        if isinstance(decision, Unpin):
            self.annotate_cpus(decision.pod.name, "")
        if isinstance(decision, PodDecision):
            note(self.queue, decision, self.now)
        self._write()

    def overheat(self):
        """Until the pod has moved once more."""
        moves = len(self.all(Repin))
        for celsius in [40] * 20 + [95] * 20:
            if len(self.all(Repin)) == moves:
                self.add(reading("n", [celsius if str(core) == self.cpus else 40 for core in range(4)])).run(
                    2
                )
        assert len(self.all(Repin)) == moves + 1
        return self

    @property
    def cpus(self):
        return self.pods["p"]["metadata"]["annotations"][names.CPUS]

    def _write(self):
        for write in drain(self.queue, self.now) if self._is_restored else ():
            self.receipt = {k: v for k, v in (self.receipt | write.status).items() if v is not None}
        return self


def placed():
    world = Recorded(reading("n", [40, 50, 50, 50])).add(batch_pod("p"))
    assert world.receipt["message"].startswith("Placed on n")
    return world, world.receipt["message"]


def test_each_question_has_its_own_sentence():
    receipt = placed()[0].receipt
    assert receipt["when"] == "Not deferred, since nothing asked it to wait."
    assert receipt["where"].startswith("Placed on n, the only node that fits (")
    assert receipt["cores"] == "Pinned to CPU 0 at 40 °C."
    assert receipt["message"] == f"{receipt['where'].removesuffix('.')}; pinned to CPU 0 at 40 °C."


def test_no_answer_outlives_its_message():
    world = Recorded().add(pod("p", "100"))
    assert "Insufficient cpu" in world.receipt["where"]
    assert not world.delete("p").receipt.keys() & {"when", "where", "cores"}


def test_each_move_follows_the_reasons_and_replaces_the_move_before():
    world, reasons = placed()
    where = world.receipt["where"]
    for _ in range(2):
        before = world.cpus
        message = world.overheat().receipt["message"]
        assert message.startswith(f"{reasons} Later: Moved from CPU {before} to CPU {world.cpus} ")
        assert (message.count("Moved"), world.receipt["cpus"]) == (1, world.cpus)
    assert (world.receipt["where"], "Moved from" in world.receipt["cores"]) == (where, True)


def test_so_does_a_lifted_pin_and_a_kubelets_refusal():
    world, reasons = placed()
    uid = world.pods["p"]["metadata"]["uid"]
    world.add(reading("n", [40] * 4, pods=(PodReading(uid, pin=Pin(world.cpus, "lifted", "it starved")),)))
    assert world.receipt["message"] == f"{reasons} Later: No longer pinned: it starved."
    world.carry_out(Rejected("default/p", uid, "OutOfcpu", "no room"))
    assert world.receipt["message"].startswith(f"{reasons} Later: The kubelet would not start it")


@pytest.mark.parametrize("is_early", [False, True], ids=["after the receipts are read", "before"])
def test_a_successor_keeps_them_too(is_early):
    world, reasons = placed()
    successor = Recorded(world.overheat().pods["p"], receipt=world.receipt, restores=not is_early).overheat()
    message = (successor.restore() if is_early else successor).receipt["message"]
    assert (message.startswith(f"{reasons} Later: Moved"), message.count("Moved")) == (True, 1)
    assert successor.receipt["cpus"] == successor.cpus
    assert successor.receipt["where"] == world.receipt["where"]
    assert f" to CPU {successor.cpus} " in successor.receipt["cores"]
    assert successor.receipt["candidates"] == world.receipt["candidates"]


def test_and_so_does_one_that_finds_the_pin_changed():
    world, reasons = placed()
    world.pods["p"]["metadata"]["annotations"][names.CPUS] = ""
    receipt = Recorded(world.pods["p"], receipt=world.receipt).receipt
    assert (receipt["message"].startswith(reasons), receipt["cpus"]) == (True, "")
    assert receipt["cores"] == "Its pin was changed while no scheduler ran."


@pytest.mark.parametrize(
    ("by", "words"),
    [("rescue", "The rescue"), ("release", "kubectl green release"), ("uninstall", "The uninstall")],
)
def test_a_pod_that_no_scheduler_bound_says_who_did(by, words):
    bound = batch_pod("p", nodeName="n", annotations={"bound-by": by})
    waiting = {"podUID": bound["metadata"]["uid"], "phase": "Deferred", "message": "Waiting."}
    assert Recorded(bound, receipt=waiting).receipt["message"].startswith(f"{words} bound it")


def pinned_pod(**fields):
    return batch_pod("p", nodeName="n", annotations={"cpus": "0"}, **fields)


def pause(world):
    world.engine.apply(events.Configured(paused=True))
    return world.run()


def lifts(world):
    return [(each.reason, each.message) for each in world.all(Unpin)]


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (pause, "the scheduler is paused"),
        (lambda world: world.add(policy(mode="Observe")), "its policy only observes"),
        (lambda world: world.add(policy("own", "default", mode="Observe")), "its policy only observes"),
    ],
    ids=["a pause", "the cluster's Observe", "the tenant's"],
)
@pytest.mark.parametrize("is_restart", [False, True])
def test_a_pin_is_lifted_at_once_with_no_agent_reading(change, why, is_restart):
    world = change(Recorded()).add(pinned_pod()) if is_restart else change(Recorded(pinned_pod()))
    assert (lifts(change(world)), world.cpus) == ([("PinLifted", why)], "")
    assert world.receipt["message"].endswith(f"No longer pinned: {why}.")


def test_only_the_observed_pods_lose_theirs():
    observing = policy("own", "default", mode="Observe", podSelector={"matchLabels": {"trial": "yes"}})
    world = Recorded(pinned_pod(), observing)
    assert lifts(world) == []
    world.pods["p"]["metadata"]["labels"] = {"trial": "yes"}
    assert len(lifts(world.add(world.pods["p"]))) == 1


def test_a_binding_that_was_on_its_way_loses_its_pin_too():
    world = World(node("n"), reading("n", [40, 50]), batch_pod("p"), confirms=False)
    pause(world).confirm(world.all(Bind)[0])
    # In this order, since the writers drop a pod's unwritten changes when they hear that it is bound.
    assert [type(each) for each in world.run().decisions[-2:]] == [Bound, Unpin]


def test_nothing_is_pinned_or_repinned_during_a_pause():
    world = pause(World(node("n"), pinned_pod()))  # whose Unpin is never written
    for _ in range(30):
        world.add(reading("n", [95, 40, 40])).run(2)
    assert (world.all(Repin), world.pin(batch_pod("q"))) == ([], "")
    assert "not pinned, since the scheduler is paused" in world.why_placed("q")
