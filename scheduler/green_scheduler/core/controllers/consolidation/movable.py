"""Which pods may be moved, and the moves that are under way.

A move is an eviction and the wait for its replacement to be Ready. Whatever is in doubt keeps the pod where
it is, since all that this costs is a node that stays on.
"""

import math
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from green_api import names
from green_api.objects.meta import OwnerReference
from green_api.stored.nodes import NodeRecord
from green_api.times import moment, parse_go_duration
from green_scheduler.core.cache.pools import Pool
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model import pod as marks
from green_scheduler.core.model.consolidation import Evict, EvictionRefused, PoolsConfigured, Unmovable
from green_scheduler.core.model.node import Taint
from green_scheduler.core.model.owner import Chain, is_custom
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import Reason
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.plugins.volumes.storage import Storage

_REPLICATED = ("ReplicaSet", "ReplicationController", "StatefulSet")
_CLOSED = Taint(names.CLOSED, "Draining", NodeRecord("Draining").taint.effect)
_SHARED_MODES = frozenset(("ReadWriteMany", "ReadOnlyMany"))
# A pod that is this much younger than its Job is not among the first, and may go on from a checkpoint.
_FIRST_PODS_SECONDS = 60.0

# What moving a Job's pod costs, as running time: its start, and the work since its last checkpoint.
RESTART_SECONDS = 600.0
# The saving must be this many times that cost, since both are estimates.
RESTART_MARGIN = 2.0


# A pod that has been moved stays for this many times the policy's `after`.
_REST_FACTOR = 6
_MIN_PATIENCE_SECONDS = 60.0
_MAX_PATIENCE_SECONDS = 3600.0
_MAX_DOUBLINGS, _FORGIVEN_SECONDS = 5, 86_400.0
# A DaemonSet that has made no pod for this long is not being updated, even if its pods differ. Its rollout
# has failed, or its strategy is OnDelete.
_ROLLOUT_SECONDS = 3600.0
_PASSING_SECONDS = 3600.0
_REVISION = "controller-revision-hash"


def rest_seconds(pool: Pool) -> float:
    return _REST_FACTOR * max(pool.after, _MIN_PATIENCE_SECONDS)


def patience(pool: Pool) -> float:
    """How long a move, or anything else that a drain waits for, may take."""
    return min(max(pool.after, _MIN_PATIENCE_SECONDS), _MAX_PATIENCE_SECONDS)


@dataclass(slots=True)
class _Regrets:
    """How often a pool has had to grow soon after pods were moved to shrink it."""

    drained_at: float = -math.inf
    count: int = 0
    calm_until: float = -math.inf


@dataclass(slots=True)
class _DaemonSet:
    """What its pods say of its rollout."""

    revisions: dict[Pod, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)  # of pods, by revision
    newest: float = -math.inf  # when it last made a pod

    def add(self, pod: Pod) -> None:
        self.discard(pod)
        self.revisions[pod] = revision = pod.labels.get(_REVISION, "")
        self.counts[revision] += 1
        self.newest = max(self.newest, pod.created)

    def discard(self, pod: Pod) -> None:
        if pod in self.revisions:
            self.counts -= Counter([self.revisions.pop(pod)])

    @property
    def rolls_out_until(self) -> float:
        return self.newest + _ROLLOUT_SECONDS if len(self.counts) > 1 else -math.inf


class Obstacle(NamedTuple):
    why: Reason  # an `Unmovable`
    is_brief: bool = False  # it usually passes within moments, so a drain waits for it
    until: float = math.inf  # when it passes without any event


@dataclass(eq=False)
class Move:
    pod: Pod
    owner: OwnerReference
    replacement: Pod | None = None
    refusal: str = ""


