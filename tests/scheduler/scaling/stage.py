"""A World with one grid, scalers and their targets."""

from green_scheduler.core.engine import Engine
from green_scheduler.core.model import decisions, events
from green_scheduler.core.model.series import Series, Signal
from green_scheduler.core.model.target import Ref
from tests.scheduler.builders import container, metadata, node, workload, zone
from tests.scheduler.world import START, World, key_of

HOUR = 3600


def deployment(name, replicas, **template):
    template = {"metadata": {"labels": {"app": name}}, "spec": template}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return workload("Deployment", name, api_version="apps/v1", replicas=replicas, **spec)


def hpa(name, least, most, **spec):
    spec |= {"scaleTargetRef": {"name": name}, "minReplicas": least, "maxReplicas": most}
    return workload("HorizontalPodAutoscaler", name, api_version="autoscaling/v2", **spec)


def scaled_object(name, least, most):
    spec = {"scaleTargetRef": {"name": name}, "minReplicaCount": least, "maxReplicaCount": most}
    return workload("ScaledObject", name, api_version="keda.sh/v1alpha1", **spec)


def ceiling(replicas):
    """Tiers with no ceiling up to 200 g/kWh, and this one above."""
    return [
        {"upToGramsPerKwh": 200, "maxReplicas": 100_000},
        {"upToGramsPerKwh": 400, "maxReplicas": replicas},
    ]


def queued_job(name, parallelism=1, **fields):
    """As it is when it has just been created suspended."""
    item = job(name, parallelism, suspend=True, **fields)
    item["metadata"]["generation"] = 1
    return item


def job(name, parallelism=1, annotations=None, gpus=0, **spec):
    template = {"spec": {"containers": [container(extra={"nvidia.com/gpu": str(gpus)})]}}
    selector = {"matchLabels": {"app": name}}
    return workload(
        "Job", name, annotations, parallelism=parallelism, selector=selector, template=template, **spec
    )


class Stage(World):
    def __init__(self, *hourly):
        self.scalers, self.refusal = {}, None
        super().__init__(node("n1", cpu="64", labels={"zone": "de"}), zone("de", 0))
        self.engine.apply(events.ScalingSynced())
        self.forecast(*hourly)

    def forecast(self, *hourly):
        """From the start on."""
        hours = [START + HOUR * n for n in range(len(hourly))]
        self.set_signal("de", Signal(Series.of_rows(hours, hourly)) if hourly else None)
        return self.run(1)

    def grid(self, intensity):
        """For all time."""
        self.set_signal("de", Signal(Series.constant(intensity)))
        return self.run(1)

    def pause(self, is_paused=True):
        self.set_paused(is_paused)
        return self

    def scale(self, item, memory=None, name="scaler", **spec):
        if item:
            spec["scaleTargetRef"] = {"kind": item["kind"], "name": item["metadata"]["name"]}
            self.apply(item)
        generation = self.scalers[name]["metadata"]["generation"] + 1 if name in self.scalers else 1
        self.scalers[name] = {
            "metadata": metadata(name, "default", uid=name, generation=generation),
            "spec": spec,
            "status": {"memory": memory},
        }
        self.show(self.scalers[name], "CarbonAwareScaler")
        return self.run(1)

    def unscale(self, name="scaler"):
        self.remove("CarbonAwareScaler", key_of(self.scalers.pop(name)))
        return self.run(1)

    def crash(self):
        """Until `restart`, no scheduler sees what happens."""
        self.engine = Engine()
        return self

    def restart(self, has_data=True):
        self.replace_engine(Engine(), has_signals=has_data)
        return self.run(1)

    def apply(self, item, **spec):
        """Creates or changes a target."""
        item["spec"] |= spec
        self.show(item, Ref.of(item["apiVersion"], item["kind"], "", "").kind)
        return self

    def patch(self, kind, key, patch):
        item = self._dicts[kind, key]
        if not patch.get("spec", {}).items() <= item["spec"].items():
            item["metadata"]["generation"] = item["metadata"].get("generation", 1) + 1
        super().patch(kind, key, patch)

    def carry_out(self, decision):
        if isinstance(decision, decisions.Reviewed):  # One comes each second, so they are not all kept.
            self.review = decision
            self.write(decision)
        else:
            super().carry_out(decision)

    def write(self, decision):
        if (
            isinstance(decision, decisions.Rescale)
            and self.refusal
            and not decision.target.is_at(decision.size)
        ):
            self.engine.apply(events.RescaleRefused(decision.target.ref, self.refusal))
        else:
            super().write(decision)


def marks_on(item):
    both = item["metadata"]["labels"] | item["metadata"]["annotations"]
    return {key: value for key, value in both.items() if key.startswith("green-scheduler.io/")}


def size_field(item):
    return next(
        key for key in ("replicas", "parallelism", "maxReplicas", "maxReplicaCount") if key in item["spec"]
    )


def size_of(item):
    return 0 if item["spec"].get("suspend") else item["spec"][size_field(item)]
