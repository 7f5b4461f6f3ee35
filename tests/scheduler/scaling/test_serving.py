"""A workload behind a Service, or under a disruption budget, is scaled with care."""

from itertools import pairwise

import pytest

from green_api.times import format_time
from tests.scheduler.builders import metadata, node, pod, reference_to
from tests.scheduler.scaling.stage import HOUR, Stage, ceiling, deployment, hpa, job, scaled_object, size_of
from tests.scheduler.world import START

CLEAN, DIRTY = 100, 500
SERVICE = {"kind": "Service", "metadata": metadata("front", "default"), "spec": {"selector": {"app": "web"}}}


class Serving(Stage):
    """Plays the Deployment, HPA and disruption controllers, each of which reacts within a second."""

    def __init__(self, replicas, autoscaler=None, budget=None, service=SERVICE):
        super().__init__()
        self.web, self.autoscaler, self.budget = deployment("web", replicas), autoscaler, budget
        self.broken, self.sizes = 0, [(self.now, replicas)]
        self.grid(DIRTY).add(*[service] if service else [])
        if autoscaler:
            self.apply(autoscaler)
        self.react()

    def react(self):
        if self.autoscaler and size_of(self.autoscaler) < size_of(self.web):
            self.web["spec"]["replicas"] = size_of(self.autoscaler)
        replicas = size_of(self.web)
        if replicas != self.sizes[-1][1]:
            self.sizes.append((self.now, replicas))
        healthy = replicas - self.broken
        self.web["status"] = {"readyReplicas": healthy}
        self.apply(self.web)
        if self.budget:
            desired = self.budget(replicas)
            status = {"currentHealthy": healthy, "desiredHealthy": desired}
            status["disruptionsAllowed"] = max(healthy - desired, 0)
            spec = {"selector": {"matchLabels": {"app": "web"}}}
            named = {"kind": "PodDisruptionBudget", "metadata": metadata("quorum", "default")}
            self.show(named | {"spec": spec, "status": status})

    def cap(self, replicas):
        return self.scale(None, scaleTargetRef={"name": "web"}, tiers=ceiling(replicas)).play(1)

    def play(self, seconds):
        for _ in range(seconds):
            self.react()
            self.run(1)
        return self

    def measure(self, item, percent, **reasons):
        """Writes an HPA's status, against a target of 50%."""
        item["spec"]["metrics"] = [{"resource": {"target": {"averageUtilization": 50}}}]
        item["status"] = {
            "currentReplicas": size_of(self.web),
            "currentMetrics": percent and [{"resource": {"current": {"averageUtilization": percent}}}],
            "conditions": [{"type": kind, "status": "True", "reason": why} for kind, why in reasons.items()],
        }
        return self.apply(item).play(2)

    @property
    def history(self):
        return [size for _, size in self.sizes]


@pytest.mark.parametrize("autoscaler", [None, hpa, scaled_object])
def test_it_steps_down_by_a_quarter_every_half_minute(autoscaler):
    stage = Serving(12, autoscaler and autoscaler("web", 3, 20)).cap(3)
    assert stage.review.reason == "SteppingDown"

    stage.play(120)

    assert (stage.history, stage.review.reason) == ([12, 9, 6, 4, 3], "Capped")
    assert all(later[0] - earlier[0] >= 29 for earlier, later in pairwise(stage.sizes[1:]))


def test_a_restart_does_not_hurry_the_next_step():
    assert Serving(12).cap(3).restart().play(20).history == [12, 9]


@pytest.mark.parametrize("seconds", [5, 20])
def test_a_short_pause_does_not_bring_two_steps_together(seconds):
    stage = Serving(12).cap(3).play(seconds)
    stage.pause().play(2).pause(False).play(150)

    assert stage.history == [12, 9, 12, 9, 6, 4, 3]
    assert all(later[0] - earlier[0] >= 29 for earlier, later in pairwise(stage.sizes[3:]))


def test_a_clean_grid_gives_all_back_at_once():
    assert Serving(12).cap(3).play(40).grid(CLEAN).play(1).history == [12, 9, 6, 12]


def test_a_worker_and_a_job_are_cut_at_once():
    assert Serving(12, service=None).cap(3).history == [12, 3]

    batch = job("web", 12)
    batch["spec"]["template"]["metadata"] = {"labels": {"app": "web"}}
    Stage(DIRTY, DIRTY).add(SERVICE).scale(batch, tiers=ceiling(3))
    assert size_of(batch) == 3


def test_a_service_that_selects_a_label_of_the_pods_alone_counts():
    stage = Serving(12, service=SERVICE | {"spec": {"selector": {"hash": "abc"}}})
    stage.add(pod("web-1", labels={"app": "web", "hash": "abc"}, nodeName="n1"))

    assert stage.cap(3).history == [12, 9]


def test_a_deadline_steps_down_too():
    stage = Serving(12).forecast(DIRTY, CLEAN, CLEAN, CLEAN)
    deadline = {"finishBy": format_time(START + 3 * HOUR), "runtime": "10m"}

    assert stage.scale(None, scaleTargetRef={"name": "web"}, deadline=deadline).play(5).history == [12, 9]


