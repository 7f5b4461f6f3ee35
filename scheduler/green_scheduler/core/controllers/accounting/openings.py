"""Opens a pod's account, under its namespace, workload and team."""

from collections.abc import Mapping
from functools import lru_cache

from green_api import names
from green_api.gpus import NodeGpus
from green_api.objects.meta import Metadata, OwnerReference
from green_api.objects.others import EndedPod, Namespace
from green_api.readings import Ended
from green_api.times import moment
from green_scheduler.core.cache.owners import Owners
from green_scheduler.core.cache.policies import Policies
from green_scheduler.core.controllers.accounting.account import Account
from green_scheduler.core.controllers.accounting.stored_receipt import Stored
from green_scheduler.core.controllers.accounting.totals import Group
from green_scheduler.core.model import requests
from green_scheduler.core.model.owner import is_batch, stem
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import CPU, Amounts

# For a pod with no request, where nothing better is known.
_UNSET_CPUS = 0.1
_MAX_NAME = 128


def carbon_wait(created: float, planned: float | None, started: float) -> float:
    """Never more than it really waited, since a tenant can write any planned start."""
    return max(min(planned or created, started) - created, 0)


class Openings:
    def __init__(self, owners: Owners, policies: Policies) -> None:
        self._owners = owners
        self._policies = policies
        self._namespaces: dict[str, dict[str, str]] = {}

    def set_namespace(self, name: str, namespace: Namespace | None) -> None:
        self._namespaces.pop(name, None)
        if namespace:
            self._namespaces[name] = namespace.metadata.labels

    def living(self, pod: Pod, gpus: NodeGpus) -> Account:
        group = self._group(pod.namespace, pod.stem, pod.owner, pod.labels)
        return _account(pod.uid, pod.key, group, pod.shape.requests, gpus)

    def ended(self, pod: EndedPod, ended: float, gpus: NodeGpus) -> Account:
        """For one that has ended, and that the API server still has."""
        metadata = pod.metadata
        group = self._group(metadata.namespace, stem(metadata), metadata.controller, metadata.labels)
        account = _account(metadata.uid, metadata.key, group, requests.requests(pod.spec), gpus)
        account.since, account.ended = min(moment(pod.status.start_time) or ended, ended), ended
        planned = moment(metadata.annotations.get(names.PLANNED_START))
        account.delay = carbon_wait(moment(metadata.creation_timestamp) or ended, planned, account.since)
        return account

    def reported(self, uid: str, pod: Ended, sampled: float, gpus: NodeGpus) -> Account:
        """For one that only its node's agent still knows. `sampled` is our own time of the agent's sample."""
        metadata = Metadata(pod.name[:_MAX_NAME], pod.generate_name, pod.namespace[:_MAX_NAME])
        group = self._group(metadata.namespace, stem(metadata), pod.owner, pod.labels)
        try:
            amounts = requests.requests(pod.spec) if pod.spec else {}
        except ValueError:  # no API server has checked what an agent says
            amounts = {}
        account = _account(uid, metadata.key, group, amounts, gpus)
        account.ended = sampled - pod.seconds_ago
        account.since = account.ended - pod.ran_seconds
        return account

    def _group(
        self, namespace: str, own_stem: str, owner: OwnerReference | None, labels: Mapping[str, str]
    ) -> Group:
        label, workload = self._policies.team_label, f"Pod/{own_stem}"
        if lineage := [each for each in self._owners.lineage(namespace, owner) if each.kind != "Node"]:
            top = lineage[-1]
            known = self._owners.from_watch(namespace, top) if is_batch(top, "Job") else None
            workload = known.job.family.partition("/")[2] if known and known.job else f"{top.kind}/{top.name}"
        team = labels.get(label) or self._namespaces.get(namespace, {}).get(label, "")
        return _shared(namespace, workload[:_MAX_NAME], team[:_MAX_NAME])


def by_receipt(receipt: Stored) -> Account | None:
    """The account of a pod as its receipt describes it. None if the receipt does not."""
    run = receipt.run
    if not run.workload or (since := moment(run.started_at)) is None:
        return None
    group = _shared(receipt.key.partition("/")[0], run.workload[:_MAX_NAME], run.team or "")
    cpus, gpus = max(run.requested_cpus or 0, 0), max(run.held_gpus or 0, 0)
    account = Account(receipt.uid, receipt.key, group, cpus, gpus, cpus or _UNSET_CPUS, since=since)
    if receipt.finished is not None:
        account.ended = max(receipt.finished + 0.5, since + 0.01)  # the timestamp is cut to whole seconds
        if run.cpu_seconds is not None:
            account.busy_cpus = max(run.cpu_seconds, 0) / (account.ended - since)
    return account


_shared = lru_cache(maxsize=4096)(Group)


def _account(uid: str, key: str, group: Group, amounts: Amounts, gpus: NodeGpus) -> Account:
    cpus = amounts.get(CPU, 0) / 1000
    return Account(uid, key, group, cpus, gpus.held_by(amounts), busy_cpus=cpus or _UNSET_CPUS)
