"""One seed's cluster, and the pods to try on it."""

from . import known_faults, pods, possible, storage
from .devices import Devices
from .dice import NODES, Dice
from .nodes import node

CASES_PER_SEED = 50


class Scenario:
    def __init__(self, seed, with_devices=False):
        """With devices, every pod to try has a ResourceClaim, and the other rules reject fewer nodes."""
        dice = Dice(seed, topics=1 if with_devices else 2)
        self.nodes = NODES[: dice.randint(3, 5)]  # so some objects name a node that is not there
        crowded = dice.chance(0.1 if with_devices else 0.3)
        most = 6 if with_devices else 12
        homes = self.nodes * 4 if crowded else dice.choices(self.nodes, k=dice.randint(3, most))
        residents = [pods.resident(dice, number, home) for number, home in enumerate(homes)]
        names = [each["metadata"]["name"] for each in residents]
        self.objects = [
            *storage.storage(dice, self.nodes),
            *(each for name in pods.CLAIMS for each in storage.claim(dice, name)),
            *(pods.budget(dice, number, names) for number in range(dice.randint(0, 3))),
            *(node(dice, name, crowded) for name in self.nodes),
            *residents,
        ]
        possible.share_no_single_pod_claim(self.objects, residents)
        possible.share_no_host_port(residents)
        self.cases = [pods.newcomer(dice, number) for number in range(CASES_PER_SEED)]
        if with_devices:
            devices = Devices(dice, self.nodes)
            self.objects += devices.objects
            for pod in residents:
                devices.share_with(pod, 0.2)
            for pod in self.cases:
                devices.claim_for(pod)
        for pod in self.cases:
            known_faults.avoid(pod, residents)
