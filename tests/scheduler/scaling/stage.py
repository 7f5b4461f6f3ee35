"""A world with one grid, in which the operator's own writer carries out the engine's Rescales."""

import msgspec

from green_api.objects.scalable import Scalable
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.grid_zone import GridZone
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import decisions, events
from green_scheduler.core.model.series import Series, Signal
from green_scheduler.core.model.target import Ref, Target
from green_scheduler.operator.writers.rescale import rescale
from tests.scheduler.builders import container, metadata, node, workload, zone
from tests.scheduler.world import START, World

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
        self.targets, self.scalers, self.reviews, self.refusal = {}, {}, {}, None
        self._others, self._series, self._is_paused = {}, None, False
        super().__init__(node("n1", cpu="64", labels={"zone": "de"}), zone("de", 0))
        self.engine.apply(events.ScalingSynced())
        self.forecast(*hourly)

    def show(self, item):
        self._others[item["kind"], item["metadata"]["namespace"], item["metadata"]["name"]] = item
        super().show(item)

    def forecast(self, *hourly):
        """From the start on."""
        hours = [START + HOUR * n for n in range(len(hourly))]
        return self._set_series(Series.of_rows(hours, hourly) if hourly else None).run(1)

    def grid(self, intensity):
        """For all time."""
        return self._set_series(Series.constant(intensity)).run(1)

    def _set_series(self, series):
        self._series = series
        self.engine.apply(events.IntensityKnown("de", series and Signal(series)))
        return self

    def pause(self, is_paused=True):
        def all_of(model):
            return tuple(model(**item) for item in self._others.values() if item["kind"] == model.__name__)

        self._is_paused = is_paused
        self.engine.apply(events.Configured(all_of(CarbonPolicy), all_of(GridZone), (), is_paused))
        return self

    def scale(self, item, memory=None, name="scaler", **spec):
        if item:
            spec["scaleTargetRef"] = {"kind": item["kind"], "name": item["metadata"]["name"]}
            self.put(item)
        generation = self.scalers[name]["metadata"]["generation"] + 1 if name in self.scalers else 1
        self.scalers[name] = {
            "metadata": metadata(name, "default", uid=name, generation=generation),
            "spec": spec,
        }
        self._show_scaler(name, memory)
        return self.run(1)

    def _show_scaler(self, name, memory):
        scaler = CarbonAwareScaler(**self.scalers[name], status={"memory": memory})
        self.engine.apply(events.ScalerSeen(f"default/{name}", scaler))

    def unscale(self, name="scaler"):
        del self.scalers[name]
        self.reviews.pop(name, None)
        self.engine.apply(events.ScalerSeen(f"default/{name}", None))
        return self.run(1)

    def crash(self):
        """Until `restart`, no scheduler sees what happens."""
        self.engine = Engine()
        return self

    def restart(self, has_data=True):
        self.crash()
        for item in list(self._others.values()):
            self.show(item)
        if self._is_paused:
            self.pause()
        if has_data:
            self._set_series(self._series)
        for name in self.scalers:
            review = self.reviews.get(name)
            self._show_scaler(name, review and msgspec.json.encode(review.memory, enc_hook=float).decode())
        for item in self.targets.values():
            self.put(item)
        self.engine.apply(events.ScalingSynced())
        return self.run(1)

    def put(self, item, **spec):
        item["spec"] |= spec
        ref = Ref.of(
            item["apiVersion"], item["kind"], item["metadata"]["namespace"], item["metadata"]["name"]
        )
        self.targets[ref] = item
        seen = msgspec.json.decode(msgspec.json.encode(item), type=Scalable)
        self.engine.apply(events.TargetSeen(ref, Target.of(ref.kind, seen)))
        return self

    def carry_out(self, decision):
        super().carry_out(decision)
        if isinstance(decision, decisions.Reviewed):
            self.review = self.reviews[decision.scaler.metadata.name] = decision
            self.verdict = decision.verdict
            self.decisions.pop()
        elif not isinstance(decision, decisions.Rescale) or decision.target.stands_at(decision.size):
            return
        elif self.refusal:
            self.engine.apply(events.RescaleRefused(decision.target.ref, self.refusal))
        else:
            # The stage is the writer's client. Its `patch` never waits, so the writer needs no event loop.
            list(rescale(self, decision.target.ref, decision).__await__())

    async def patch(self, ref, _key, patch):
        item = self.targets[ref]
        for part in ("labels", "annotations"):
            merged = item["metadata"][part] | patch["metadata"][part]
            item["metadata"][part] = {key: value for key, value in merged.items() if value is not None}
        if not patch["spec"].items() <= item["spec"].items():
            item["metadata"]["generation"] = item["metadata"].get("generation", 1) + 1
        self.put(item, **patch["spec"])
        return msgspec.json.encode(item)


def marks_on(item):
    both = item["metadata"]["labels"] | item["metadata"]["annotations"]
    return {key: value for key, value in both.items() if key.startswith("green-scheduler.io/")}


def size_field(item):
    return next(
        key for key in ("replicas", "parallelism", "maxReplicas", "maxReplicaCount") if key in item["spec"]
    )


def size_of(item):
    return 0 if item["spec"].get("suspend") else item["spec"][size_field(item)]
