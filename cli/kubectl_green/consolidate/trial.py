"""The policies that a user wants to try: from a node selector, or from a file."""

import re
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import ValidationError

from green_api.errors import SetupError
from green_api.resources.common import LabelSelector, Metadata
from green_api.resources.consolidation_policy import ConsolidationPolicy, ConsolidationPolicySpec
from green_api.times import parse_duration
from green_sim.replay.documents import Document, read_documents, validated

_SET = re.compile(r"(\S+)\s+(in|notin)\s*\((.*)\)")
_EQUALITY = re.compile(r"([^\s=!]+)\s*(==?|!=)\s*(\S*)")


def default_policy(selector: LabelSelector | None = None) -> ConsolidationPolicy:
    spec = ConsolidationPolicySpec(node_selector=selector or LabelSelector())
    return ConsolidationPolicy(metadata=Metadata(name="workers"), spec=spec)


class Trial(NamedTuple):
    policies: tuple[ConsolidationPolicy, ...] = ()
    file: Path | None = None

    @classmethod
    def of(cls, selector: str | None, file: Path | None) -> Self:
        if file and selector is not None:
            raise SetupError("give --selector or --filename, not both")
        if file:
            return cls(_read_policies(file), file)
        return cls() if selector is None else cls((default_policy(parse_selector(selector)),))

    def beside(self, applied: tuple[ConsolidationPolicy, ...]) -> tuple[ConsolidationPolicy, ...]:
        """The policies to plan with. A file's join those of the cluster, as `kubectl apply` would have it."""
        if self.file:
            return tuple({each.metadata.name: each for each in (*applied, *self.policies)}.values())
        return self.policies or applied or (default_policy(),)


def parse_selector(text: str) -> LabelSelector:
    """Reads a selector as kubectl does, such as `pool=metal,zone in (a, b),!gpu`."""
    labels: dict[str, str] = {}
    expressions: list[dict[str, Any]] = []
    for part in map(str.strip, re.split(r",(?![^(]*\))", text) if text.strip() else ()):
        if found := _SET.fullmatch(part):
            values = [each.strip() for each in found[3].split(",")]
            expressions.append(
                {"key": found[1], "operator": "In" if found[2] == "in" else "NotIn", "values": values}
            )
        elif found := _EQUALITY.fullmatch(part):
            operator = "NotIn" if found[2] == "!=" else "In"
            expressions.append({"key": found[1], "operator": operator, "values": [found[3]]})
        else:
            operator = "DoesNotExist" if part.startswith("!") else "Exists"
            expressions.append({"key": part.removeprefix("!").strip(), "operator": operator})
    try:
        checked = LabelSelector.model_validate({"matchExpressions": expressions}).match_expressions
    except ValidationError:
        raise SetupError(f"--selector {text[:200]!r} is not like pool=metal,zone in (a,b),!gpu") from None
    # People write an equality under matchLabels, and the policy is printed for them to apply.
    rest = tuple(
        each
        for each in checked
        if each.operator != "In"
        or len(each.values) > 1
        or labels.setdefault(each.key, each.values[0]) != each.values[0]
    )
    return LabelSelector(match_labels=labels, match_expressions=rest)


def _read_policies(file: Path) -> tuple[ConsolidationPolicy, ...]:
    """Passes over the file's other objects, such as the BMCs' Secret."""
    documents = [each for each in read_documents(file) if each.body.get("kind") == "ConsolidationPolicy"]
    if not documents:
        raise SetupError(f"{file} has no ConsolidationPolicy")
    return tuple(map(_policy, documents))


def _policy(document: Document) -> ConsolidationPolicy:
    """Also applies the rules that only the API server would check."""
    policy = validated(ConsolidationPolicy, document)
    spec, power = policy.spec, policy.spec.power
    if power and (power.redfish is None) == (power.metal3 is None):
        raise document.fault("spec.power: give either redfish or metal3")
    if power and power.redfish and power.redfish.systems is None and power.redfish.url_template is None:
        raise document.fault("spec.power.redfish: give systems or urlTemplate")
    for each in spec.node_selector.match_expressions:
        if (each.operator in ("In", "NotIn")) != bool(each.values):
            raise document.fault("spec.nodeSelector: In and NotIn need values, and the others take none")
    try:
        parse_duration(spec.after), parse_duration(power.boot_time if power else "0s")
    except ValueError as error:
        raise document.fault(str(error)) from None
    return policy
