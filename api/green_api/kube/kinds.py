"""Where each kind of object lives in the API."""

from typing import NamedTuple

from green_api import names


class Kind(NamedTuple):
    api_version: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"

    def path(self, key: str = "", subresource: str = "") -> str:
        """The path of `name`, `namespace/name`, all in `namespace/`, or with no key all there are."""
        namespace, _, name = key.rpartition("/")
        parts = (self.root, namespace and f"namespaces/{namespace}", self.plural, name, subresource)
        return "/".join(filter(None, parts))

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


CONFIG_MAPS = Kind("v1", "configmaps")
NAMESPACES = Kind("v1", "namespaces")
NODES = Kind("v1", "nodes")
PODS = Kind("v1", "pods")
REPLICATION_CONTROLLERS = Kind("v1", "replicationcontrollers")
RESOURCE_QUOTAS = Kind("v1", "resourcequotas")
SECRETS = Kind("v1", "secrets")
SERVICE_ACCOUNTS = Kind("v1", "serviceaccounts")
DAEMON_SETS = Kind("apps/v1", "daemonsets")
DEPLOYMENTS = Kind("apps/v1", "deployments")
REPLICA_SETS = Kind("apps/v1", "replicasets")
STATEFUL_SETS = Kind("apps/v1", "statefulsets")
CRON_JOBS = Kind("batch/v1", "cronjobs")
JOBS = Kind("batch/v1", "jobs")
SERVICES = Kind("v1", "services")
DISRUPTION_BUDGETS = Kind("policy/v1", "poddisruptionbudgets")
LEASES = Kind("coordination.k8s.io/v1", "leases")
RUNTIME_CLASSES = Kind("node.k8s.io/v1", "runtimeclasses")
EVENTS = Kind("events.k8s.io/v1", "events")
MUTATING_WEBHOOKS = Kind("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations")

AUTOSCALERS = Kind("autoscaling/v2", "horizontalpodautoscalers")
SCALED_OBJECTS = Kind("keda.sh/v1alpha1", "scaledobjects")

BARE_METAL_HOSTS = Kind("metal3.io/v1alpha1", "baremetalhosts")

CLAIMS = Kind("v1", "persistentvolumeclaims")
VOLUMES = Kind("v1", "persistentvolumes")
CSI_DRIVERS = Kind("storage.k8s.io/v1", "csidrivers")
CSI_NODES = Kind("storage.k8s.io/v1", "csinodes")
STORAGE_CAPACITIES = Kind("storage.k8s.io/v1", "csistoragecapacities")
STORAGE_CLASSES = Kind("storage.k8s.io/v1", "storageclasses")
VOLUME_ATTACHMENTS = Kind("storage.k8s.io/v1", "volumeattachments")

DEVICE_CLASSES = Kind("resource.k8s.io/v1", "deviceclasses")
RESOURCE_CLAIMS = Kind("resource.k8s.io/v1", "resourceclaims")
RESOURCE_CLAIM_TEMPLATES = Kind("resource.k8s.io/v1", "resourceclaimtemplates")
RESOURCE_SLICES = Kind("resource.k8s.io/v1", "resourceslices")
# A cluster serves these at one of several versions, or more often at none.
DEVICE_TAINT_RULES = tuple(
    Kind(f"resource.k8s.io/{version}", "devicetaintrules") for version in ("v1", "v1beta2", "v1alpha3")
)

POD_GROUPS = Kind("scheduling.x-k8s.io/v1alpha1", "podgroups")
VOLCANO_POD_GROUPS = Kind("scheduling.volcano.sh/v1beta1", "podgroups")

_KUEUE = "kueue.x-k8s.io/v1beta2"
ADMISSION_CHECKS = Kind(_KUEUE, "admissionchecks")
CLUSTER_QUEUES = Kind(_KUEUE, "clusterqueues")
KUEUE_WORKLOADS = Kind(_KUEUE, "workloads")
LOCAL_QUEUES = Kind(_KUEUE, "localqueues")
MULTIKUEUE_CLUSTERS = Kind(_KUEUE, "multikueueclusters")
MULTIKUEUE_CONFIGS = Kind(_KUEUE, "multikueueconfigs")
RESOURCE_FLAVORS = Kind(_KUEUE, "resourceflavors")

CARBON_POLICIES = Kind(names.API_VERSION, "carbonpolicies")
CONSOLIDATION_POLICIES = Kind(names.API_VERSION, "consolidationpolicies")
GRID_ZONES = Kind(names.API_VERSION, "gridzones")
NAMESPACE_CARBONS = Kind(names.API_VERSION, "namespacecarbons")
POD_CARBONS = Kind(names.API_VERSION, "podcarbons")
POWER_PROFILES = Kind(names.API_VERSION, "powerprofiles")
SCALERS = Kind(names.API_VERSION, "carbonawarescalers")
