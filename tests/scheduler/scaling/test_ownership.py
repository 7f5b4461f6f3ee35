"""The owner's size survives other tools that save, change and restore what a scaler has set."""

import copy

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from green_api import names
from green_api.times import format_time
from green_scheduler.core.model.decisions import Rescale
from tests.scheduler.builders import policy
from tests.scheduler.scaling.stage import (
    HOUR,
    Stage,
    ceiling,
    deployment,
    hpa,
    job,
    marks_on,
    scaled_object,
    size_field,
    size_of,
)
from tests.scheduler.scaling.test_scalers import LINEAR
from tests.scheduler.scaling.test_serving import SERVICE
from tests.scheduler.world import START

CLEAN, DIRTY = 100, 500
DAY = 24 * HOUR
LARGEST = 2**31 - 1
SAVED = "downscaler/original-replicas"
KINDS = {
    "Deployment": lambda size: deployment("web", size),
    "Job": lambda size: job("web", size),
    "HPA": lambda size: hpa("web", 1, size),
    "ScaledObject": lambda size: scaled_object("web", 0, size),
}
MEANWHILE = {
    "nothing": lambda stage: stage,
    "a clean grid": lambda stage: stage.grid(CLEAN),
    "a restart": lambda stage: stage.restart(),
    "no scaler": lambda stage: stage.unscale().restart(),
    "a pause": lambda stage: stage.pause().run(1),
    "Observe": lambda stage: stage.add(policy(mode="Observe")).run(1),
    "an outage": lambda stage: stage.crash(),
}


def capped(item, cap=3):
    stage = Stage().grid(DIRTY).apply(item)
    is_autoscaler = "scaleTargetRef" in item["spec"]
    return stage.scale(deployment("web", 1) if is_autoscaler else item, tiers=ceiling(cap))


def write(stage, item, size):
    return stage.apply(item, **{size_field(item): size}).run(1)


def skip(stage, seconds):
    """A scaler is reviewed every second, which is too slow to play for days."""
    stage.now += seconds
    return stage.run(1)


@pytest.mark.parametrize("meanwhile", MEANWHILE)
@pytest.mark.parametrize(
    ("kind", "night"), [("Deployment", 0), ("Deployment", 1), ("Job", 0), ("HPA", 1), ("ScaledObject", 1)]
)
def test_a_downscaler_that_restores_our_size_restores_the_owners(kind, night, meanwhile):
    stage = capped(item := KINDS[kind](10))
    assert size_of(item) == 3

    MEANWHILE[meanwhile](write(stage, item, night))
    assert size_of(item) == night
    write(stage, item, 3)
    if meanwhile == "an outage":
        stage.restart()
    stage.grid(CLEAN)

    assert (size_of(item), marks_on(item)) == (10, {})


def test_the_ceiling_of_the_morning_applies_to_what_is_restored():
    stage = capped(web := deployment("web", 10))
    write(stage, web, 0).scale(web, tiers=ceiling(6))

    write(stage, web, 3)

    assert size_of(web) == 6


def test_a_size_that_was_lowered_while_no_scheduler_ran_is_restored_too():
    stage = capped(web := deployment("web", 10))
    write(stage.crash(), web, 0).restart().grid(CLEAN)

    write(stage, web, 3)

    assert size_of(web) == 10


@pytest.mark.parametrize("meanwhile", ["nothing", "a clean grid", "a restart", "a pause"])
@pytest.mark.parametrize("minimum", [5, 10])
def test_a_tool_that_raises_the_minimum_up_to_the_owners_own_maximum_restores_the_owners(minimum, meanwhile):
    stage = capped(scaler := hpa("web", 2, 10))
    MEANWHILE[meanwhile](stage.apply(scaler, minReplicas=minimum, maxReplicas=10).run(1))

    stage.apply(scaler, minReplicas=2, maxReplicas=3).run(1).grid(CLEAN)

    assert (size_of(scaler), marks_on(scaler)) == (10, {})


def test_a_tool_that_raises_an_autoscalers_bounds_for_a_peak_restores_the_owners():
    stage = capped(scaler := hpa("web", 2, 10))
    stage.apply(scaler, minReplicas=8, maxReplicas=12).run(1).grid(CLEAN)
    assert size_of(scaler) == 12

    stage.grid(DIRTY).apply(scaler, minReplicas=2, maxReplicas=3).run(1)
    assert size_of(scaler) == 3
    stage.grid(CLEAN)
    assert size_of(scaler) == 10


