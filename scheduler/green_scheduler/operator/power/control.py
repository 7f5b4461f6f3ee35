"""Carries out ReadPower and SetPower, and gives each exactly one answer.

A node's address is stored before its shutdown is recorded, and is used until the node is open again. So no
edit or deletion of the policy can strand a node that is off, or send its shutdown to another machine.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from uuid import UUID

import msgspec

from green_api import names
from green_api.defects import DEFECTS, LogLimit
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.objects.meta import Metadata, Part
from green_api.objects.node import Node
from green_api.objects.pod import Pod
from green_api.resources.consolidation_policy import ConsolidationPolicy, Power
from green_api.stored.nodes import ASLEEP, PowerAddress
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.consolidation import DECISION_SECONDS, PowerKnown, ReadPower, SetPower
from green_scheduler.core.model.events import Event
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.persistence.pools import AddressStore
from green_scheduler.operator.power.driver import Driver, DriverContext, PowerError, PowerState, Request
from green_scheduler.operator.power.metal3 import Metal3Driver
from green_scheduler.operator.power.redfish import RedfishDriver
from green_scheduler.operator.writers.rate_limiter import Slots

log = logging.getLogger(__name__)

# By the field of a policy's `power` that configures each.
DRIVERS: dict[str, Callable[[DriverContext], Driver]] = {"redfish": RedfishDriver, "metal3": Metal3Driver}

# A question that stalls gives up its slot, so a slow BMC delays no other.
_SLOTS = 32
_MAX_MESSAGE = 400


class _NodeInfo(Part):
    system_uuid: str = msgspec.field(default="", name="systemUUID")


class _Status(Part):
    node_info: _NodeInfo = msgspec.field(default_factory=_NodeInfo)


class _NodeOnMachine(Part):
    metadata: Metadata
    status: _Status = msgspec.field(default_factory=_Status)


@dataclass
class _Question:
    node: str
    policy: str
    request: Request | None  # None only reads
    was_sent: bool = False


class PowerControl:
    def __init__(
        self,
        client: Client,
        engine: Engine,
        apply: Callable[[Event], None],
        namespace: str,
        login_changed: Callable[[], None] = lambda: None,
    ) -> None:
        self.addresses = AddressStore(client, engine, namespace)
        self._client, self._engine, self._apply = client, engine, apply
        self._context = DriverContext(client, namespace, engine.node_names, login_changed=login_changed)
        self._drivers = {name: make(self._context) for name, make in DRIVERS.items()}
        self._questions: asyncio.Queue[_Question] = asyncio.Queue()
        self._read_slots, self._switch_slots = Slots(_SLOTS), Slots(_SLOTS)  # No wake waits behind reads.
        self._log_limit = LogLimit()

    def set_policies(self, policies: Iterable[ConsolidationPolicy]) -> None:
        self._context.policies = {policy.metadata.name: policy for policy in policies}

    def ask(self, decision: ReadPower | SetPower) -> None:
        request = decision.power if isinstance(decision, SetPower) else None
        self._questions.put_nowait(_Question(decision.node, decision.policy, request))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._answer(await self._questions.get()))

    async def problem(self, policy: ConsolidationPolicy) -> str | None:
        """Why none of the policy's nodes can be switched, such as a missing Secret."""
        try:
            if power := policy.spec.power:
                await self._driver_for(power).check(power)
        except PowerError as error:
            return str(error)
        except ApiError as error:
            return None if error.transient else str(error)
        return None

    async def prepare_shutdown(self, node: str, policy: str) -> PowerAddress:
        """Stores the node's address as the policy now gives it. Raises PowerError or ApiError."""
        address = await self._locate(node, policy)
        if not await self.addresses.keep(node, address):
            raise PowerError("its address could not be stored; the scheduler's log says why")
        return address

    async def prepare_opening(self, node: str) -> None:
        """Makes sure that no order of ours will yet switch the node off. Raises PowerError or ApiError."""
        if address := self.addresses.get(node):
            await self._driver(address).withdraw(address)

    async def _answer(self, question: _Question) -> None:
        node, request = question.node, question.request
        slots = self._switch_slots if request else self._read_slots
        try:
            async with asyncio.timeout(DECISION_SECONDS):
                await slots.acquire()
                with slots.held():
                    answer = PowerKnown(node, await self._ask(question))
        except Exception as error:
            was_refused = not question.was_sent or (isinstance(error, PowerError) and error.was_refused)
            answer = PowerKnown(node, None, _explain(node, error), was_refused and request is not None)
            if self._log_limit.allows(node):
                log.warning("cannot control the power of %s: %s", node, answer.error)
        else:
            if question.was_sent:
                log.info("asked for %s to be switched %s", node, request)
        metrics.POWER_REQUESTS.labels(request or "Read", "failed" if answer.error else "ok").inc()
        self._apply(answer)

    async def _ask(self, question: _Question) -> PowerState:
        """The address that switched a node off comes first. But the policy may have a newer one."""
        node, request = question.node, question.request
        stored = self.addresses.get(node) if self._is_asleep(node) else None
        if request in ("Off", "ForceOff"):
            return await self._send(question, stored or await self.prepare_shutdown(node, question.policy))
        if stored is None:
            return await self._send(question, await self._locate(node, question.policy))
        try:
            state = await self._send(question, stored)
        except (PowerError, ApiError):
            if newer := await self._newer_address(question, stored):
                return await self._send(question, newer)
            raise
        # If it was on before we woke it, the old address may have passed to another machine.
        if request == state == "On" and (newer := await self._newer_address(question, stored)):
            return await self._send(question, newer)
        return state

    async def _newer_address(self, question: _Question, stored: PowerAddress) -> PowerAddress | None:
        try:
            address = await self._locate(question.node, question.policy)
        except (PowerError, ApiError):
            return None
        return None if address == stored else address

    async def _send(self, question: _Question, address: PowerAddress) -> PowerState:
        async def permit(uuid: str | None) -> None:
            if question.request != "On" and uuid:
                await self._check_machine(question.node, uuid)
            # The lease comes before the check too, since waiting for it would leave the check out of date.
            await self._client.until_may_write()
            if question.request != "On":
                await self._check_still_empty(question.node)
                await self._client.until_may_write()
            question.was_sent = True

        driver = self._driver(address)
        return await (
            driver.switch(address, question.request, permit) if question.request else driver.read(address)
        )

    async def _check_machine(self, name: str, uuid: str) -> None:
        """Refuses to switch off a machine that is another node's, as after two addresses were swapped.

        Some BMCs give a UUID that their host does not know. So one that matches no node proves nothing.
        """
        if not (spellings := _spellings(uuid)):
            return
        node = msgspec.json.decode(await self._client.get(kinds.NODES, name), type=_NodeOnMachine)
        if node.status.node_info.system_uuid.lower() in ("", *spellings):
            return
        async for other in self._client.items(kinds.NODES.path(), _NodeOnMachine):
            if other.status.node_info.system_uuid.lower() in spellings:
                raise PowerError(f"its address is that of the node {other.metadata.name}, by the BMC's UUID")

    async def _check_still_empty(self, name: str) -> None:
        """The last check before a node loses power. It asks the API server, since a watch may lag."""
        node = msgspec.json.decode(await self._client.get(kinds.NODES, name), type=Node)
        if not any((each.key, each.value) == (names.CLOSED, "PoweringOff") for each in node.spec.taints):
            raise PowerError("it is no longer closed for a shutdown")
        running = f"spec.nodeName={name},status.phase!=Succeeded,status.phase!=Failed"
        async for pod in self._client.items(kinds.PODS.path(), Pod, fieldSelector=running):
            owner = pod.metadata.controller
            if owner is None or owner.kind not in ("DaemonSet", "Node"):
                raise PowerError(f"the pod {pod.metadata.key} is on it")

    async def _locate(self, node: str, policy: str) -> PowerAddress:
        found = self._context.policies.get(policy)
        if found is None or (power := found.spec.power) is None:
            raise PowerError("no ConsolidationPolicy gives its address, and none is stored")
        return await self._driver_for(power).locate(power, node)

    def _driver_for(self, power: Power) -> Driver:
        for name, driver in self._drivers.items():
            if getattr(power, name):
                return driver
        raise PowerError("the policy's power names no driver that this version can read")

    def _driver(self, address: PowerAddress) -> Driver:
        if driver := self._drivers.get(address.driver):
            return driver
        raise PowerError(f"it was switched off by {address.driver}, which this version lacks")

    def _is_asleep(self, node: str) -> bool:
        return (record := self._engine.node_records().get(node)) is not None and record.state in ASLEEP


def _spellings(uuid: str) -> tuple[str, ...]:
    """Firmware and the kernel may disagree on the byte order of a UUID's first three fields."""
    try:
        return str(UUID(uuid)), str(UUID(bytes_le=UUID(uuid).bytes))
    except ValueError:
        return ()


def _explain(node: str, error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"there was no answer within {DECISION_SECONDS:g} s"
    if isinstance(error, PowerError | ApiError):
        return str(error)[:_MAX_MESSAGE]
    DEFECTS.report("power", node, error)
    return f"the scheduler failed on it ({type(error).__name__})"
