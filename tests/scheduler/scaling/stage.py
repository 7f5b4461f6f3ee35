"""A world with one grid, in which the engine's Rescales are carried out."""

import msgspec

from green_api import names
from green_api.objects.scalable import Scalable
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_scheduler.core import decisions, events
from green_scheduler.core.forecast.series import Series
from green_scheduler.core.forecast.signal import Signal
from green_scheduler.core.scaling.target import JOB, Ref, Target
from tests.scheduler.builders import container, node, workload, zone
from tests.scheduler.world import START, World

HOUR = 3600


def deployment(name, replicas, **template):
    spec = {"selector": {"matchLabels": {"app": name}}, "template": {"spec": template}}
    return workload("Deployment", name, api_version="apps/v1", replicas=replicas, **spec)


def job(name, parallelism=1, annotations=None, gpus=0, **spec):
    template = {"spec": {"containers": [container(extra={"nvidia.com/gpu": str(gpus)})]}}
    selector = {"matchLabels": {"app": name}}
    return workload(
        "Job", name, annotations, parallelism=parallelism, selector=selector, template=template, **spec
    )


class Stage(World):
    def __init__(self, *hourly):
        self.targets, self.refusal = {}, None
        super().__init__(node("n1", cpu="64", labels={"zone": "de"}), zone("de", 0))
        self.engine.apply(events.ScalingSynced())
        self.forecast(*hourly)

    def forecast(self, *hourly):
        """From the start on."""
        series = Series.of_rows([START + HOUR * n for n in range(len(hourly))], hourly) if hourly else None
        self.engine.apply(events.IntensityKnown("de", series and Signal(series)))
        return self.run(1)

    def scale(self, item, memory=None, name="scaler", **spec):
        if item:
            spec["scaleTargetRef"] = {"kind": item["kind"], "name": item["metadata"]["name"]}
            self.put(item)
        metadata = {"name": name, "namespace": "default", "uid": name, "generation": 1}
        scaler = CarbonAwareScaler(metadata=metadata, spec=spec, status={"memory": memory})
        self.engine.apply(events.ScalerSeen(f"default/{name}", scaler))
        return self.run(1)

    def put(self, item, **spec):
        item["spec"] |= spec
        ref = Ref.of(item["apiVersion"], item["kind"], "default", item["metadata"]["name"])
        self.targets[ref] = item
        seen = msgspec.json.decode(msgspec.json.encode(item), type=Scalable)
        self.engine.apply(events.TargetSeen(ref, Target.of(ref.kind, seen)))
        return self

    def carry_out(self, decision):
        super().carry_out(decision)
        if isinstance(decision, decisions.Reviewed):
            self.review = decision
            self.verdict = decision.verdict
            self.decisions.pop()
        elif isinstance(decision, decisions.Rescale) and self.refusal:
            self.engine.apply(events.RescaleRefused(decision.target.ref, self.refusal))
        elif isinstance(decision, decisions.Rescale):
            self._rescale(*decision)

    def _rescale(self, target, size):
        item = self.targets[target.ref]
        record = {names.OWNER_REPLICAS: str(target.owners), names.SCALED_TO: str(size)}
        for part, marks in (("labels", {names.SCALED: "true"}), ("annotations", record)):
            kept = {key: value for key, value in item["metadata"][part].items() if key not in marks}
            item["metadata"][part] = kept if size is None else kept | marks
        if target.ref.kind == JOB:
            self.put(
                item,
                parallelism=size or target.owners,
                suspend=target.is_paused if size is None else not size,
            )
        else:
            self.put(item, replicas=target.owners if size is None else size)


def size_of(item):
    spec = item["spec"]
    return spec["replicas"] if "replicas" in spec else 0 if spec.get("suspend") else spec["parallelism"]
