"""Each node's record and its power, from closed to off and back.

The record is written before the step that it names, and each step is safe to take twice. So a process that
finds a record simply goes on from there. One rule guards the pods: once a shutdown may have been requested,
the node opens only after it has been seen off and has booted, or after it is clear that it will stay on.
"""

import heapq
import math
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from green_api.stored.nodes import ASLEEP, NodeRecord, State, pack_slices
from green_scheduler.core.cache.pools import Pool
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.consolidation import (
    DECISION_SECONDS,
    Going,
    Kept,
    NodeWriteFailed,
    PoolsConfigured,
    PowerKnown,
    ReadPower,
    SetNodeRecord,
    SetPower,
    Trouble,
)
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import Reason

# A shutdown is requested in the first three minutes, forced in the fourth, and given up after seven. So even
# a process that knows nothing of the requests never opens a node within three minutes of one.
_FORCE_FROM, _FORCE_UNTIL, _GIVE_UP = 180.0, 240.0, 420.0
# A BMC answers before it acts. A request is repeated only if this long has brought no change.
_REPEAT_SECONDS = 30.0
_ANSWER_SECONDS = 2 * DECISION_SECONDS
_RETRY_WRITE_SECONDS = 5.0
_FRESH_SECONDS = 30.0
_MIN_BOOT_LIMIT_SECONDS = 20.0
# After a setback a node is left alone for `after`, but at least a minute, and twice as long each time.
_MIN_REST_SECONDS, _MAX_DOUBLINGS = 60.0, 6
_BY_HAND_REST_SECONDS = 4 * 3600.0
# A Node goes NotReady within a minute of losing power. One that is Ready after this long has not lost it.
_STILL_READY_SECONDS = 600.0
_NODES_PER_TURN = 50

_Request = Literal["On", "Off", "ForceOff"]


@dataclass(slots=True)
class _Machine:
    """What this process knows of a node that has a record, or has had a setback."""

    due: float = math.inf
    why: Reason | None = None  # for the last write
    wanted: Reason | None = None  # why it must be opened again
    write: SetNodeRecord | None = None  # one that has not shown yet
    write_again_at: float = -math.inf

    power: str | None = None  # as it was last read in the present state
    error: str = ""  # of the last answer
    answered_at: float = -math.inf
    awaited_until: float = -math.inf  # in the future while a question is unanswered
    request: _Request | None = None  # the last in the present state
    requested_at: float = -math.inf
    may_shut_down: bool = True  # False only if we began this shutdown, and every request was refused
    could_shut_down: bool = True  # the same, before the last request
    was_down: bool = False  # whether it has been NotReady since it lost power

    trouble: Reason | None = None
    setbacks: int = 0
    rest_until: float = -math.inf


def _clamp(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)


