"""The order and the retries of the writes to one Workload. The requests themselves are tested end to end."""

import asyncio

import msgspec
import pytest

from green_api.kube.client import ApiError
from green_api.objects.kueue import KueueWorkload
from green_scheduler.core.model.kueue import AnnotateWorkload, AnswerCheck, LiftGate
from green_scheduler.operator.writers.events import Events
from green_scheduler.operator.writers.failures import FAILURES
from green_scheduler.operator.writers.kueue import KueueWriter
from green_scheduler.operator.writers.kueue_api import KueueApi
from green_sim.sandbox.processes import until
from tests.scheduler.kueue_objects import workload

WORKLOAD = msgspec.convert(workload("a", 1), KueueWorkload)


class Rig:
    def __init__(self):
        self.written, self.events = [], []
        self.errors = {}  # what each kind of write raises
        events = Events(None, lambda _, event, __: self.events.append(event), "test")
        self.writer = KueueWriter(None, events, None, None)

    async def write(self, decision):
        if error := self.errors.get(type(decision)):
            raise error
        self.written.append(decision)
        return True

    async def until_written(self, count):
        async def is_done():
            return len(self.written) >= count

        await until(f"{count} writes", is_done)


@pytest.fixture
async def rig(monkeypatch):
    rig = Rig()
    monkeypatch.setattr(KueueApi, "write", lambda _, decision: rig.write(decision))
    running = asyncio.create_task(rig.writer.run())
    yield rig
    running.cancel()
    await asyncio.wait([running])
    FAILURES.clear_all()


async def test_plans_are_merged_and_go_first_and_a_later_answer_replaces_an_earlier(rig):
    for decision in (
        AnswerCheck(WORKLOAD, "carbon", False, "soon"),
        AnnotateWorkload(WORKLOAD, {"a": "1", "b": "1"}),
        AnswerCheck(WORKLOAD, "carbon", True, "now"),
        AnnotateWorkload(WORKLOAD, {"b": None}),
    ):
        rig.writer.carry_out(decision)

    await rig.until_written(2)

    plan, answer = rig.written
    assert (plan.annotations, answer.message) == ({"a": "1", "b": None}, "now")


async def test_a_refused_plan_does_not_keep_the_gate_on_and_is_written_once_it_can_be(rig):
    rig.errors[AnnotateWorkload] = ApiError(403, 'admission webhook "notes" denied the request')
    rig.writer.carry_out(AnnotateWorkload(WORKLOAD, {"a": "1"}))
    rig.writer.carry_out(LiftGate(WORKLOAD))

    await rig.until_written(1)
    rig.errors.clear()
    await rig.until_written(2)

    assert list(map(type, rig.written)) == [LiftGate, AnnotateWorkload]
    assert [each.regarding.kind for each in rig.events] == ["Workload", "Job"]
    assert rig.events[0].note.startswith('its plan could not be noted: admission webhook "notes"')
