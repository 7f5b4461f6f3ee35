"""The operator's side of consolidation between a mock API server and a stand-in BMC. No engine step runs."""

import asyncio
import base64
import contextlib

import msgspec

from green_api import names
from green_api.kube import kinds
from green_api.objects.node import Node
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.consolidation import ReadPower, SetPower
from green_scheduler.operator.power.control import PowerControl
from tests.api.api_server import api_server, running
from tests.scheduler import builders
from tests.scheduler.consolidation.bmc import PASSWORD, USERNAME, serving_bmc

SECRETS, CONFIG_MAPS = (kind.path(f"{names.NAMESPACE}/") for kind in (kinds.SECRETS, kinds.CONFIG_MAPS))


class Rig:
    def __init__(self, api, client, bmc):
        self.api, self.client, self.bmc, self.engine = api, client, bmc, Engine()
        self.answers = asyncio.Queue()
        self.login_changed = asyncio.Event()
        self.power = PowerControl(
            client, self.engine, self.answers.put_nowait, names.NAMESPACE, self.login_changed.set
        )
        self.set_secret()
        self.set_redfish(urlTemplate=bmc.address("{node}"))

    def set_secret(self, hosts=None, kind="Opaque", **data):
        data = {"username": USERNAME, "password": PASSWORD} | data
        metadata = {
            "namespace": names.NAMESPACE,
            "annotations": {names.ALLOWED_HOSTS: hosts} if hosts else {},
        }
        encoded = {key: base64.b64encode(value.encode()).decode() for key, value in data.items()}
        self.api.put(SECRETS, "bmc", metadata=metadata, type=kind, data=encoded)

    def set_redfish(self, **redfish):
        spec = {"power": {"redfish": {"secretRef": {"name": "bmc"}, **redfish}}}
        self.policy = ConsolidationPolicy.model_validate({"metadata": {"name": "pool"}, "spec": spec})
        self.power.set_policies([self.policy])

    def set_node(self, name, state=None, power="On"):
        taints = [{"key": names.CLOSED, "value": state, "effect": "NoSchedule"}] if state else []
        node = self.api.put(kinds.NODES.path(), name, spec=builders.node(name, taints=taints)["spec"])
        self.engine.apply(msgspec.convert(node, Node))
        self.bmc.power[name] = power

    async def ask(self, node, request=None):
        self.power.ask(SetPower(node, "pool", request) if request else ReadPower(node, "pool"))
        return await self.answers.get()


@contextlib.asynccontextmanager
async def rigged(folder, tls=None):
    async with api_server(folder) as (api, client), serving_bmc(tls) as bmc:
        rig = Rig(api, client, bmc)
        async with running(rig.power.run()):
            yield rig
        assert rig.answers.empty(), "a question got a second answer"
