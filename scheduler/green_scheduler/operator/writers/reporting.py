"""What each decision puts in the log and the metrics."""

import logging

from green_api import names
from green_api.defects import DEFECTS
from green_scheduler.core.model import decisions
from green_scheduler.operator.metrics import metrics

log = logging.getLogger(__name__)


def report(decision: decisions.Decision) -> None:  # noqa: C901
    match decision:
        case decisions.Bound(pod, node, decisions.Bind() as bind):
            log.debug("%s is on %s", pod.key, node)
            metrics.DECISIONS.labels("Scheduled").inc()
            if bind.cpus:
                metrics.PINS.labels("Pinned").inc()
        case decisions.Hold(_, reason):
            metrics.DECISIONS.labels(reason).inc()
        case decisions.Defer(is_first=True):
            metrics.DECISIONS.labels(names.DEFERRED).inc()
        case decisions.Observed():
            metrics.DECISIONS.labels("Observed").inc()
        case decisions.Unpin(_, reason):
            metrics.PINS.labels(reason).inc()
        case decisions.Repinned(_, decisions.Repin()):
            metrics.PINS.labels("Repinned").inc()
        case decisions.Preempt(victim, preemptor, node):
            log.info("evicting %s from %s for %s", victim.key, node, preemptor.key)
            metrics.PREEMPTED.inc()
        case decisions.Fault(where, key, error):
            DEFECTS.report(where, key, error)
        case decisions.Rejected(key, _, reason, message):
            log.warning("the kubelet would not start %s (%s): %s", key, reason, message)
            metrics.KUBELET_REJECTIONS.labels(reason).inc()