class Movable(Plugin):
    def setup(self) -> None:
        self.framework.on(EvictionRefused, self._refused)
        self.framework.on(PoolsConfigured, self._pools_configured)
        self._storage = self.framework.get(Storage)
        self._ready: dict[str, set[Pod]] = {}  # by the owner's UID
        self._resting: dict[str, float] = {}  # until when, by the UID of a pod or of an owner
        self._daemon_sets = defaultdict[str, _DaemonSet](_DaemonSet)  # by UID
        self._job_ended_at = self.cluster.table.column(np.float64, -math.inf)  # of another scheduler's
        self._moves: list[Move] = []
        self._regrets = defaultdict[str, _Regrets](_Regrets)  # by the UID of the pool's policy
        self.own_pods: dict[Pod, None] = {}  # those of this scheduler, but for its agents

    # Following pods.

    def seen(self, pod: Pod, is_new: bool = False) -> None:
        if pod.namespace == self.cache.policies.own_namespace and not pod.belongs_to_node:
            self.own_pods[pod] = None
        if pod.owner and pod.owner.kind == "DaemonSet":
            self._daemon_sets[pod.owner.uid].add(pod)
        if pod.owner is None or pod.belongs_to_node:
            return
        if pod.is_ready and not pod.terminating:
            self._ready.setdefault(pod.owner.uid, set()).add(pod)
        else:
            self._not_ready(pod, pod.owner)
        for move in self._moves if is_new else ():
            if move.owner.uid == pod.owner.uid and move.replacement is None:
                move.replacement = pod

    def gone(self, pod: Pod, owner: OwnerReference | None) -> None:
        """The pod has ended, or no longer belongs to that owner."""
        self.own_pods.pop(pod, None)
        if pod.shape.runs_to_completion and not pod.ours and pod.row != marks.NOWHERE:
            self._job_ended_at.values[pod.row] = self.framework.now
        if owner:
            self._not_ready(pod, owner)
        if owner and (daemon_set := self._daemon_sets.get(owner.uid)):
            daemon_set.discard(pod)
            if not daemon_set.revisions:
                del self._daemon_sets[owner.uid]
        for move in self._moves:
            if move.replacement is pod:
                move.replacement = None

    def _not_ready(self, pod: Pod, owner: OwnerReference) -> None:
        if ready := self._ready.get(owner.uid):
            ready.discard(pod)
            if not ready:
                del self._ready[owner.uid]

    def clear(self) -> None:
        self._ready.clear()
        self._daemon_sets.clear()
        self.own_pods.clear()

    # The rules.

    def obstacle(self, pod: Pod, now: float, *, is_supposing: bool = False) -> Obstacle | None:
        """What keeps the pod on its node. With `is_supposing`, an Observe or a pause does not count."""
        if not pod.bound or pod.terminating:
            return Obstacle(Unmovable.LEAVING() if pod.bound else Unmovable.ARRIVING(), is_brief=True)
        chain = self.cache.owners.chain(pod, now, fetch_missing=False)
        settings = self.cache.policies.settings(pod, chain)
        if marked := _marked(pod, settings, now):
            return marked
        if settings.observe and not is_supposing:
            return Obstacle(Unmovable.OBSERVED())
        if why := self._by_pod(pod) or _by_owner(pod, chain, settings) or self._by_volumes(pod, settings):
            return Obstacle(why)
        if chain.job and _seconds_left(pod, chain, settings, now) <= RESTART_MARGIN * RESTART_SECONDS:
            return Obstacle(Unmovable.JOB_ENDS_SOON())
        budgets = sorted(self.cache.disruption_budgets.selecting(pod.namespace, pod.labels))
        if len(budgets) > 1:
            return Obstacle(Unmovable.TWO_BUDGETS(tuple(key.partition("/")[2] for key in budgets)))
        until = max(self._resting.get(uid, -math.inf) for uid in (pod.uid, chain.owners[0][1].uid))
        if now < until:
            return Obstacle(Unmovable.RESTING(), until=until)
        return Obstacle(why, is_brief=True) if (why := self._not_now(pod, chain, budgets)) else None

    def keeping_daemon(self, row: int, now: float) -> tuple[Pod, Obstacle] | None:
        """A DaemonSet's or a static pod that must not end with its node.

        It may be marked so. Or its DaemonSet is being updated: on a node that is off the pod would count as
        unavailable, and so stop the rollout for good.
        """
        for pod in self.cluster.pods[row].values():
            if pod.belongs_to_node:
                chain = self.cache.owners.chain(pod, now, fetch_missing=False)
                if marked := _marked(pod, self.cache.policies.settings(pod, chain), now):
                    return pod, marked
                daemon_set = self._daemon_sets.get(pod.owner.uid) if pod.owner else None
                if daemon_set and now < (until := daemon_set.rolls_out_until):
                    return pod, Obstacle(Unmovable.ROLLING_OUT("DaemonSet"), until=until)
        return None

    def is_passing(self, pod: Pod, now: float) -> bool:
        """Whether the pod ends by itself, on a node to which another scheduler keeps sending such pods."""
        is_usual = now < self._job_ended_at.values.item(pod.row) + _PASSING_SECONDS
        return is_usual and pod.shape.runs_to_completion

    def _by_pod(self, pod: Pod) -> Reason | None:
        if pod.namespace == self.cache.policies.own_namespace:
            return Unmovable.OURS()
        if not (marks.GANG_MARKS.isdisjoint(pod.labels) and marks.GANG_MARKS.isdisjoint(pod.marks)):
            return Unmovable.GANG()
        if pod.shape.unsupported or pod.defect:
            return Unmovable.UNSUPPORTED()
        for use in pod.device_claims:  # Only a claim that is made anew can be allocated on another node.
            if not use.template:
                return Unmovable.NAMED_DEVICE_CLAIM(use.key.partition("/")[2])
            if use.template not in self.cache.devices.templates:
                return Unmovable.NO_CLAIM_TEMPLATE(use.template.partition("/")[2])
        return Unmovable.TOLERATES() if not pod.ours and pod.shape.tolerates(_CLOSED) else None

    def _by_volumes(self, pod: Pod, settings: Settings) -> Reason | None:
        if pod.local_volumes and not (
            settings.safe_to_evict or pod.marks.get(marks.AUTOSCALER_SAFE) == "true"
        ):
            safe = [each.strip() for each in pod.marks.get(marks.AUTOSCALER_SAFE_VOLUMES, "").split(",")]
            if name := next((each for each in pod.local_volumes if each not in safe), None):
                return Unmovable.LOCAL_DATA(name)
        for claim in self._storage.claims_of(pod):
            if (volume := self._storage.volumes.get(claim.volume)) and volume.is_local:
                return Unmovable.LOCAL_DATA(volume.name)
            # Such a volume is attached to one node, so the replacement could not start until the others left.
            others = (each for each in self.cluster.pods[pod.row].values() if each is not pod)
            is_shared = any(use.key == claim.key for each in others for use in each.claims)
            if is_shared and _SHARED_MODES.isdisjoint(claim.wants.modes):
                return Unmovable.SHARED_CLAIM(claim.key.partition("/")[2])
        return None

    def _not_now(self, pod: Pod, chain: Chain, budgets: list[str]) -> Reason | None:
        (reference, owner), kind = chain.owners[0], _workload_kind(chain)
        if not pod.is_ready:
            return Unmovable.NOT_READY()
        # A StatefulSet's pod of an earlier revision would come back updated, which is its owner's to decide.
        is_outdated = owner.revision not in ("", pod.labels.get(_REVISION, owner.revision))
        if is_outdated or any(each.is_rolling_out for _, each in chain.owners):
            return Unmovable.ROLLING_OUT(kind)
        if not owner.job and (ready := len(self._ready.get(reference.uid, ()))) < owner.wanted:
            return Unmovable.UNSETTLED(kind, ready, owner.wanted)
        for budget in map(self.cache.disruption_budgets.by_key.__getitem__, budgets):
            if budget.status.disruptions_allowed < 1:
                return Unmovable.BUDGET(budget.name)
        return None

    def seconds_left(self, pod: Pod, now: float) -> float | None:
        """How much longer a Job's pod will run. None for any other pod."""
        chain = self.cache.owners.chain(pod, now, fetch_missing=False)
        return _seconds_left(pod, chain, self.cache.policies.settings(pod, chain), now) if chain.job else None

    # A pool whose demand swings, or whose autoscaler puts back what we take, is drained ever more rarely.

    def _pools_configured(self, event: PoolsConfigured) -> None:
        for uid in self._regrets.keys() - {policy.metadata.uid for policy in event.policies}:
            del self._regrets[uid]

    def note_drain(self, pool: Pool) -> None:
        self._regrets[pool.policy.metadata.uid].drained_at = self.framework.now

    def note_growth(self, pool: Pool) -> None:
        regrets, now = self._regrets[pool.policy.metadata.uid], self.framework.now
        if now < regrets.drained_at + rest_seconds(pool):
            regrets.count = regrets.count + 1 if now < regrets.calm_until + _FORGIVEN_SECONDS else 1
            regrets.calm_until = now + patience(pool) * 2 ** min(regrets.count, _MAX_DOUBLINGS)
            regrets.drained_at = -math.inf

    def calm_until(self, pool: Pool) -> float:
        return self._regrets[pool.policy.metadata.uid].calm_until

    # Moves.

    @property
    def may_start_move(self) -> bool:
        """An eviction is proved against the free room, so every earlier replacement must have its node."""
        return all(move.replacement and move.replacement.bound for move in self._moves)

    def start_move(self, pod: Pod, why: Reason) -> Move:
        assert pod.owner  # or it would have had an obstacle
        self._moves.append(move := Move(pod, pod.owner))
        self.framework.decide(Evict(pod.snapshot(), self.cluster.names[pod.row], why))
        return move

    def _refused(self, event: EvictionRefused) -> None:
        for move in self._moves:
            if move.pod.uid == event.uid:
                move.refusal = event.message

    def has_left(self, move: Move) -> bool:
        return move.pod.terminating or self.cache.pod(move.pod.key, move.pod.uid) is None

    def is_done(self, move: Move) -> bool:
        """Whether the pod has a Ready replacement, or its owner no longer wants one."""
        if not self.has_left(move):
            return False
        owner = self.cache.owners.from_watch(move.pod.namespace, move.owner)
        if owner is None or (move.replacement and move.replacement.is_ready):
            return True
        return owner.job.has_ended if owner.job else len(self._ready.get(owner.uid, ())) >= owner.wanted

    def end_move(self, move: Move, rest_until: float = -math.inf, *, has_failed: bool = False) -> None:
        """The replacement is not moved until that time. After a failure, nor is any other of its replicas."""
        self._moves.remove(move)
        now = self.framework.now
        self._resting = {uid: until for uid, until in self._resting.items() if until > now}
        if has_failed:
            self._resting[move.owner.uid] = rest_until
        elif move.replacement:
            self._resting[move.replacement.uid] = rest_until