@pytest.mark.parametrize("service", [SERVICE, None], ids=["a Service", "no Service"])
@pytest.mark.parametrize(
    ("desired", "history", "reason"),
    [
        (lambda _: 8, [12, 9, 8], "DisruptionBudget"),
        (lambda replicas: replicas - 2, [12, 10, 8, 6, 4, 3], "Capped"),
        (lambda replicas: replicas, [12], "DisruptionBudget"),
        (lambda _: 20, [12], "DisruptionBudget"),
    ],
    ids=["minAvailable 8", "maxUnavailable 2", "maxUnavailable 0", "minAvailable 20"],
)
def test_no_step_breaks_a_disruption_budget(service, desired, history, reason):
    stage = Serving(12, budget=desired, service=service).cap(3).play(150)

    assert (stage.history, stage.review.reason) == (history, reason)


def test_a_budget_that_comes_later_raises_the_size():
    stage = Serving(4).cap(2).play(40)
    stage.budget = lambda _: 3

    assert stage.play(60).history == [4, 3, 2, 3]
    assert "quorum" in stage.review.message


def test_a_drain_is_given_a_pod_to_spare():
    stage = Serving(4, budget=lambda _: 3)
    stage.add(pod("web-1", labels={"app": "web"}, nodeName="n1")).cap(1).play(40)

    stage.add(node("n1", labels={"zone": "de"}, unschedulable=True)).play(60)
    assert stage.history == [4, 3, 4]
    assert stage.delete("web-1").play(5).history == [4, 3, 4, 3]


def test_workloads_that_share_a_budget_do_not_both_spend_it():
    stage, webs = Stage(DIRTY, DIRTY), [deployment(name, 4) for name in "ab"]
    status = {"currentHealthy": 8, "desiredHealthy": 7, "disruptionsAllowed": 1}
    named = {"kind": "PodDisruptionBudget", "metadata": metadata("all", "default")}
    stage.add(named | {"spec": {"selector": {}}, "status": status})
    for web in webs:
        web["status"] = {"readyReplicas": 4}
        stage.scale(web, name=web["metadata"]["name"], tiers=ceiling(1))

    assert [size_of(web) for web in webs] == [3, 4]


def test_the_ceiling_is_lifted_while_pods_are_unready_and_stays_off_for_longer_each_time():
    stage = Serving(4).cap(3)
    for calm in (60, 120):
        stage.broken = 1
        assert size_of(stage.play(5).web) == 3
        assert size_of(stage.play(100).web) == 4
        assert (stage.review.reason, "unready" in stage.review.message) == ("CeilingLifted", True)

        stage.broken = 0
        assert size_of(stage.play(calm - 5).restart().web) == 4
        assert size_of(stage.play(10).web) == 3


def test_nothing_is_taken_from_a_service_that_is_unready_already():
    stage = Serving(12)
    stage.broken = 1

    assert stage.play(1).cap(3).play(60).history == [12]


def test_an_hpa_at_its_minimum_is_lifted_while_it_needs_more():
    stage = Serving(3, scaler := hpa("web", 3, 12)).cap(3)
    assert size_of(stage.measure(scaler, 54).autoscaler) == 3  # within the HPA's tolerance

    assert size_of(stage.measure(scaler, 100).autoscaler) == 12
    assert (stage.review.reason, "saturated" in stage.review.message) == ("CeilingLifted", True)

    stage.web["spec"]["replicas"] = 6
    assert stage.measure(scaler, 50).play(200).history == [3, 6]
    assert stage.measure(scaler, 10).play(1).measure(scaler, 10).play(100).history == [3, 6, 4, 3]


@pytest.mark.parametrize(
    ("percent", "able", "maximum"),
    [
        (None, "ReadyForNewScale", 12),
        (None, "ScaleDownStabilized", 3),
        (None, "SucceededRescale", 3),
        (10, "ScaleDownStabilized", 3),
        (100, "ScaleDownStabilized", 12),
    ],
)
def test_too_many_replicas_counts_unless_the_hpa_only_remembers_a_peak(percent, able, maximum):
    stage = Serving(3, scaler := hpa("web", 1, 12)).cap(3)
    stage.measure(scaler, percent, ScalingLimited="TooManyReplicas", AbleToScale=able)

    assert size_of(scaler) == maximum


def test_a_scaled_object_is_lifted_by_the_metrics_of_its_hpa():
    stage, kedas = Serving(3, scaled := scaled_object("web", 1, 12)).cap(3), hpa("web", 1, 3)
    kedas["metadata"] |= {key: dict(scaled["metadata"][key]) for key in ("labels", "annotations")}
    kedas["metadata"]["ownerReferences"] = [reference_to(scaled)]
    kedas["spec"]["metrics"] = [{"external": {"target": {"averageValue": "500m"}}}]
    kedas["status"] = {
        "currentReplicas": 3,
        "currentMetrics": [{"external": {"current": {"averageValue": "2"}}}],
    }

    stage.apply(kedas).play(2)

    assert (size_of(scaled), size_of(kedas)) == (12, 3)


def test_a_worker_that_falls_behind_keeps_its_ceiling():
    stage = Serving(3, scaler := hpa("web", 1, 12), service=None).cap(3)

    assert size_of(stage.measure(scaler, 500).autoscaler) == 3
