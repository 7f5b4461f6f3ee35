"""Writes the status of each CarbonPolicy, GridZone and PowerProfile, whenever it changes."""

import math
import time
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from green_api.kube.client import Client
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.resources.grid_zone import GridZone, Price
from green_api.resources.power_profile import PowerProfile
from green_api.resources.windows import unknown_time_zone
from green_api.times import format_time, parse_time
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.bounds import BoundState, BoundStatus
from green_scheduler.core.model.events import Configured
from green_scheduler.core.model.series import EMPTY, HOUR, Series, between, hourly, is_empty, step_end
from green_scheduler.forecast.history import Answer, PriceAnswer
from green_scheduler.forecast.zone_forecaster import ZoneForecast
from green_scheduler.grid.source import Fault
from green_scheduler.operator.inputs.configuration import ConfigResource
from green_scheduler.operator.inputs.opencost import OpenCostFeed
from green_scheduler.operator.inputs.price_feeds import PriceFeeds
from green_scheduler.operator.inputs.zone_feeds import FeedState, ZoneFeeds
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.status import bounds
from green_scheduler.operator.writers.rate_limiter import wait_for_flag
from green_scheduler.operator.writers.write_queue import WriteQueue

_REFRESH_SECONDS = 1.0
_WITHOUT_DATA = "pods do not wait for this zone, and its nodes count as typical"
_WITHOUT_PRICE = "costs leave out the electricity, and say so"
_HOURS_SHOWN = 48
_MAX_STEPS_SHOWN = 100


class Priced(NamedTuple):
    """The Priced condition. It stands apart from Ready, since no pod's start depends on a price."""

    ready: bool
    reason: str
    message: str


class Report(NamedTuple):
    """The Ready condition, and the status's other fields."""

    ready: bool
    reason: str
    message: str
    fields: dict[str, Any]
    priced: Priced | None = None


class Written(NamedTuple):
    generation: int
    report: Report
    since: dict[tuple[str, str], str]  # when each condition took its status, by both


class StatusWriter(NamedTuple):
    client: Client
    queue: WriteQueue

    def write(
        self,
        resource: ConfigResource | CarbonAwareScaler | ConsolidationPolicy,
        report: Report,
        before: Written | None,
        now: float,
    ) -> Written:
        """Queues the status. `before` is what this leader last wrote of it, if anything."""
        metadata, conditions = resource.metadata, []
        standing: dict[tuple[str, str], str] = {
            (each.type, each.status): each.last_transition_time for each in resource.status.conditions
        }
        written = Written(metadata.generation, report, {})
        for kind, part in (("Ready", report), ("Priced", report.priced)):
            if part:
                key = kind, str(part.ready)
                written.since[key] = (before.since if before else standing).get(key) or format_time(now)
                conditions.append(
                    {
                        "type": kind,
                        "status": str(part.ready),
                        "reason": part.reason,
                        "message": part.message,
                        "lastTransitionTime": written.since[key],
                        "observedGeneration": metadata.generation,
                    }
                )
        patch = {"status": report.fields | {"conditions": conditions}}
        send = partial(self.client.patch, resource.api, metadata.key, patch, "status")
        self.queue.put((resource.api, metadata.key), send, metadata.namespace)
        return written