def _marked(pod: Pod, settings: Settings, now: float) -> Obstacle | None:
    """A no from anyone counts, whoever else says yes."""
    if settings.do_not_evict:
        return Obstacle(Unmovable.MARKED(names.DO_NOT_EVICT))
    if settings.complaints:  # It may be a misspelt no.
        return Obstacle(Unmovable.INVALID_ANNOTATION(settings.complaints[0]))
    if not pod.marks:
        return None
    said = {name: text.strip().lower() for name, text in pod.marks.items()}
    if said.get(marks.AUTOSCALER_SAFE, "true") != "true":
        return Obstacle(Unmovable.MARKED(f"{marks.AUTOSCALER_SAFE}: {said[marks.AUTOSCALER_SAFE][:16]}"))
    if marks.DESCHEDULER_NO in said:  # The descheduler reads no value.
        return Obstacle(Unmovable.MARKED(marks.DESCHEDULER_NO))
    for name in (marks.KARPENTER_NO, marks.KARPENTER_OLD_NO):
        if said.get(name, "false") != "false":
            until = math.inf
            with suppress(ValueError):  # A duration protects the pod for that long after its start.
                until = (moment(pod.started) or math.inf) + parse_go_duration(said[name])
            if now < until:
                return Obstacle(Unmovable.MARKED(name), until=until)
    return None


