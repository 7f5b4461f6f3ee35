"""Writes what the engine makes of each custom resource into its status."""

import time
from functools import partial
from typing import NamedTuple

from green_api.kube.client import Client
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.times import format_time
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.events import Configured
from green_scheduler.operator.inputs.configuration import Steering
from green_scheduler.operator.inputs.zone_feeds import ZoneFeeds
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.status.report import Report
from green_scheduler.operator.status.zones import zone_report
from green_scheduler.operator.writers.rate_limiter import wait_for_flag
from green_scheduler.operator.writers.write_queue import WriteQueue

_REFRESH_SECONDS = 1.0


class _Written(NamedTuple):
    generation: int
    report: Report
    since: str  # when Ready last changed


class Statuses:
    def __init__(self, client: Client, lane: WriteQueue, engine: Engine, feeds: ZoneFeeds) -> None:
        self.configured = Configured()
        self._client = client
        self._lane = lane
        self._engine = engine
        self._feeds = feeds
        self._written: dict[str, _Written] = {}  # by UID

    async def run(self) -> None:
        while True:
            self._refresh(time.time())
            await wait_for_flag(self._feeds.changed, _REFRESH_SECONDS)

    def _refresh(self, now: float) -> None:
        policies, zones, profiles, _ = self.configured
        in_zone, described = self._engine.nodes_by_zone(), self._engine.nodes_by_profile()
        metrics.INTENSITY.clear()
        metrics.ZONE_READY.clear()
        reports: list[tuple[Steering, Report]] = [(policy, self._policy(policy)) for policy in policies]
        for zone in zones:
            name = zone.metadata.name
            if heard := self._feeds.latest.get(name):
                reports.append((zone, report := zone_report(zone, heard, in_zone[name], now)))
                metrics.ZONE_READY.labels(name).set(report.ready)
                if (intensity := heard.forecast.intensity.series.at(now)) is not None:
                    metrics.INTENSITY.labels(name).set(intensity)
        for profile in profiles:
            nodes = described[profile.metadata.name]
            reports.append(
                (profile, Report(True, "InForce", f"Describes {nodes} node(s).", {"nodes": nodes}))
            )
        self._written = {
            each.metadata.uid: self._write(each, report, now)
            for each, report in reports
            if self._engine.writes_status_in(each.metadata.namespace)
        }

    def _policy(self, policy: CarbonPolicy) -> Report:
        engine, spec = self._engine, policy.spec
        cluster_key = engine.cluster_policy_key
        if engine.is_paused:
            message = "The scheduler is paused, so nothing waits or is pinned. See: kubectl green status"
            return Report(True, "Paused", message, {})
        if policy.metadata.key == cluster_key:
            return Report(True, "InForce", "This is the cluster's policy.", {})
        if spec.mode == "Enforce" and engine.cluster_observes(policy.metadata.namespace):
            message = (
                f"The cluster's policy {cluster_key} says Observe, which overrules this one's Enforce "
                "unless its limits.enforceNamespaces lists this namespace."
            )
            return Report(True, "PartlyInForce", message, {})
        if spec.limits or spec.queue or spec.accounting:
            message = f"In force, except for limits, queue and accounting, which only {cluster_key} can set."
            return Report(True, "PartlyInForce", message, {})
        return Report(True, "InForce", "In force for the pods that it selects in this namespace.", {})

    def _write(self, resource: Steering, report: Report, now: float) -> _Written:
        metadata, status = resource.metadata, str(report.ready)
        if before := self._written.get(metadata.uid):
            if (before.generation, before.report) == (metadata.generation, report):
                return before
            since = before.since if before.report.ready == report.ready else None
        else:
            since = next(
                (c.last_transition_time for c in resource.status.conditions if c.status == status), None
            )
        since = since or format_time(now)
        patch = {"status": report.status(since, metadata.generation)}
        write = partial(self._client.patch, resource.api, metadata.key, patch, "status")
        self._lane.put((resource.api, metadata.key), write, metadata.namespace)
        return _Written(metadata.generation, report, since)
