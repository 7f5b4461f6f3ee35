"""Works out how much quota Kueue will charge for the devices that a KueueWorkload claims.

Kueue charges each DeviceClass to the resource that `deviceClassMappings` in its configuration file names. The
API does not show that file, and a gated Workload's status does not show the result. So the names are learned
from the Workloads that hold quota. Until one has, they follow from the queue where that leaves no doubt:
Kueue admits a claim only if its class has a name, and only if the queue covers that name.
"""

from collections import Counter

from green_api.objects.kueue import KueueWorkload
from green_scheduler.core.framework.kueue_index import KueueIndex
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.kueue import demand_of
from green_scheduler.core.model.requests import CPU, MEMORY, PODS, Amounts, template_requests

_NO_DEVICES = (CPU, MEMORY, PODS, "ephemeral-storage")


class DeviceQuota(Plugin):
    def setup(self) -> None:
        self._index = self.framework.get(KueueIndex)
        self._resources: dict[str, str] = {}  # by DeviceClass

    def learn(self, workload: KueueWorkload) -> bool:
        """Takes in a KueueWorkload that has got quota, and returns whether that has shown a new name."""
        if not (claimed := self._claimed(workload)):
            return False
        charged, before = Counter(demand_of(workload)), self._resources.copy()
        for each in workload.spec.pod_sets:
            requests = template_requests(each.template.spec)
            charged.subtract({name: amount * each.count for name, amount in requests.items()})
        for device_class, count in claimed.items():
            matches = [name for name, amount in charged.items() if amount == count and _is_device(name)]
            if len(matches) == 1:
                self._resources[device_class] = matches[0]
        return self._resources != before

    def demand(self, workload: KueueWorkload) -> Amounts:
        """What its claims will take of the quota. A class whose name is not known is left out."""
        total = Counter[str]()
        for device_class, count in self._claimed(workload).items():
            if name := self._resources.get(device_class) or self._only_resource(workload):
                total[name] += count
        return total

    def _claimed(self, workload: KueueWorkload) -> Counter[str]:
        """The number of devices by class. Kueue takes only claims from templates, with exact counts."""
        total, templates = Counter[str](), self.cache.devices.templates
        for pod_set in workload.spec.pod_sets:
            for claim in pod_set.template.spec.resource_claims:
                spec = templates.get(f"{workload.metadata.namespace}/{claim.resource_claim_template_name}")
                for request, *others in filter(None, spec.requests if spec else ()):
                    if request.wanted and not (others or request.admin_access):
                        total[request.device_class] += request.wanted * pod_set.count
        return total

    def _only_resource(self, workload: KueueWorkload) -> str | None:
        """The queue's one kind of device, or else the one that no node's device plugin offers."""
        queue = self._index.cluster_queue(workload)
        groups = queue.spec.resource_groups if queue else ()
        names = [name for group in groups for name in group.covered_resources if _is_device(name)]
        if len(names) > 1:
            names = [name for name in names if name not in self.cache.capacity.offered]
        return names[0] if len(names) == 1 else None


def _is_device(resource: str) -> bool:
    return resource not in _NO_DEVICES and not resource.startswith("hugepages-")
