"""The scheduler's Prometheus metrics."""

import time
from functools import partial
from typing import get_args

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, Counter, Gauge, Histogram, generate_latest

from green_api.defects import DEFECTS
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.decisions import HoldReason
from green_scheduler.operator.metrics.energy import EnergyMetrics
from green_scheduler.operator.metrics.idle_gpus import IdleGpuMetrics
from green_scheduler.operator.writers.failures import FAILURES

_PREFIX = "green_scheduler_"

DECISIONS = Counter(_PREFIX + "decisions", "Pods Scheduled, or held back for a reason.", ["result"])
PINS = Counter(_PREFIX + "pins", "Pods Pinned or Repinned, and each PinLifted or PinFailed.", ["result"])
POWER_LIMITS = Counter(
    _PREFIX + "power_limit_events",
    "Pods PowerLimited, and each PowerLimitLifted or PowerLimitRefused.",
    ["reason"],
)
BIND_SECONDS = Histogram(_PREFIX + "bind_seconds", "Time that the API server took over a Binding.")
PREEMPTED = Counter(
    _PREFIX + "preempted_pods", "Pods chosen for eviction, to make room for one of higher priority."
)
DEVICE_CLAIMS = Counter(
    _PREFIX + "device_claims",
    "ResourceClaims Allocated, and those Freed again without a Binding.",
    ["result"],
)
DEVICE_CONFLICTS = Counter(
    _PREFIX + "device_conflicts",
    "Pods whose device another scheduler gave out too. Each case was Avoided, Held or is Standing.",
    ["outcome"],
)
KUBELET_REJECTIONS = Counter(
    _PREFIX + "kubelet_rejections", "This scheduler's pods that a kubelet would not start.", ["reason"]
)
LEADING = Gauge(_PREFIX + "leading", "1 while this replica is sure that it holds the lease.")
STUCK = Gauge(_PREFIX + "stuck", "1 while this replica leads, but can schedule for nobody.")
PAUSED = Gauge(_PREFIX + "paused", "1 on the leader while `kubectl green pause` holds.")
DECIDING_SECONDS = Counter(_PREFIX + "deciding_seconds", "CPU time spent on decisions.")
WAITING_PODS = Gauge(_PREFIX + "waiting_pods", "This scheduler's pods that have no node yet.")
DEFERRED_PODS = Gauge(_PREFIX + "deferred_pods", "Pods of any scheduler that wait for a cleaner hour.")
HELD_PODS = Gauge(
    _PREFIX + "held_pods", "This scheduler's pods that should run now, by why they cannot.", ["reason"]
)
OVERDUE_PODS = Gauge(_PREFIX + "overdue_pods", "Pods that have no node although their latest start is past.")
REVISIONS = Gauge(_PREFIX + "plan_revisions", "How often this leader has replanned all waiting pods.")
REVISION_SECONDS = Gauge(_PREFIX + "plan_revision_seconds", "How long the last replanning took in all.")
AGENTS = Gauge(_PREFIX + "agents", "Node agents that are ok, failing or still unread.", ["state"])
INTENSITY = Gauge(_PREFIX + "zone_grams_per_kwh", "The carbon intensity now, where it is known.", ["zone"])
ZONE_READY = Gauge(_PREFIX + "zone_ready", "1 while a GridZone's Ready condition holds.", ["zone"])
PRICE = Gauge(
    _PREFIX + "zone_price_per_kwh", "The price of electricity now, where it is known.", ["zone", "currency"]
)
PRICED = Gauge(_PREFIX + "priced", "1 while a resource's Priced condition holds.", ["kind", "name"])
BACKLOG = Gauge(_PREFIX + "write_backlog", "API writes that wait their turn.", ["lane"])
WRITES_DROPPED = Counter(_PREFIX + "writes_dropped", "API writes that were refused or had no room.", ["lane"])
WRITES_FAILING = Gauge(
    _PREFIX + "writes_failing",
    "1 while a namespace's writes are refused or hang.",
    ["namespace", "lane", "cause"],
)
DEFECT_COUNT = Counter(_PREFIX + "defects", "Exceptions that the process survived.", ["where"])
RECORDS_SKIPPED = Counter(_PREFIX + "podcarbons_skipped", "Pods that got no PodCarbon.")
DISPATCHED = Counter(
    _PREFIX + "dispatched_workloads",
    "Workloads of MultiKueue that a worker cluster has admitted.",
    ["cluster"],
)
RESCALES = Counter(_PREFIX + "rescales", "Sizes that scalers have changed, up or down.", ["direction"])
_SCALER = ["namespace", "scaler"]
SCALER_READY = Gauge(_PREFIX + "scaler_ready", "1 while a scaler's Ready condition holds.", _SCALER)
SCALER_REPLICAS = Gauge(_PREFIX + "scaler_replicas", "The replicas in a scaler's status.", _SCALER)
SCALER_SAVED = Gauge(_PREFIX + "scaler_saved_grams", "A scaler's estimated saving. It may fall.", _SCALER)
SCALER_JOULES = Gauge(_PREFIX + "scaler_saved_joules", "The energy that a scaler has saved so far.", _SCALER)
SCALER_TRIAL = Gauge(
    _PREFIX + "scaler_would_save_grams", "What a scaler would have saved under Observe.", _SCALER
)
SCALER_ASLEEP = Gauge(_PREFIX + "scaler_asleep_workloads", "Workloads that a scaler keeps asleep.", _SCALER)
SCALER_RATE = Gauge(
    _PREFIX + "scaler_grams_per_hour", "What the Jobs of a GPU pool emit at present.", _SCALER
)
SCALER_BUDGET = Gauge(_PREFIX + "scaler_budget_grams_per_hour", "The carbon budget of a GPU pool.", _SCALER)
OF_A_SCALER = (
    SCALER_READY,
    SCALER_REPLICAS,
    SCALER_SAVED,
    SCALER_JOULES,
    SCALER_TRIAL,
    SCALER_ASLEEP,
    SCALER_RATE,
    SCALER_BUDGET,
)
POOL_NODES = Gauge(_PREFIX + "pool_nodes", "A ConsolidationPolicy's nodes, by state.", ["pool", "state"])
POOL_READY = Gauge(_PREFIX + "pool_ready", "1 while a ConsolidationPolicy's Ready condition holds.", ["pool"])
POOL_BLOCKED = Gauge(_PREFIX + "pool_blocked_nodes", "Nodes that a pod keeps running.", ["pool"])
POOL_TROUBLED = Gauge(_PREFIX + "pool_troubled_nodes", "Nodes with a problem, such as a dead BMC.", ["pool"])
NODE_PROBLEM = Gauge(
    _PREFIX + "pool_node_problem",
    "1 while a node has a problem, such as NotBack.",
    ["pool", "node", "reason"],
)
POOL_SAVED = Gauge(_PREFIX + "pool_saved_watts", "The estimated saving of the nodes that are off.", ["pool"])
POOL_UNNEEDED = Gauge(
    _PREFIX + "pool_unneeded_watts", "What the nodes that could go, and are still on, would save.", ["pool"]
)
OF_A_POOL = POOL_READY, POOL_BLOCKED, POOL_TROUBLED, POOL_SAVED, POOL_UNNEEDED
NODE_TRANSITIONS = Counter(_PREFIX + "node_transitions", "Nodes put in a state, or Open again.", ["state"])
EVICTIONS = Counter(
    _PREFIX + "consolidation_evictions", "Pods Evicted by consolidation, and evictions Refused.", ["result"]
)
POWER_REQUESTS = Counter(
    _PREFIX + "power_requests",
    "Requests to Read a node's power, or for On, Off or ForceOff, that were ok or failed.",
    ["request", "result"],
)
ENERGY = EnergyMetrics()
REGISTRY.register(ENERGY)
IDLE_GPUS = IdleGpuMetrics()
REGISTRY.register(IDLE_GPUS)
DEFECTS.count = lambda where: DEFECT_COUNT.labels(where).inc()