@pytest.mark.parametrize("is_down", [False, True])
def test_a_raised_size_is_restored_after_a_restart(is_down):
    stage = capped(web := deployment("web", 10))
    write(stage, web, 20).grid(CLEAN)
    assert (size_of(web), marks_on(web)) == (20, {})

    write(stage.crash() if is_down else stage.restart(), web, 3).restart()

    assert size_of(web) == 10


@pytest.mark.parametrize("is_announced", [True, False], ids=["kube-downscaler", "a script"])
def test_the_maximum_leaves_room_for_a_minimum_that_a_tool_will_restore(is_announced):
    """The API server refuses a minimum above the maximum, and py-kube-downscaler then settles for less."""
    stage = capped(scaler := hpa("web", 5, 20))
    scaler["metadata"]["annotations"] |= {SAVED: "5"} if is_announced else {}

    skip(stage.apply(scaler, minReplicas=1).run(1).restart(), 3 * DAY)
    assert size_of(scaler) == 5

    skip(stage, 5 * DAY)
    assert size_of(scaler) == (5 if is_announced else 3)


def test_editing_the_scaler_lets_the_maximum_follow_a_lowered_minimum_at_once():
    stage = capped(scaler := hpa("web", 5, 20))
    stage.apply(scaler, minReplicas=1).run(1).scale(deployment("web", 1), tiers=ceiling(2))

    assert size_of(scaler) == 2


def test_what_kube_downscaler_has_put_to_sleep_is_not_resized():
    """It wakes only a workload that still has its downtime replicas."""
    web, finish_by = deployment("web", 2), format_time(START + HOUR)
    stage = Stage(100, 100).scale(web, deadline={"finishBy": finish_by, "runtime": "9h", "profile": LINEAR})
    web["metadata"]["annotations"][SAVED] = str(size_of(web))
    write(stage, web, 1)
    assert (size_of(web), stage.review.reason) == (1, "Paused")

    write(stage, web, int(web["metadata"]["annotations"].pop(SAVED)))
    assert size_of(web) == 4
    stage.unscale()
    assert size_of(web) == 2


@pytest.mark.parametrize("writes", [[0], [2], [0, 2], [0, 5], [0, 15], [0, 10], [2, 0, 2], [0, 5, 0, 5]])
def test_an_owners_own_sizes_stand(writes):
    stage = capped(web := deployment("web", 10))
    for size in writes:
        write(stage, web, size)

    stage.grid(CLEAN).restart()
    assert size_of(web) == writes[-1]


@pytest.mark.parametrize("earlier", [[], [0, 3], [0, 5], [0, 10]])
def test_the_owner_may_choose_our_size_once_no_restore_is_awaited(earlier):
    stage = capped(web := deployment("web", 10))
    for size in earlier:
        write(stage, web, size).grid(CLEAN)

    write(stage.grid(CLEAN), web, 3)

    assert (size_of(web), marks_on(web)) == (3, {})


@pytest.mark.parametrize(("lowered", "later"), [(2, 3), (0, 10)])
def test_after_a_week_a_size_is_the_owners_own_unless_it_is_zero(lowered, later):
    stage = capped(web := deployment("web", 10))
    write(stage, web, lowered).unscale().run(8 * DAY)
    assert bool(marks_on(web)) == (lowered == 0)

    write(stage, web, 3)
    assert size_of(web) == later


def test_an_owners_zero_never_stands_for_another_size():
    stage = capped(web := deployment("web", 10), cap=0)
    write(stage, web, 5).grid(CLEAN)

    write(stage, web, 0)
    assert size_of(web) == 0


def test_an_owner_may_set_the_parallelism_of_a_job_that_we_suspended_to_zero():
    stage = capped(batch := job("web", 10), cap=0)
    write(stage, batch, 0).grid(CLEAN)

    assert batch["spec"]["parallelism"] == 0


@pytest.mark.parametrize("night", [None, 0])
def test_a_backup_that_is_restored_without_its_scaler_comes_back_at_the_owners_size(night):
    """Velero keeps labels and annotations, and the object gets a new UID."""
    stage = capped(web := deployment("web", 10))
    if night is not None:
        write(stage, web, night)
    restored = copy.deepcopy(web)
    restored["metadata"]["uid"] = "restored"

    elsewhere = Stage().apply(restored).run(1)
    if night is not None:
        write(elsewhere, restored, 3)

    assert (size_of(restored), marks_on(restored)) == (10, {})


def test_a_rollback_that_brings_back_old_annotations_changes_no_size():
    """A ReplicaSet keeps a copy of its Deployment's annotations, which `kubectl rollout undo` puts back."""
    stage = capped(web := deployment("web", 10))
    old = dict(web["metadata"]["annotations"])
    write(stage.grid(CLEAN), web, 3)

    web["metadata"]["annotations"] = old
    stage.apply(web).run(1)

    assert (size_of(web), marks_on(web)) == (3, {})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("owners", [10**9, LARGEST])
