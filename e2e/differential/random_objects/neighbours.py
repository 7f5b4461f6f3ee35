"""What a pod says about other pods."""

from .dice import NAMESPACES, POD_LABELS

_NAMESPACE_LABELS = {"team": ("a", "b"), "stage": ("test",)}
_APPS = {"app": POD_LABELS["app"]}


def affinity_term(dice):
    return {
        "topologyKey": dice.topology(),
        **_selection(dice, dice.one("matchLabelKeys", "mismatchLabelKeys")),
        **dice.maybe(0.2, {"namespaces": dice.some(NAMESPACES)}),
        **dice.maybe(0.25, {"namespaceSelector": dice.selector(_NAMESPACE_LABELS)}),
    }


def spread_constraints(dice):
    # The API server refuses two of a kind on one key.
    by_key = {each["topologyKey"]: each for each in dice.several(_spread, 3)}
    return list(by_key.values())


def _spread(dice):
    policies = dict.fromkeys(("nodeAffinityPolicy", "nodeTaintsPolicy"), ("Honor", "Ignore"))
    hard = {"whenUnsatisfiable": "DoNotSchedule", **dice.maybe(0.3, {"minDomains": dice.randint(1, 5)})}
    return {
        "topologyKey": dice.topology(),
        "maxSkew": dice.one(1, 1, 1, 2),
        **(hard if dice.chance(0.9) else {"whenUnsatisfiable": "ScheduleAnyway"}),
        **_selection(dice, "matchLabelKeys"),
        **dice.labels(policies, 0.5),
    }


def _selection(dice, keys_field):
    """Label keys need a selector, which may not name them too."""
    if dice.chance(0.25):
        return {"labelSelector": dice.selector(_APPS) or {}, keys_field: ["release"]}
    return {"labelSelector": dice.selector(POD_LABELS)}
