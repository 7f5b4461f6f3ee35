"""Finds out what each scheduler's process makes of a pod, by the API and its own outputs alone."""

import re
from dataclasses import dataclass, field

from green_api import names

from . import allocations
from .freeze import REFUSAL
from .stage import key_of

_PREEMPTED = "green_scheduler_preempted_pods_total"
_KUBE_SCHEDULERS_POSTSCRIPT = re.compile(
    r"(?<=\.) (no new claims to deallocate|still not schedulable|preemption:|not found$).*"
)


@dataclass(frozen=True)
class Opinion:
    """The message, the nominated node and the victims are filled in only where no node is feasible."""

    feasible: list[str]
    message: str = ""
    nominated: str = ""
    victims: list[str] = field(default_factory=list)  # but for those that were terminating already
    faults: list[str] = field(default_factory=list)  # what the checker finds wrong with the allocations
    allocations: int = field(default=0, compare=False)  # how many ResourceClaims it checked


class KubeScheduler:
    def __init__(self, probes, extender):
        self._probes = probes
        self._extender = extender

    async def opinion(self, pod):
        """Also gives its whole message, which counts the rejected nodes even if others are feasible."""
        async with self._probes.asking(pod, "default-scheduler", preempts=True) as answer:
            if feasible := self._extender.feasible.get(answer.uid):
                return Opinion(sorted(feasible)), answer.message
            uids = self._extender.victims.get(answer.uid, {}).get(answer.nominated, ())
        victims = [self._probes.residents[uid].metadata for uid in uids]
        living = sorted(victim.key for victim in victims if not victim.deletion_timestamp)
        return Opinion([], _wording(answer), answer.nominated, living), answer.message

    async def node_by_node(self, pod, scenario):
        """Finds the feasible nodes of a pod whose whole attempt ends with an error on one of them."""
        feasible = []
        for node in scenario.nodes:
            async with self._probes.asking(
                pod, "default-scheduler", avoiding={*scenario.nodes} - {node}
            ) as answer:
                feasible += self._extender.feasible.get(answer.uid, ())
        return Opinion(feasible)


class OurScheduler:
    def __init__(self, probes, stage, program):
        self._probes = probes
        self._stage = stage
        self._program = program
        self._evicted = set()

    async def opinion(self, pod, scenario, guess):
        """Every node is judged whatever the guess, but with a right one the rest take a single probe."""
        if not guess:
            async with self._probes.asking(pod, names.SCHEDULER_NAME, preempts=True) as answer:
                victims = await self._victims() if answer.nominated else []
            await self._restore(victims, scenario)
            if REFUSAL not in answer.message:
                return Opinion([], _wording(answer), answer.nominated, victims)
        nodes = set(scenario.nodes)
        suspects = nodes if nodes - set(guess) and await self._placing(pod, avoiding=guess) else guess
        return await self.node_by_node(pod, scenario, suspects)

    async def node_by_node(self, pod, scenario, suspects):
        feasible, faults, checked = [], [], 0
        for node in sorted(suspects):
            if answer := await self._placing(pod, avoiding={*scenario.nodes} - {node}):
                feasible.append(node)
                faults += allocations.faults(scenario.objects, node, answer.allocated)
                checked += len(answer.allocated)
                # A refused write about a volume can come before those about devices.
                if (
                    len(answer.allocated) < len(pod.get("ownClaims", ()))
                    and "volume" not in answer.message.lower()
                ):
                    faults.append(f"it tried to bind to {node} with a claim that was not allocated")
        return Opinion(feasible, faults=faults, allocations=checked)

    async def _placing(self, pod, avoiding):
        """Returns the scheduler's answer if it tried to place the pod, or None."""
        async with self._probes.asking(pod, names.SCHEDULER_NAME, avoiding=avoiding) as answer:
            return answer if REFUSAL in answer.message else None

    async def _victims(self):
        """Its metric says how many evictions to wait for."""
        total = await self._program.metric(_PREEMPTED)

        def evicted():
            leaving = (pod for pod in self._probes.residents.values() if pod.metadata.deletion_timestamp)
            return {pod.metadata.uid for pod in leaving if pod.status.condition("DisruptionTarget")}

        await self._probes.until(lambda: len(evicted()) >= total)
        before, self._evicted = self._evicted, evicted()
        return sorted(self._probes.residents[uid].metadata.key for uid in self._evicted - before)

    async def _restore(self, victims, scenario):
        for item in scenario.objects:
            if item["kind"] == "Pod" and key_of(item) in victims:
                await self._stage.remove(item)
                await self._stage.add(item)


def _wording(answer):
    """Each probe has its own name, which its claims repeat."""
    return re.sub(r"(case-\d+)-\d+", r"\1", _KUBE_SCHEDULERS_POSTSCRIPT.sub("", answer.message))
