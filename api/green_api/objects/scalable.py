"""What a CarbonAwareScaler can move: a workload, or its autoscaler. A field that its kind lacks is unset."""

from typing import Any

from msgspec import field

from green_api.objects.meta import Condition, LabelSelector, Metadata, Part
from green_api.objects.pod import PodSpec


class Generational(Metadata):
    generation: int = 0


class Labelled(Part):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Template(Part):
    metadata: Labelled = field(default_factory=Labelled)
    spec: PodSpec = field(default_factory=PodSpec)


class JobSpec(Part):
    template: Template = field(default_factory=Template)


class JobTemplate(Part):
    spec: JobSpec = field(default_factory=JobSpec)


class RetentionPolicy(Part):
    when_scaled: str = "Retain"


class ScaleTargetRef(Part):
    name: str
    api_version: str = "apps/v1"
    kind: str = "Deployment"


class MetricValue(Part):
    average_utilization: int | None = None
    average_value: str | None = None
    value: str | None = None


class MetricSource(Part):
    target: MetricValue = field(default_factory=MetricValue)  # in an HPA's spec
    current: MetricValue = field(default_factory=MetricValue)  # in its status


class Metric(Part):
    resource: MetricSource | None = None
    container_resource: MetricSource | None = None
    pods: MetricSource | None = None
    object: MetricSource | None = None
    external: MetricSource | None = None

    @property
    def source(self) -> MetricSource:
        """The status has an entry with no source for a metric that could not be read."""
        sources = self.resource, self.container_resource, self.pods, self.object, self.external
        return next(filter(None, sources), MetricSource())


class ScalableSpec(Part):
    replicas: int = 0
    selector: LabelSelector | None = None
    template: Template = field(default_factory=Template)
    # A Job's.
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    active_deadline_seconds: int | None = None
    managed_by: str = ""
    # A CronJob's, which also has `suspend`.
    schedule: str = ""
    time_zone: str | None = None
    starting_deadline_seconds: int | None = None
    job_template: JobTemplate | None = None
    # A StatefulSet's.
    persistent_volume_claim_retention_policy: RetentionPolicy | None = None
    # A HorizontalPodAutoscaler's, and a ScaledObject's with KEDA's defaults.
    scale_target_ref: ScaleTargetRef | None = None
    min_replicas: int = 1
    max_replicas: int = 1
    min_replica_count: int = 0
    max_replica_count: int = 100
    metrics: tuple[Metric, ...] = ()


class ScalableStatus(Part):
    succeeded: int = 0
    start_time: str | None = None
    conditions: tuple[Condition, ...] = ()
    ready_replicas: int = 0
    last_schedule_time: str | None = None  # A CronJob's.
    # A HorizontalPodAutoscaler's.
    current_replicas: int = 0
    current_metrics: tuple[Metric, ...] | None = None


class Scalable(Part):
    metadata: Generational
    spec: ScalableSpec = field(default_factory=ScalableSpec)
    status: ScalableStatus = field(default_factory=ScalableStatus)


class Custom(Part):
    """Of a kind whose fields we do not know."""

    metadata: Generational
    status: Any = None


class ScaleStatus(Part):
    selector: str = ""


class Scale(Part):
    """The `scale` subresource."""

    metadata: Metadata
    spec: ScalableSpec = field(default_factory=ScalableSpec)
    status: ScaleStatus = field(default_factory=ScaleStatus)
