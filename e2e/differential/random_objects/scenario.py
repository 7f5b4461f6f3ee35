"""One seed's cluster, and the pods to try on it."""

from . import known_faults, pods, storage
from .dice import NODES, Dice
from .nodes import node

CASES_PER_SEED = 50


class Scenario:
    def __init__(self, seed):
        dice = Dice(seed)
        self.nodes = NODES[: dice.randint(3, 5)]  # so some objects name a node that is not there
        crowded = dice.chance(0.3)
        homes = self.nodes * 4 if crowded else dice.choices(self.nodes, k=dice.randint(3, 12))
        residents = [pods.resident(dice, number, home) for number, home in enumerate(homes)]
        names = [each["metadata"]["name"] for each in residents]
        self.objects = [
            *storage.storage(dice, self.nodes),
            *(each for name in pods.CLAIMS for each in storage.claim(dice, name)),
            *(pods.budget(dice, number, names) for number in range(dice.randint(0, 3))),
            *(node(dice, name, crowded) for name in self.nodes),
            *residents,
        ]
        _leave_one_user_each(self.objects, residents)
        self.cases = [pods.newcomer(dice, number) for number in range(CASES_PER_SEED)]
        for pod in self.cases:
            known_faults.avoid(pod, residents)


def _leave_one_user_each(objects, residents):
    """No scheduler lets two pods have one ReadWriteOncePod claim, and kube-scheduler counts on that."""
    claims = (each for each in objects if each["kind"] == "PersistentVolumeClaim")
    for claim in (each for each in claims if "ReadWriteOncePod" in each["spec"]["accessModes"]):
        source = {"claimName": claim["metadata"]["name"]}
        uses = [
            (pod, volume)
            for pod in residents
            for volume in pod["spec"]["volumes"]
            if volume.get("persistentVolumeClaim") == source
        ]
        for pod, volume in uses[1:]:
            pod["spec"]["volumes"].remove(volume)
