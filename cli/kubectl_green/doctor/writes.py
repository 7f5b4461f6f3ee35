"""Shows which namespaces' writes the leader cannot get through, and why."""

from collections import defaultdict
from collections.abc import AsyncIterator

from green_api.leader_report import FailingWrites
from kubectl_green.doctor.finding import Finding, Level, Patient
from kubectl_green.formatting import first_few

# If these fail, work does not start or does not get its size back. The others only tell about it.
_VITAL_LANES = {"bindings", "gates", "evictions", "rescales"}
_WEBHOOKS = "kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations"
_POLICIES = "kubectl get validatingadmissionpolicies"
_ADVICE = {
    "WebhookDown": f"Mend that webhook, or narrow its rules. See: {_WEBHOOKS}",
    "WebhookDenied": f"Have that webhook let the scheduler's account pass. See: {_WEBHOOKS}",
    "PolicyDenied": f"Have that policy let the scheduler's account pass. See: {_POLICIES}",
    "NoAnswer": f"Look for a webhook that hangs: {_WEBHOOKS}",
    "Forbidden": "Restore the scheduler's roles, or raise the quota that is named.",
}


async def writes(patient: Patient) -> AsyncIterator[Finding]:
    if (report := patient.report) is None:
        yield Finding("unchecked", "No leader reports on its writes.")
        return
    alike = defaultdict[tuple[str, str], list[FailingWrites]](list)
    for each in report.failing:
        if patient.namespace in (None, each.namespace):
            alike[each.namespace, each.cause].append(each)
    for (namespace, cause), same in alike.items():
        lanes = [each.lane for each in same]
        level: Level = "fault" if _VITAL_LANES.intersection(lanes) else "warning"
        where = f"In {namespace}" if namespace else "Outside any namespace"
        message = f"{where}, our {first_few(lanes)} fail ({cause}): {same[0].message}"
        yield Finding(level, message, _ADVICE.get(cause, f"See: {patient.logs('green-scheduler')}"))
    if report.more_failing:
        advice = "The metric green_scheduler_writes_failing has them all."
        yield Finding("warning", f"{report.more_failing} more kinds of write fail than are listed.", advice)
    elif not alike:
        yield Finding("ok", "None is refused or unanswered.")
