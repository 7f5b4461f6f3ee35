"""What a node costs: by its PowerProfile, else by its cloud's list, and otherwise unknown."""

import pytest

from tests.scheduler.builders import node, profile
from tests.scheduler.world import World

TYPE = "node.kubernetes.io/instance-type"


def price_of(labels, *profiles):
    return World(node("n", labels=labels), *profiles).engine.node_price("n")


@pytest.mark.parametrize(
    ("labels", "dollars"),
    [
        ({TYPE: "m5.2xlarge"}, 0.384),
        ({TYPE: "Standard_B2pts_v2"}, 0.0084),
        ({TYPE: "Standard_B2pts_v2", "kubernetes.azure.com/scalesetpriority": "spot"}, 0.0021),
    ],
)
def test_a_list_price_says_that_it_is_one(labels, dollars):
    price = price_of(labels)
    assert (price.per_hour, price.currency, price.is_list_price) == (dollars, "USD", True)


@pytest.mark.parametrize(
    "labels",
    [
        {},
        {TYPE: "m99.2xlarge"},
        {TYPE: "n2-standard-4"},
        {TYPE: "m1.large"},
        {TYPE: "m5.2xlarge", "eks.amazonaws.com/capacityType": "SPOT"},
    ],
)
def test_no_price_is_guessed(labels):
    assert price_of(labels) is None


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"pricePerHour": 0.2, "currency": "EUR"}, (0.2, "EUR", False)),
        ({"pricePerHour": 0}, (0, "USD", False)),
        ({"currency": "EUR"}, (0.384, "USD", True)),
    ],
)
def test_a_profiles_price_comes_first(stated, expected):
    price = price_of({TYPE: "m5.2xlarge", "make": "a"}, profile("a", 10, 20, **stated))
    assert (price.per_hour, price.currency, price.is_list_price) == expected
