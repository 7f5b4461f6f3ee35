"""The check of `kubectl green doctor` that covers the ConsolidationPolicies, and the nodes that they hold."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence

from green_api import names
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.stored.nodes import NodeRecord
from kubectl_green.doctor.checks import Checkup, Finding, readiness_findings
from kubectl_green.formatting import first_few
from kubectl_green.installation import readiness
from kubectl_green.pools import boots, find_policies, find_records

_NOT_BACK = "Look at the machine's console and its kubelet. It opens by itself once it is Ready."


async def check_pools(checkup: Checkup) -> AsyncIterator[Finding]:
    policies = await find_policies(checkup.cluster)
    advice = {
        "PowerFailed": "Check the BMC's address and network, and the Secret that the policy names.",
        "NotBack": _NOT_BACK,
        "StayedOn": "Check that the address in the policy is this node's BMC, and that it may switch it off.",
        "WriteFailed": "Restore the scheduler's roles, or have the webhook that is named let it patch nodes.",
        "NoNodes": "Delete any earlier policy that you do not mean to keep, and compare spec.nodeSelector "
        "with: kubectl get nodes --show-labels",
        "PartlyInForce": f"For each node, and what to do about it, see: {checkup.command('consolidate')}",
    }
    for finding in readiness_findings(checkup, policies, "ConsolidationPolicies", advice=advice):
        yield finding
    for finding in _node_findings(checkup, await find_records(checkup.cluster), policies):
        yield finding


def _node_findings(
    checkup: Checkup, records: Mapping[str, NodeRecord], policies: Sequence[ConsolidationPolicy]
) -> Iterator[Finding]:
    """Goes by the Nodes themselves, so it also finds what a missing scheduler or policy cannot report."""
    closed = {name: record for name, record in records.items() if record.is_closed}
    known = {each.metadata.name for each in policies}
    if orphans := [name for name, record in closed.items() if record.policy not in known]:
        advice = (
            "Apply the policy again, so that the scheduler can wake them. Or switch them on by hand, and "
            f"remove the taint {names.CLOSED} and the annotation {names.CONSOLIDATION}."
        )
        yield Finding("fault", f"The policy that closed {first_few(orphans)} is gone.", advice)
    # A policy's condition names its first fault, which has been reported.
    said = "".join(f" {state.message}" for state in map(readiness, policies) if state.ready is False)
    late = [each for each in boots(closed, policies, checkup.now) if each.is_late]
    if late := [each for each in late if f" {each.node}: " not in said]:
        message = f"Not back from being off: {first_few([each.node for each in late])}. {late[0]}."
        yield Finding("fault", message, _NOT_BACK)
    tally = ", ".join(
        f"{n:,} {state}" for state, n in Counter(r.state for r in closed.values()).most_common()
    )
    if closed and checkup.leader.is_missing:
        advice = f"The rescue wakes those that a pod needs. To bring all back: {checkup.command('pause')}"
        yield Finding("warning", f"Nodes are closed while no scheduler runs: {tally}.", advice)
    elif closed:
        yield Finding("ok", f"Nodes that are closed to save energy: {tally}.")