def report_on(engine: Engine) -> None:
    PAUSED.set_function(lambda: engine.is_paused)
    WAITING_PODS.set_function(lambda: engine.pending_count)
    DEFERRED_PODS.set_function(lambda: engine.deferred_count)
    OVERDUE_PODS.set_function(lambda: engine.overdue_count(time.time()))
    REVISIONS.set_function(lambda: engine.replans[0])
    REVISION_SECONDS.set_function(lambda: engine.replans[1])
    for reason in get_args(HoldReason):
        HELD_PODS.labels(reason).set_function(partial(engine.held_count, reason))
    ENERGY.follow(engine)
    IDLE_GPUS.find = engine.idle_gpus


def forget_the_cluster() -> None:
    """These gauges would show a former leader's view, and keep all of it in memory."""
    for gauge in (PAUSED, WAITING_PODS, DEFERRED_PODS, OVERDUE_PODS, REVISIONS, REVISION_SECONDS):
        gauge.set_function(lambda: 0)
    for gauge in (HELD_PODS, AGENTS, INTENSITY, ZONE_READY, PRICE, PRICED, BACKLOG, *OF_A_SCALER):
        gauge.clear()
    for gauge in (POOL_NODES, NODE_PROBLEM, *OF_A_POOL):
        gauge.clear()
    FAILURES.clear_all()
    ENERGY.follow(None)
    IDLE_GPUS.find = tuple


async def scrape(_: web.Request) -> web.Response:
    WRITES_FAILING.clear()
    for each in FAILURES.current():
        WRITES_FAILING.labels(each.namespace, each.lane, each.cause).set(1)
    body = b"".join([generate_latest(), *[lines async for lines in ENERGY.pod_lines()]])
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
