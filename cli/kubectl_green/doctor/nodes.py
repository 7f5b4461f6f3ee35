"""Checks the nodes' zones, and a sample of their agents and sensors."""

import math
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping

from green_api import names
from green_api.kube import kinds
from green_api.objects.node import Node
from green_api.objects.pod import Pod
from green_api.readings import Health, Reading
from green_api.resources.grid_zone import GridZone
from kubectl_green.agents import NO_AGENT, Agents, NoReading
from kubectl_green.cluster import UnavailableError
from kubectl_green.doctor.finding import Finding, Patient
from kubectl_green.formatting import counted, first_few, sentence
from kubectl_green.top.nodes import zones_of

_MAX_READ = 100
_RELEASE_TAG = re.compile(r":v?([0-9]+\.[0-9]+\.[0-9]+)(@|$)")
_SENSOR_ADVICE = {
    "denied": "Run the agent as root with the host's /sys, as the chart does.",
    "failing": "Its readings are left out meanwhile. See: {logs}",
}


async def nodes(patient: Patient) -> AsyncIterator[Finding]:
    every, _ = await patient.cluster.list(kinds.NODES, Node)
    if not every:
        yield Finding("warning", "The cluster has no nodes.", "Add one; no pod can run until then.")
        return
    try:
        zones, _ = await patient.cluster.list(kinds.GRID_ZONES, GridZone)
    except UnavailableError:
        zones = []  # the check of the zones says why
    zone_of = zones_of(every, zones)
    if zones and (outside := [node.metadata.name for node in every if node.metadata.name not in zone_of]):
        advice = "Add a GridZone with no nodeSelector, which takes all that the others leave."
        yield Finding("warning", f"No GridZone covers {first_few(outside)}.", advice)

    sample = every[:: math.ceil(len(every) / _MAX_READ)]
    agents = await Agents.find(patient.cluster, sample)
    readings = await agents.read()
    heard = {node: reading for node, reading in readings.items() if isinstance(reading, Reading)}
    if heard:
        yield Finding("ok", f"Agents answer on {len(heard)} of {counted(len(sample), 'node')}.")
    if len(sample) < len(every):
        yield Finding("unchecked", f"Only a sample of {len(sample)} nodes was asked for readings.")
    unread = {node: why for node, why in readings.items() if isinstance(why, NoReading)}
    for finding in (
        *_unread(patient, unread, agents.pods),
        *_sensors(patient, heard),
        *_skew(patient, agents.pods),
    ):
        yield finding


def _unread(patient: Patient, unread: Mapping[str, NoReading], pods: Mapping[str, Pod]) -> Iterator[Finding]:
    if hidden := next((why for why in unread.values() if why.is_hidden), None):
        yield Finding("unchecked", sentence(f"agents were not read: {hidden.why}"))
    if bare := [node for node, why in unread.items() if why is NO_AGENT]:
        advice = "It is optional. To have one, check the chart's agent.enabled, nodeSelector and tolerations."
        yield Finding(
            "warning",
            f"No agent runs on {first_few(bare)}, so energy is estimated and nothing is pinned.",
            advice,
        )
    silent = [node for node, why in unread.items() if why is not NO_AGENT and not why.is_hidden]
    if walled := [node for node in silent if _is_ready(pods.get(node))]:
        message = (
            f"The agent is Ready on {first_few(walled)}, but the API server cannot reach it, nor can `top`."
        )
        yield Finding(
            "warning", message, "Add the API server's address to the chart's networkPolicy.readers."
        )
    if dead := [node for node in silent if node not in walled]:
        message = f"No reading from {first_few(dead)}. On {dead[0]}, {unread[dead[0]].why}."
        advice = f"Check the node's {names.AGENT_URL}, if it has one, and: {patient.logs('green-agent')}"
        yield Finding("fault", message, advice)


def _is_ready(pod: Pod | None) -> bool:
    ready = pod.status.condition("Ready") if pod else None
    return ready is not None and ready.status == "True"


def _sensors(patient: Patient, readings: Mapping[str, Reading]) -> Iterator[Finding]:
    """An absent sensor is no fault: a virtual machine has hardly any."""
    ailing = defaultdict[tuple[str, Health], list[str]](list)
    for node, reading in readings.items():
        for sensor, health in reading.sensors.items():
            if health in _SENSOR_ADVICE:
                ailing[sensor, health].append(node)
    for (sensor, health), where in sorted(ailing.items()):
        why = readings[where[0]].sensor_messages.get(sensor, "")[:300]
        message = sentence(f"The sensor {sensor} is {health} on {first_few(where)}" + f": {why}" * bool(why))
        yield Finding("warning", message, _SENSOR_ADVICE[health].format(logs=patient.logs("green-agent")))
    if readings:
        warm = sum(
            any(cpu.temperature_celsius is not None for cpu in each.cpus) for each in readings.values()
        )
        metered = sum(each.power is not None and each.power.watts is not None for each in readings.values())
        yield Finding("ok", f"Temperatures are measured on {warm} of those, and power on {metered}.")
    if static := [node for node, reading in readings.items() if reading.cpu_manager_policy == "static"]:
        yield Finding(
            "ok", f"Nothing is pinned on {first_few(static)}, where the kubelet's CPU manager is static."
        )


def _skew(patient: Patient, pods: Mapping[str, Pod]) -> Iterator[Finding]:
    """By the images' tags, where those are releases."""
    tags = {
        node: tag[1]
        for node, pod in pods.items()
        for container in pod.spec.containers[:1]
        if (tag := _RELEASE_TAG.search(container.image))
    }
    wanted = patient.leader.version
    if wanted and (others := [f"{tag} on {node}" for node, tag in tags.items() if tag != wanted]):
        namespace = patient.cluster.scheduler_namespace
        advice = f"Finish the upgrade: kubectl rollout status -n {namespace} daemonset/green-agent"
        yield Finding("warning", f"The scheduler is {wanted}, but the agent is {first_few(others)}.", advice)
