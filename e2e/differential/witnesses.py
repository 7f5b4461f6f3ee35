"""Finds out what each scheduler's process makes of a pod, by the API and its own outputs alone."""

import re
from dataclasses import dataclass, field

from green_api import names

from .freeze import REFUSAL
from .stage import key_of

_PREEMPTED = "green_scheduler_preempted_pods_total"
_KUBE_SCHEDULERS_POSTSCRIPT = re.compile(r"(?<=\.) (no new claims to deallocate|preemption:|not found$).*")


@dataclass(frozen=True)
class Opinion:
    """The last three are filled in only where no node is feasible."""

    feasible: list[str]
    message: str = ""
    nominated: str = ""
    victims: list[str] = field(default_factory=list)  # but for those that were terminating already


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
        suspects = nodes if nodes - set(guess) and await self._fits(pod, avoiding=guess) else guess
        return Opinion([node for node in sorted(suspects) if await self._fits(pod, avoiding=nodes - {node})])

    async def _fits(self, pod, avoiding):
        async with self._probes.asking(pod, names.SCHEDULER_NAME, avoiding=avoiding) as answer:
            return REFUSAL in answer.message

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
    """Each probe has its own name, which an ephemeral volume's claim repeats."""
    return re.sub(r"(case-\d+)-\d+", r"\1", _KUBE_SCHEDULERS_POSTSCRIPT.sub("", answer.message))