class Machines(Plugin):
    def setup(self) -> None:
        self.framework.on(PowerKnown, self._power_known)
        self.framework.on(NodeWriteFailed, self._write_failed)
        self.framework.on(PoolsConfigured, self._pools_configured)
        self.changes = 0  # rises whenever a verdict may have changed
        self.records: dict[str, NodeRecord] = {}  # as the API server has them
        self._machines: dict[str, _Machine] = {}
        self._queue: list[tuple[float, str]] = []

    # What the other parts ask and tell.

    def record(self, name: str) -> NodeRecord | None:
        """The node's record, as it will be once our last write shows."""
        machine = self._machines.get(name)
        return machine.write.record if machine and machine.write else self.records.get(name)

    def closing(self) -> list[int]:
        """The rows of the nodes that we have closed, although that does not show yet."""
        writes = (machine.write for machine in self._machines.values() if machine.write)
        return [self.cluster.row_of[each.node] for each in writes if each.record and each.record.is_closed]

    def wanted(self) -> list[str]:
        """The nodes that are on their way back."""
        return [name for name in self.records if self._machines[name].wanted]

    def is_settled(self, name: str) -> bool:
        """Whether the node may take its next step out."""
        machine = self._machines.get(name)
        return machine is None or not (machine.write or machine.wanted)

    def why(self, name: str) -> Reason | None:
        machine = self._machines.get(name)
        return (machine.wanted or machine.why) if machine else None

    def trouble(self, name: str) -> Reason | None:
        machine = self._machines.get(name)
        is_current = machine and (name in self.records or self.framework.now < machine.rest_until)
        return machine.trouble if machine and is_current else None

    def rest(self, name: str, now: float) -> tuple[Reason, float] | None:
        """Why the node is left alone for now, and until when."""
        machine = self._machines.get(name)
        if machine and now < machine.rest_until and (why := machine.trouble or machine.why):
            return why, machine.rest_until
        return None

    def advance(self, name: str, state: State, pool: Pool, why: Reason) -> None:
        """Takes the node one step out."""
        if self.is_settled(name):
            machine = self._machines.setdefault(name, _Machine())
            self._write(name, machine, NodeRecord(state, pool.name, self.framework.now), why)
            if state == "Empty":
                machine.trouble, machine.setbacks = None, 0

    def bring_back(self, name: str, why: Reason) -> None:
        if (machine := self._machines.get(name)) and not machine.wanted:
            machine.wanted = why
            self.changes += 1
            self.tend_soon(name)

    def set_back(self, name: str, why: Reason, least: float = _MIN_REST_SECONDS) -> float:
        """Brings the node back, and leaves it alone until the time that this returns."""
        machine, pool = self._machines[name], self.cache.pools.pool_of(self.cluster.row_of[name])
        first_rest = max(pool.after if pool else 0, _MIN_REST_SECONDS)
        seconds = first_rest * 2 ** min(machine.setbacks, _MAX_DOUBLINGS)
        machine.setbacks += 1
        machine.rest_until = self.framework.now + max(seconds, least)
        machine.trouble = why if isinstance(why.code, Trouble) else None
        self.bring_back(name, why)
        return machine.rest_until

    def answers(self, name: str, pool: Pool) -> bool:
        """Whether the node's power can be controlled. Asks, unless that is freshly known.

        No pod is moved, and no node is switched off, on the word of a BMC that may not switch it on again.
        """
        machine = self._machines[name]
        if machine.power == "On" and self.framework.now < machine.answered_at + _FRESH_SECONDS:
            return not machine.error
        self._ask(name, machine, pool.name)
        return False

    def pods_of_workloads(self, row: int) -> list[Pod]:
        """The pods that need the node to be on. Even a DaemonSet's pod needs its kubelet in order to end."""
        return [pod for pod in self.cluster.pods[row].values() if not pod.belongs_to_node or pod.terminating]

    # What happens.

    def node_changed(self, row: int, node: Node | None) -> None:
        name = self.cluster.names[row]
        before, record = self.records.pop(name, None), node and node.record
        if record:
            self.records[name] = record
        elif node is None:
            self.changes += bool(self._machines.pop(name, None))
        if node is None or not (record or name in self._machines):
            return
        machine = self._machines.setdefault(name, _Machine())
        if record != before:
            self.changes += 1
            if record and record.state in ("PoweringOff", "Waking"):
                machine.power, machine.request, machine.error = None, None, ""
                machine.may_shut_down = not (machine.write and machine.write.record == record)
            machine.wanted = machine.wanted if record else None
        if machine.write and (record != before or record == machine.write.record):
            machine.write, machine.write_again_at = None, -math.inf
        # A node that is still shutting down may miss a heartbeat and recover, which is no sign of a boot.
        is_past_shutdown = bool(record and record.state in ("Off", "Waking"))
        machine.was_down = not node.is_ready or (machine.was_down and is_past_shutdown)
        self.tend_soon(name)

    def _pools_configured(self, event: PoolsConfigured) -> None:
        """The change may have mended an address or a login, so each failed BMC is tried again now."""
        for machine in self._machines.values():
            is_power = machine.trouble and machine.trouble.code in (Trouble.POWER, Trouble.WRONG_MACHINE)
            if is_power or machine.rest_until == math.inf:
                machine.trouble, machine.setbacks = None, 0
                machine.rest_until = machine.answered_at = -math.inf

    def _power_known(self, event: PowerKnown) -> None:
        if machine := self._machines.get(event.node):
            machine.power, machine.error = event.power or machine.power, event.error
            # Events carry no time, so the next turn stamps the answer.
            machine.answered_at, machine.awaited_until = math.inf, -math.inf
            if event.was_refused:
                machine.may_shut_down = machine.could_shut_down
            self.tend_soon(event.node)

    def _write_failed(self, event: NodeWriteFailed) -> None:
        if (machine := self._machines.get(event.node)) is None or (write := machine.write) is None:
            return
        machine.write, machine.write_again_at = None, self.framework.now + _RETRY_WRITE_SECONDS
        self._report(machine, trouble := Trouble.WRITE(event.message))
        if not (write.before and write.before.state in ASLEEP) and not machine.wanted:
            self.set_back(event.node, trouble)
        elif machine.wanted:
            self.cache.pools.set_failing(self.cluster.row_of[event.node])
        self.tend_soon(event.node)

    def tend_soon(self, name: str) -> None:
        self._tend_at(name, -math.inf)

    def tend_all(self) -> None:
        for name in self._machines:
            self.tend_soon(name)

    def _tend_at(self, name: str, time: float) -> None:
        if (machine := self._machines.get(name)) and time < machine.due:
            machine.due = time
            heapq.heappush(self._queue, (time, name))

    def next_wakeup(self) -> float:
        return self._queue[0][0] if self._queue else math.inf

    def step(self, now: float) -> None:
        for _ in range(_NODES_PER_TURN):
            if not self._queue or self._queue[0][0] > now:
                return
            time, name = heapq.heappop(self._queue)
            if (machine := self._machines.get(name)) and machine.due == time:
                machine.due, machine.answered_at = math.inf, min(machine.answered_at, now)
                again = now + _ANSWER_SECONDS  # in case of a defect
                with self.framework.faults.contained("consolidation", name):
                    again = self._tend(name, machine, now)
                self._tend_at(name, again)

    # One node's next step. Each of these returns when to look at it again, if no event comes first.

    def _tend(self, name: str, machine: _Machine, now: float) -> float:
        row = self.cluster.row_of[name]
        if now < machine.write_again_at:
            return machine.write_again_at
        machine.write = None
        if (node := self.cluster.nodes[row]) is None or (record := node.record) is None:
            machine.wanted = None
            return math.inf
        pool = self.cache.pools.by_name.get(record.policy) or self.cache.pools.pool_of(row)
        if not machine.wanted:
            self._note_if_wanted(node, record, pool)
        if record.state == "PoweringOff":
            return self._shut_down(node, record, machine, pool, now)
        if record.state == "Waking":
            return self._boot(node, record, machine, pool, now)
        if machine.wanted or pool is None:
            waking = NodeRecord("Waking", record.policy, now) if record.state == "Off" else None
            return self._write(name, machine, waking, machine.wanted or Kept.RELEASED())
        if record.state == "Off":
            return self._watch(node, record, machine, pool, now)
        return self._probe(name, record, machine, pool)

    def _note_if_wanted(self, node: Node, record: NodeRecord, pool: Pool | None) -> None:
        pools, row, state = self.cache.pools, self.cluster.row_of[node.name], record.state
        has_gone = state in ASLEEP or (state == "Empty" and not (pool and pool.has_power))
        if pool is None or pool is not pools.pool_of(row) or (state in ASLEEP and not pool.has_power):
            self.bring_back(node.name, Kept.RELEASED())
        elif why := pools.hands_off(pool) or untouchable(node, has_gone=has_gone):
            self.bring_back(node.name, why)
        elif not any(taint.key == record.taint.key for taint in node.taints):
            self.set_back(node.name, Kept.OPENED_BY_HAND(), _BY_HAND_REST_SECONDS)
        elif state == "Waking":
            self.bring_back(node.name, Kept.BOOTING())
        elif has_gone and not node.cordoned and (pods := self._needing_kubelet(row, record)):
            # A machine that is cordoned may be under repair, and no rollout must switch it on.
            self.bring_back(node.name, Kept.BOUND_POD(pods[0].key))

    def _needing_kubelet(self, row: int, record: NodeRecord) -> list[Pod]:
        """A DaemonSet that tolerates every taint gives even a node that is off a pod, and waits for it."""
        new = (
            pod for pod in self.cluster.pods[row].values() if pod.created >= record.since and not pod.started
        )
        return self.pods_of_workloads(row) or (list(new) if record.state == "Off" else [])

    def _probe(self, name: str, record: NodeRecord, machine: _Machine, pool: Pool) -> float:
        """Asks as soon as a node is unneeded, so that a dead BMC shows at once and the next node is tried."""
        if not pool.has_power or self.cache.policies.is_rescue:
            return math.inf
        if machine.answered_at < record.since:
            return self._ask(name, machine, pool.name) if record.state == "Unneeded" else math.inf
        if machine.error or machine.power != "On":
            # A node that runs, and whose BMC says that it does not, has some other machine's address.
            self.set_back(name, Trouble.POWER(machine.error or "it runs, but its BMC says that it is not on"))
        elif machine.trouble and machine.trouble.code is Trouble.POWER:
            self._report(machine, None)
        return math.inf

    def _shut_down(
        self, node: Node, record: NodeRecord, machine: _Machine, pool: Pool | None, now: float
    ) -> float:
        name, elapsed, policy = node.name, now - record.since, pool.name if pool else record.policy
        if now < machine.awaited_until:
            return machine.awaited_until
        if machine.power == "Off":
            machine.trouble, machine.setbacks = None, 0
            return self._write(name, machine, NodeRecord("Off", record.policy, now), Going.UNNEEDED())
        if machine.error:
            self._report(machine, Trouble.POWER(machine.error))
        if not machine.may_shut_down and (machine.error or machine.wanted):
            if not machine.wanted:
                self.set_back(name, Trouble.POWER(machine.error))
            return self._write(name, machine, None, machine.wanted or Trouble.POWER(machine.error))
        if elapsed >= _GIVE_UP and (machine.power or machine.error):
            if not node.is_ready:  # It is down, whatever its BMC says.
                return self._write(name, machine, NodeRecord("Off", record.policy, now), Going.UNNEEDED())
            self.set_back(name, machine.trouble or Trouble.STAYED_ON())
            return self._write(name, machine, None, machine.trouble or Trouble.STAYED_ON())
        if not any(taint.key == record.taint.key for taint in node.taints):
            return self._write(name, machine, record, Going.UNNEEDED())
        return self._ask_to_shut_down(name, machine, policy, elapsed)

    def _ask_to_shut_down(self, name: str, machine: _Machine, policy: str, elapsed: float) -> float:
        now = self.framework.now
        is_empty = not self.pods_of_workloads(self.cluster.row_of[name])
        if is_empty and machine.request is None and elapsed < _FORCE_FROM:
            return self._ask(name, machine, policy, "Off")
        if is_empty and machine.request == "Off" and _FORCE_FROM <= elapsed < _FORCE_UNTIL:
            return self._ask(name, machine, policy, "ForceOff")
        again = machine.answered_at + _clamp(elapsed / 8, 1, 15)
        return again if now < again else self._ask(name, machine, policy)

    def _watch(self, node: Node, record: NodeRecord, machine: _Machine, pool: Pool, now: float) -> float:
        """Reads a node that is off now and then, to learn of a dead BMC before the node is needed."""
        if (machine.power == "On" and not machine.error) or (machine.was_down and node.is_ready):
            self.set_back(node.name, Trouble.SWITCHED_ON(), _BY_HAND_REST_SECONDS)
            return math.inf
        is_said_off = machine.power == "Off" and not machine.error
        if is_said_off and node.is_ready and machine.answered_at >= record.since + _STILL_READY_SECONDS:
            # Some other machine has gone off in its place, and waking this node switches that one on again.
            self.set_back(node.name, Trouble.WRONG_MACHINE(), math.inf)
            return math.inf
        self._report(machine, Trouble.POWER(machine.error) if machine.error else None)
        if self.cache.policies.is_rescue:
            return math.inf
        again = machine.answered_at + _clamp(pool.after, 5, 600)
        return again if now < again else self._ask(node.name, machine, pool.name)

    def _boot(
        self, node: Node, record: NodeRecord, machine: _Machine, pool: Pool | None, now: float
    ) -> float:
        """A Node goes on saying Ready for most of a minute after it has lost power, so Ready is no proof."""
        name, elapsed, policy = node.name, now - record.since, pool.name if pool else record.policy
        boot, is_on = pool.boot_seconds if pool else 0.0, machine.power == "On"
        has_restarted = machine.was_down or (
            node.ready_since >= record.since and (is_on or bool(machine.error))
        )
        if node.is_ready and (has_restarted or (is_on and elapsed >= boot)):
            if not (machine.trouble and machine.trouble.code in (Trouble.SWITCHED_ON, Trouble.WRONG_MACHINE)):
                self._report(machine, None)
            return self._write(name, machine, None, Kept.BOOTED())
        limit = max(2 * boot, _MIN_BOOT_LIMIT_SECONDS)
        if machine.error or elapsed >= limit:
            self._report(machine, Trouble.POWER(machine.error) if machine.error else Trouble.NOT_BACK())
            self.cache.pools.set_failing(self.cluster.row_of[name])
        again = machine.answered_at + (
            _clamp(elapsed / 2, 5, 120) if machine.error else _clamp(elapsed / 4, 1, 300)
        )
        is_stale = now >= machine.requested_at + _REPEAT_SECONDS
        if machine.request is None or (now >= again and (machine.error or (is_stale and not is_on))):
            again = self._ask(name, machine, policy, "On")
        elif now >= again:
            again = self._ask(name, machine, policy)
        return min(time for time in (again, record.since + boot, record.since + limit) if time > now)

    def _ask(self, name: str, machine: _Machine, policy: str, request: _Request | None = None) -> float:
        """One question at a time, so that each answer is newer than every request before it."""
        if (now := self.framework.now) >= machine.awaited_until:
            machine.awaited_until = now + _ANSWER_SECONDS
            machine.could_shut_down = machine.may_shut_down
            if request:
                machine.request, machine.requested_at, machine.may_shut_down = request, now, True
            self.framework.decide(SetPower(name, policy, request) if request else ReadPower(name, policy))
        return machine.awaited_until

    def _write(self, name: str, machine: _Machine, record: NodeRecord | None, why: Reason) -> float:
        before = self.records.get(name)
        if record and record.state in ASLEEP:  # Its slices may go, and a successor must know what it offers.
            slices = (before and before.slices) or pack_slices(self.cache.node_slices.specs(name).values())
            record = replace(record, slices=slices)
        machine.write, machine.why = SetNodeRecord(name, before, record, why), why
        machine.write_again_at = self.framework.now + DECISION_SECONDS + _RETRY_WRITE_SECONDS
        self.framework.decide(machine.write)
        self._tend_at(name, machine.write_again_at)
        return machine.write_again_at

    def _report(self, machine: _Machine, trouble: Reason | None) -> None:
        self.changes += trouble != machine.trouble
        machine.trouble = trouble


def untouchable(node: Node, *, has_gone: bool = False) -> Reason | None:
    """Why the node is not ours to take.

    Once it `has_gone`, to sleep or to an autoscaler, a cordon or its being NotReady does not bring it back.
    """
    if node.is_control_plane:
        return Kept.CONTROL_PLANE()
    if node.keep_mark:
        return Kept.MARKED(node.keep_mark)
    if has_gone:
        return None
    if node.cordoned:
        return Kept.CORDONED()
    if node.is_being_removed:
        return Kept.BEING_REMOVED()
    return None if node.is_ready else Kept.NOT_READY()
