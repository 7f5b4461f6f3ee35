"""What must hold of any pod before it looks for a node: we understand it, and we know its owners."""

from green_scheduler.core.framework.cycle_state import ClusterEvent, CycleState, Member
from green_scheduler.core.framework.plugin import Admit, Wait
from green_scheduler.core.model.decisions import FetchOwner
from green_scheduler.core.model.reasons import Pending


class Supported(Admit):
    """Refuses a pod that asks for something that we would ignore, or that we failed to read.

    It waits for no event: only a change of the pod itself brings it back.
    """

    def admit(self, state: CycleState) -> Wait | None:
        for pod in state.group.pods:
            if pod.shape.unsupported:
                return Wait(hold=("Unsupported", pod.shape.unsupported))
            if pod.defect:
                return Wait(hold=("SchedulerError", Pending.DEFECT(pod.defect)))
        return None


class ResolveOwners(Admit):
    """Fills in `state.members`: each pod with its owners, and its settings from them and the policies.

    An owner's annotations apply to its pods, so a pod waits a moment for an owner that we have yet to see.
    """

    def admit(self, state: CycleState) -> Wait | None:
        for pod in state.group.pods:
            chain = self.cache.owners.chain(pod, state.now)
            if chain.missing and chain.ask:
                self.framework.decide(FetchOwner(pod.namespace, chain.missing))
            if chain.missing and chain.wait_until:
                return Wait([ClusterEvent(chain.missing.uid)], chain.wait_until)
            state.members.append(Member(pod, chain, self.cache.policies.settings(pod, chain)))
            state.waits += (ClusterEvent(owner.uid) for _, owner in chain.owners)
        return None