def _by_owner(pod: Pod, chain: Chain, settings: Settings) -> Reason | None:
    if pod.owner and (is_custom(pod.owner) or pod.owner.kind not in (*_REPLICATED, "Job")):
        return Unmovable.OTHER_CONTROLLER(pod.owner.kind)
    if not chain.owners:
        return Unmovable.NO_CONTROLLER()
    if chain.owners[0][1].names_node:
        return Unmovable.NODE_NAME(_workload_kind(chain))
    if (job := chain.job) is None:
        is_alone = chain.owners[0][1].wanted < 2 and not settings.safe_to_evict
        return Unmovable.LONE_REPLICA(_workload_kind(chain)) if is_alone else None
    if not job.survives_eviction:
        return Unmovable.JOB_WOULD_FAIL()
    if not job.has_checkpoints:
        return Unmovable.JOB_WOULD_LOSE_WORK()
    if any(each.kind == "JobSet" for each in chain.references):
        return Unmovable.GANG()
    has_deadline = settings.deferral and settings.deferral.deadline
    has_limit = any(owner.killed_at for _, owner in chain.owners)
    return Unmovable.JOB_DEADLINE() if has_deadline or has_limit else None


def _seconds_left(pod: Pod, chain: Chain, settings: Settings, now: float) -> float:
    """It errs on the short side. With no run time to go by, the usual guess of an hour is what is left."""
    if settings.longest_runtime is None:
        return settings.runtime
    owner = chain.owners[0][1]
    is_replacement = owner.job and owner.job.waves == 1 and pod.created > owner.created + _FIRST_PODS_SECONDS
    began = owner.created if is_replacement else moment(pod.started) or pod.created or now
    return max(began + settings.runtime - now, 0)


def _workload_kind(chain: Chain) -> str:
    """The kind that its user knows: a Deployment, and not its ReplicaSet."""
    references = chain.references
    return references[1].kind if references[0].kind == "ReplicaSet" and references[1:] else references[0].kind
