"""Label and node selectors as hashable values, so that what they match can be remembered."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from green_api.objects.node import NodeSelector, NodeSelectorTerm

# No label can have this name, so `matchFields` shares the label columns.
NODE_NAME = " name"

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def admits(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                have, bound = _integer(value), _integer(self.values[0])
                if have is not None and bound is not None:
                    return have > bound if self.operator == "Gt" else have < bound
        return False


def _integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


# All of a selector's requirements must hold, and any one of a node selector's terms.
Selector = tuple[Requirement, ...]
NodeTerms = tuple[Selector, ...]

NOTHING: Selector = (Requirement("", "In"),)
ANYWHERE: NodeTerms = ((),)


class _Expression(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def operator(self) -> str: ...
    @property
    def values(self) -> tuple[str, ...]: ...


class _LabelSelector(Protocol):
    """A label selector as a built-in object or a custom resource has it."""

    @property
    def match_labels(self) -> Mapping[str, str]: ...
    @property
    def match_expressions(self) -> Iterable[_Expression]: ...


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.admits(labels.get(requirement.key)) for requirement in selector)


def equal_to(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def label_selector(selector: _LabelSelector | None) -> Selector:
    """An absent selector matches nothing, and an empty one everything."""
    if selector is None:
        return NOTHING
    return equal_to(selector.match_labels) + _requirements(selector.match_expressions)


def node_term(term: NodeSelectorTerm) -> Selector:
    """Unlike a label selector, an empty term matches nothing."""
    by_name = tuple(Requirement(NODE_NAME, field.operator, field.values) for field in term.match_fields)
    return (_requirements(term.match_expressions) + by_name) or NOTHING


def node_terms(selector: NodeSelector | None) -> NodeTerms:
    return ANYWHERE if selector is None else tuple(map(node_term, selector.node_selector_terms or ()))


def _requirements(expressions: Iterable[_Expression]) -> Selector:
    return tuple(Requirement(each.key, each.operator, each.values) for each in expressions)
