"""What `doctor` and `release` tell the user to do next."""

import shlex

import pytest
import typer

from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.grid_zone import GridZone
from kubectl_green import main, release
from kubectl_green.cluster import ForbiddenError, Listed
from kubectl_green.doctor.checks import Checkup
from kubectl_green.doctor.diagnosis import CHECKS
from kubectl_green.installation import Held
from kubectl_green.options import Target
from kubectl_green.terminal import Page

WAITING, SCALED = Held("shop", "Pod", "p", "waiting"), Held("shop", "Deployment", "d", "scaled")


def suggested(held, target):
    """Returns the words of each command that `release` suggests on a narrow terminal."""
    release.draw(target.flags, page := Page(width=40), release.Answer(None, "running", False, [], held))
    return [shlex.split(note.plain.partition("run: ")[2]) for note in page.notes if "kubectl" in note.plain]


def test_release_suggests_itself_only_while_pods_wait():
    assert suggested([SCALED], Target()) == [["kubectl", "green", "pause"]]
    assert suggested([WAITING], Target())[0] == ["kubectl", "green", "release", "-A"]


def test_a_suggested_command_acts_on_the_same_cluster_and_installation():
    given = {"kubeconfig": "my files/config", "context": "prod", "scheduler_name": "blue"}
    commands = typer.main.get_command(main.app).commands

    lines = suggested([WAITING], Target(**given))

    assert [words[2] for words in lines] == ["release", "pause"]
    for _, _, name, *words in lines:
        assert given.items() <= commands[name].make_context(name, words).params.items()


def with_status(model, name, spec, status, reason, **fields):
    ready = {"type": "Ready", "status": status, "reason": reason, "message": "Why.", "observedGeneration": 1}
    conditions = [ready | {"lastTransitionTime": "2030-01-01T00:00:00Z"}]
    metadata = {"name": name, "generation": 1}
    return model.model_validate(
        {"metadata": metadata, "spec": spec, "status": {"conditions": conditions, **fields}}
    )


@pytest.mark.parametrize(
    ("zone_is_ready", "reason", "level"),
    [
        ("False", "NoGridData", "warning"),
        ("False", "TargetNotFound", "fault"),
        ("True", "NoGridData", "fault"),
        (None, "NoGridData", "fault"),  # The user may not list zones, so no other finding shows the fault.
    ],
)
async def test_a_scaler_does_not_repeat_the_fault_of_its_zone(zone_is_ready, reason, level):
    class Cluster:
        async def list(self, kind, model, namespace=None):
            if model is CarbonAwareScaler:
                spec = {"budget": {"gramsPerHour": 1}}
                return Listed([with_status(model, "s", spec, "False", reason, gridZone="z")], False)
            if zone_is_ready is None:
                raise ForbiddenError("you may not list gridzones")
            spec = {"source": {"configMap": {"name": "typo"}}}
            return Listed([with_status(GridZone, "z", spec, zone_is_ready, "Any")], False)

    findings = [each async for each in CHECKS["Scalers"](Checkup(Cluster(), None, 0, None, None))]

    assert [each.level for each in findings] == [level]
