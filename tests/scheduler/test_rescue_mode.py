"""A rescue's engine places only the pods that it is told to, and does nothing else to any pod."""

from green_scheduler.core.engine import Engine
from green_scheduler.core.model import decisions
from green_scheduler.core.model.events import PodReleased
from green_scheduler.core.model.reasons import NotPinned
from tests.scheduler.builders import node, pod, policy
from tests.scheduler.deferral.day import DIP, GATE, Day, task


class Rescue(Day):
    def __init__(self, *objects):
        super().__init__(None)
        self.engine = Engine(accounting=False, rescue=True)
        self.forecast(DIP).add(node("n", "2", labels={"zone": "grid"}), *objects)

    def release(self, *names, **more):
        for metadata in (self.pods[name]["metadata"] for name in names):
            self.engine.apply(PodReleased(f"default/{metadata['name']}", metadata["uid"], **more))
        return self.run(2)


def test_only_a_released_pod_is_placed_and_it_neither_waits_nor_is_pinned():
    rescue = Rescue(task("chosen", annotations={"pinning": "always"}), task("deferred"), pod("plain"))
    assert rescue.run(60).decisions == []

    [bind] = rescue.release("chosen").all(decisions.Bind)

    assert (bind.pod.name, bind.pin.because) == ("chosen", NotPinned.RESCUED())
    assert not rescue.all(decisions.Defer)


def test_a_released_pod_waits_for_its_gates_except_for_ours_in_a_dry_run():
    other = [*GATE, {"name": "example.com/other"}]
    rescue = Rescue(task("ours", schedulingGates=GATE), task("both", schedulingGates=other))

    assert not rescue.release("ours", "both").decisions
    assert list(rescue.release("ours", "both", despite_our_gate=True).starts) == ["ours"]


def test_a_pod_without_room_evicts_nobody_and_blocks_nobody():
    in_order = policy("default", "green-system", queue={"order": "FCFS"})
    rescue = Rescue(in_order, task("low", nodeName="n"), pod("high", "2", priority=100), pod("small"))

    rescue.release("high").release("small")

    assert list(rescue.starts) == ["small"]
    assert not rescue.all(decisions.Preempt)
