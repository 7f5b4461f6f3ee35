"""The random choices that every kind of object makes."""

import random

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"

NODES = tuple(f"node-{number}" for number in range(6))
NAMESPACES = {"red": {"team": "a"}, "green": {"team": "a", "stage": "test"}, "blue": {"team": "b"}}
NODE_LABELS = {
    ZONE: ("north", "south", "west"),
    REGION: ("eu", "us"),
    "rack": ("r1", "r2", ""),
    "generation": ("1", "2", "03", "new"),
}
POD_LABELS = {"app": ("web", "db"), "release": ("v1", "v2")}

_TOPICS = ("resources", "nodes", "ports", "affinity", "spread", "claims", "disks")


class Dice(random.Random):
    """Each seed stresses two topics, as a pod with every rule at once would fit nowhere."""

    def __init__(self, seed, topics=2):
        super().__init__(seed)
        self._stressed = self.sample(_TOPICS, topics)

    def touches(self, topic):
        return self.chance(0.65 if topic in self._stressed else 0.08)

    def chance(self, probability):
        return self.random() < probability

    def one(self, *options):
        return self.choice(options)

    def some(self, options, least=1, most=2):
        return self.sample(list(options), self.randint(least, min(most, len(options))))

    def several(self, make, most=2):
        return [make(self) for _ in range(self.one(1, self.randint(1, most)))]

    def maybe(self, probability, fields):
        return fields if self.chance(probability) else {}

    def namespace(self):
        return self.choices(list(NAMESPACES), (8, 1, 1))[0]

    def labels(self, vocabulary, probability=0.85):
        return {key: self.choice(values) for key, values in vocabulary.items() if self.chance(probability)}

    def expression(self, vocabulary):
        key = self.choice(list(vocabulary))
        operator = self.one("In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist")
        values = self.some(vocabulary[key]) if operator.endswith("In") else []
        return {"key": key, "operator": operator, "values": values}

    def selector(self, vocabulary):
        """Now and then absent or empty."""
        key = self.choice(list(vocabulary))
        by_label = {"matchLabels": {key: self.choice(vocabulary[key])}}
        by_expression = {"matchExpressions": [self.expression(vocabulary)]}
        return self.choices([by_label, by_expression, by_label | by_expression, {}, None], (8, 5, 1, 1, 1))[0]

    def topology(self):
        return self.one(HOST, HOST, ZONE, ZONE, "rack", REGION)