def test_the_largest_sizes_are_given_back(kind, owners):
    stage = capped(item := KINDS[kind](owners))
    assert size_of(item) == 3

    write(stage, item, 1).restart()
    assert all(len(value) <= 63 for value in item["metadata"]["labels"].values())
    write(stage, item, 3).restart().unscale()

    assert size_of(item) == owners


def test_the_largest_maximum_that_an_earlier_release_recorded_is_given_back():
    scaler = hpa("web", 1, 3)
    scaler["metadata"]["labels"] = {names.SCALED: "true"}
    scaler["metadata"]["annotations"] = {names.OWNER_REPLICAS: "2147483647", names.SCALED_TO: "3"}

    Stage().apply(scaler).run(1)
    assert size_of(scaler) == LARGEST


@pytest.mark.parametrize("text", ["2147483648", "-1", "", "ten", "9" * 5000])
def test_a_record_that_is_no_size_is_removed_and_changes_nothing(text):
    web = deployment("web", 3)
    web["metadata"]["labels"] = {names.SCALED: "true", names.RESTORE: f"3-to-{text}"}
    web["metadata"]["annotations"] = {names.OWNER_REPLICAS: text, names.SCALED_TO: "3"}
    Stage().apply(web).run(1)

    assert (size_of(web), marks_on(web)) == (3, {})


class Interleavings(RuleBasedStateMachine):
    """Whatever happens, the target ends at the size that it would have in a cluster with no scaler.

    `expected` is that size. Two writes cannot be told from others, so they are left out: an owner's choice of
    a size that the scaler has used, and a tool's change to a size that the scaler itself might set.
    """

    @initialize(
        kind=st.sampled_from(list(KINDS)), owners=st.sampled_from([5, 12, LARGEST]), serves=st.booleans()
    )
    def start(self, kind, owners, serves):
        self.item, self.expected, self.saved = KINDS[kind](owners), owners, None
        self.item["status"] = {"readyReplicas": LARGEST}
        self.stage = capped(self.item, 4).add(*[SERVICE] if serves else [])
        self.target = self.stage.scalers["scaler"]["spec"]["scaleTargetRef"]
        self.least = 1 if kind == "HPA" else 0

    def write(self, size, is_seen_at_once):
        self.stage.apply(self.item, **{size_field(self.item): size}).run(is_seen_at_once)

    @rule(size=st.integers(3, 15) | st.just(LARGEST))
    @precondition(lambda self: self.saved is None)
    def the_owner_scales(self, size):
        if size not in {each.size for each in self.stage.all(Rescale)}:
            self.expected = size
            self.write(size, True)

    @rule(size=st.integers(0, 2), is_seen_at_once=st.booleans())
    @precondition(lambda self: self.saved is None)
    def a_tool_saves_and_shrinks(self, size, is_seen_at_once):
        self.saved = size_of(self.item), self.expected
        self.expected = max(size, self.least)
        self.write(self.expected, is_seen_at_once)

    @rule(is_seen_at_once=st.booleans())
    @precondition(lambda self: self.saved)
    def the_tool_restores(self, is_seen_at_once):
        (found, self.expected), self.saved = self.saved, None
        self.write(found, is_seen_at_once)

    @rule(intensity=st.sampled_from([CLEAN, DIRTY]))
    def the_grid_changes(self, intensity):
        self.stage.grid(intensity)

    @rule(cap=st.integers(3, 9))
    def the_scaler_is_set(self, cap):
        self.stage.scale(None, scaleTargetRef=self.target, tiers=ceiling(cap))

    @rule()
    @precondition(lambda self: self.stage.scalers)
    def the_scaler_is_deleted(self):
        self.stage.unscale()

    @rule(is_paused=st.booleans())
    def the_pause_changes(self, is_paused):
        self.stage.pause(is_paused).run(1)

    @rule(seconds=st.sampled_from([30, HOUR]))
    def time_passes(self, seconds):
        skip(self.stage, seconds)

    @rule()
    def the_scheduler_crashes(self):
        self.stage.crash()

    @rule()
    def the_scheduler_restarts(self):
        self.stage.restart()

    def teardown(self):
        if not hasattr(self, "stage"):
            return
        assert size_of(self.item) <= self.expected
        self.stage.restart().grid(CLEAN).pause().run(1)
        assert size_of(self.item) == self.expected
        if self.saved:
            self.the_tool_restores(True)
            assert size_of(self.item) == self.expected


TestInterleavings = Interleavings.TestCase
TestInterleavings.settings = settings(max_examples=50, stateful_step_count=25, deadline=None)