class Statuses:
    def __init__(
        self,
        client: Client,
        queue: WriteQueue,
        engine: Engine,
        feeds: ZoneFeeds,
        prices: PriceFeeds,
        opencost: OpenCostFeed,
        bounded: Mapping[str, BoundStatus],
    ) -> None:
        self.configured = Configured()
        self.zone_reports: list[tuple[GridZone, Report]] = []
        self._writer = StatusWriter(client, queue)
        self._engine = engine
        self._feeds = feeds
        self._prices = prices
        self._opencost = opencost
        self._bounded = bounded  # by node
        self._written: dict[str, Written] = {}  # by UID

    async def run(self) -> None:
        while True:
            self._refresh(time.time())
            await wait_for_flag(self._feeds.changed, _REFRESH_SECONDS)

    def _refresh(self, now: float) -> None:
        policies, zones, profiles, _ = self.configured
        in_zone, described = self._engine.nodes_by_zone(), self._engine.nodes_by_profile()
        for gauge in (metrics.INTENSITY, metrics.ZONE_READY, metrics.PRICE, metrics.PRICED):
            gauge.clear()
        reports: list[tuple[ConfigResource, Report]] = [
            (policy, self._policy(policy)._replace(priced=self._node_prices(policy))) for policy in policies
        ]
        for zone in zones:
            name = zone.metadata.name
            if feed := self._feeds.latest.get(name):
                report = zone_report(
                    zone, feed, in_zone[name], now, self._engine.complaint_about_workers(name)
                )
                report = self._with_price(zone, report, now)
                reports.append((zone, report))
                metrics.ZONE_READY.labels(name).set(report.ready)
                if (intensity := feed.forecast.intensity.series.at(now)) is not None:
                    metrics.INTENSITY.labels(name).set(intensity)
        self.zone_reports = [(each, report) for each, report in reports if isinstance(each, GridZone)]
        bounded = bounds.by_profile(self._bounded)
        for profile in profiles:
            name = profile.metadata.name
            report = _profile_report(profile, described.get(name), bounded.get(name, {}))
            if not self._is_catching_up(profile, report):
                reports.append((profile, report))
        for resource, report in reports:
            if report.priced:
                metrics.PRICED.labels(type(resource).__name__, resource.metadata.name).set(
                    report.priced.ready
                )
        self._written = {
            each.metadata.uid: self._write(each, report, now)
            for each, report in reports
            if self._engine.writes_status_in(each.metadata.namespace)
        }

    def _is_catching_up(self, profile: PowerProfile, report: Report) -> bool:
        """Whether the status must stand for now, as it does until a new leader has heard from the agents."""
        if profile.spec.limits and self._engine.is_reviewing_bounds:
            return True
        generation, conditions = profile.metadata.generation, profile.status.conditions
        is_known = any(each.observed_generation == generation for each in conditions)
        is_pending = report.reason == BoundState.Pending.name
        return is_pending and is_known and profile.metadata.uid not in self._written

    def _with_price(self, zone: GridZone, report: Report, now: float) -> Report:
        name, spec = zone.metadata.name, zone.spec.price
        signal = self._engine.zone_price(name)
        per_kwh = signal.at(now) if signal else None
        known = signal.covering(now, now) if signal and spec and spec.is_fetched else EMPTY
        fields = {
            "pricePerKwh": rounded(per_kwh, 6),
            "currency": spec and spec.currency_code,
            "priceUntil": None if is_empty(known) else format_time(known.edges.item(-1)),
            "priceCredit": spec and spec.credit,
        }
        if spec and per_kwh is not None:
            metrics.PRICE.labels(name, spec.currency_code).set(per_kwh)
        priced = _zone_priced(spec, self._prices.latest.get(name), per_kwh is not None) if spec else None
        return report._replace(fields=report.fields | fields, priced=priced)

    def _node_prices(self, policy: CarbonPolicy) -> Priced | None:
        """Reports on OpenCost, for a cluster policy whose Prometheus has been asked."""
        fault, prices = self._opencost.fault, self._opencost.known.prices
        if policy.metadata.key != self._engine.cluster_policy_key or not (fault or prices):
            return None
        if fault:
            meanwhile = "OpenCost's last prices are in use" if prices else "no price is OpenCost's"
            return Priced(False, fault.reason, f"{fault.message}; {meanwhile}.")
        nodes = self._engine.node_names()
        if not (count := sum(name in prices for name in nodes)):
            message = (
                f"OpenCost prices none of this cluster's nodes, only others, such as {min(prices)[:63]}."
            )
            return Priced(False, "OtherNodes", message)
        return Priced(True, "InForce", f"OpenCost has a price for {count} of {len(nodes)} node(s).")

    def _policy(self, policy: CarbonPolicy) -> Report:
        engine, spec = self._engine, policy.spec
        cluster_key = engine.cluster_policy_key
        if engine.is_paused:
            message = "The scheduler is paused, so nothing waits or is pinned. See: kubectl green status"
            return Report(True, "Paused", message, {})
        if engine.reports_only and spec.mode == "Enforce":
            message = "This installation only reports, so the policy is observed, and not enforced."
            return Report(True, "PartlyInForce", message, {})
        if policy.metadata.key == cluster_key:
            return Report(True, "InForce", "This is the cluster's policy.", {})
        if spec.mode == "Enforce" and engine.cluster_observes(policy.metadata.namespace):
            message = (
                f"The cluster's policy {cluster_key} says Observe, which overrules this one's Enforce "
                "unless its limits.enforceNamespaces lists this namespace."
            )
            return Report(True, "PartlyInForce", message, {})
        if spec.limits or spec.queue or spec.accounting or spec.prometheus or spec.dispatch or spec.network:
            fields = "limits, queue, accounting, prometheus, dispatch and network"
            message = f"In force, except for {fields}, which only {cluster_key} can set."
            return Report(True, "PartlyInForce", message, {})
        return Report(True, "InForce", "In force for the pods that it selects in this namespace.", {})

    def _write(self, resource: ConfigResource, report: Report, now: float) -> Written:
        before = self._written.get(resource.metadata.uid)
        if before and (before.generation, before.report) == (resource.metadata.generation, report):
            return before
        return self._writer.write(resource, report, before, now)


def _profile_report(profile: PowerProfile, described: int | None, bounded: bounds.Statuses) -> Report:
    """`described` is None for a profile that states only limits."""
    describes = "" if described is None else f"Describes {described} node(s). "
    fields = {"nodes": len(bounded) if described is None else described, "boundedNodes": None}
    if not profile.spec.limits:
        return Report(True, "InForce", describes.strip(), fields)
    ready, reason, message, held = bounds.summary(bounded)
    return Report(ready, reason, describes + message, fields | {"boundedNodes": held})


def zone_report(
    zone: GridZone, state: FeedState, nodes: int, now: float, complaint: str | None = None
) -> Report:
    forecast, result = state
    fields = _fields(zone, forecast, now) | {"nodes": nodes}
    has_present = fields["gramsPerKwh"] is not None
    if isinstance(result, Fault):
        meanwhile = "the last good data is in use" if has_present else _WITHOUT_DATA
        return Report(False, result.reason, f"{result.message}; {meanwhile}.", fields)
    if not has_present:
        message = "; ".join(filter(None, (_staleness(result), result.caveat, _WITHOUT_DATA)))
        return Report(False, "NoCurrentData", f"{message}.", fields)
    supplies = f"Supplies {nodes} node(s)"
    if clusters := zone.spec.clusters:
        supplies += f" and {len(clusters)} worker cluster(s)"
    if caveats := ", and ".join(filter(None, (result.caveat, complaint))):
        return Report(True, "PartlyInForce", f"{supplies}, but {caveats}.", fields)
    return Report(True, "InForce", f"{supplies}.", fields)


def _zone_priced(spec: Price, result: PriceAnswer | Fault | None, has_present: bool) -> Priced | None:
    """Returns None while the source has yet to answer."""
    meanwhile = "the last good prices are in use" if has_present else _WITHOUT_PRICE
    if isinstance(result, Fault):
        return Priced(False, result.reason, f"{result.message}; {meanwhile}.")
    if has_present:
        return Priced(True, "InForce", f"Electricity has a {spec.kind} price in {spec.currency_code}.")
    if result:
        first, last = map(format_time, result.prices.edges[[0, -1]].tolist())
        message = f"The prices, from {first} to {last}, have none for the present; {meanwhile}."
        return Priced(False, "NoCurrentData", message)
    if spec.time_of_use and (name := unknown_time_zone(spec.time_of_use.windows)):
        return Priced(
            False, "UnknownTimeZone", f"The scheduler does not know the time zone {name}; {meanwhile}."
        )
    if not spec.is_fetched:
        return Priced(False, "Unsupported", f"This version does not know that kind of price; {meanwhile}.")
    return None


def _fields(zone: GridZone, forecast: ZoneForecast, now: float) -> dict[str, Any]:
    intensity = forecast.intensity
    grams, until = intensity.series.at(now), intensity.forecast_until(now)
    return {
        "gramsPerKwh": rounded(grams, 2),
        "observedAt": None if grams is None else format_time(_observed_at(zone, forecast, now)),
        "renewablePercent": rounded(forecast.renewable.series.at(now), 1),
        "signal": "Marginal" if zone.spec.source.is_marginal else "Average",
        "forecastSource": intensity.forecast_source(now),
        "forecastUntil": until and format_time(until),
        "forecastErrorPercent": rounded(forecast.memory.accuracy.percent, 1),
        "forecast": _forecast_steps(between(intensity.series, end=until), now) if until else None,
        "historyHours": int(forecast.history_seconds / HOUR),
        "credit": zone.spec.source.credit,
    }


def _forecast_steps(series: Series, now: float) -> list[dict[str, object]]:
    """Lists the next two days of the forecast. An entry without a value marks a gap, or the end.

    The list begins and ends at a step or a whole hour, so that the status does not change every second.
    """
    hour = now - now % HOUR
    start = step_end(series, now) if series.at(now) is None else max(series.since(now), hour)
    ahead = between(series, start, hour + (_HOURS_SHOWN + 1) * HOUR)
    if not len(ahead.values):
        return []
    if len(ahead.values) > _MAX_STEPS_SHOWN:
        ahead = hourly(ahead)
    return [
        {"time": format_time(edge)} | ({} if math.isnan(grams) else {"gramsPerKwh": round(grams, 1)})
        for edge, grams in zip(ahead.edges.tolist(), [*ahead.values.tolist(), math.nan], strict=True)
    ]


def _observed_at(zone: GridZone, forecast: ZoneForecast, now: float) -> float:
    """Returns when the value that is in use now began. For a held value, this shows how old it is."""
    if zone.spec.source.fixed:
        return parse_time(zone.metadata.creation_timestamp)
    stated = forecast.intensity.stated
    if stated.at(now) is not None:
        return stated.since(now)
    return float(forecast.memory.history.intensity.actual.edges[-2:][0])  # a held value shows its age


def _staleness(answer: Answer) -> str:
    first, last = answer.intensity.known.edges[[0, -1]]
    return f"The data, from {format_time(first)} to {format_time(last)}, has no intensity for the present"


def rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(float(value), digits) + 0.0  # Adding zero turns -0.0 into 0.0.
