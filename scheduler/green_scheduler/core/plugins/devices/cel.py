"""Evaluates a device selector, as `k8s.io/dynamic-resource-allocation/cel` does.

The CEL library takes tens of megabytes, so this module is imported only once a selector is met.
"""

import re
from collections.abc import Callable, Hashable
from functools import cache
from itertools import groupby
from typing import Any

from cel_expr_python import cel

from green_scheduler.core.model.devices import Attribute, Device
from green_scheduler.core.plugins.devices.cel_functions import FUNCTIONS, Function, quantity, semver
from green_scheduler.core.plugins.devices.cel_source import Source

_EXTENSIONS = ("bindings", "optional", "lists", "sets", "strings", "two-var-comprehensions", "regex")
_MAX_MESSAGE = 200
_MAX_WORK = 50_000  # One evaluation cannot be interrupted, so it holds up all other pods.
_MAX_COMPUTED_DOMAINS = 16

_MISSING_KEY = re.compile('Key not found in map : "(.*)"')


class UnsupportedSelectorError(Exception):
    """The API server accepted the expression, but it uses something that we do not have."""


class Program:
    """A compiled selector. Its result for a device is true, false, or the text of an error."""

    def __init__(self, expression: str) -> None:
        source = Source(expression)
        self.work, self._domains, self._reads = source.work, source.domains, source.reads
        self._compiled = _compile(source.text)
        if self.work > _MAX_WORK:
            raise UnsupportedSelectorError("its loops or regular expressions would take too long")

    def input_of(self, device: Device) -> Hashable:
        """All that the result depends on. Most selectors read a value or two, which most devices share."""
        if self._reads is None:
            return device.id.driver, *device.attributes.items(), *device.capacity.items()
        return device.id.driver, *[getattr(device, field).get(name) for field, name in self._reads]

    def run(self, device: Device) -> bool | str:
        try:
            maps = {
                "attributes": _by_domain(device.attributes, _attribute),
                "capacity": _by_domain(device.capacity, quantity),
            }
            result = self._evaluate(device, maps)
            # A domain that the expression computes, or reaches through another name, shows by its error.
            for _ in range(_MAX_COMPUTED_DOMAINS if self._reads is None else 0):
                missing = _MISSING_KEY.search(result) if isinstance(result, str) else None
                if not missing or all(missing[1] in each for each in maps.values()):
                    break
                maps = {name: {missing[1]: {}} | domains for name, domains in maps.items()}
                result = self._evaluate(device, maps)
        except (RuntimeError, ValueError) as error:
            result = str(error)
        return _plain(result) if isinstance(result, str) else result

    def _evaluate(self, device: Device, maps: dict[str, dict[str, Any]]) -> bool | str:
        padding: dict[str, Any] = {domain: {} for domain in self._domains}
        # We pass over each device that allows multiple allocations, so the others need no flag of their own.
        fields = {"driver": device.id.driver, "allowMultipleAllocations": False, **maps}
        padded = {name: padding | domains for name, domains in maps.items()}
        value = self._compiled.eval(data={"device": fields, "_padded": padded})
        if value.type() == cel.Type.BOOL:
            return bool(value.value())
        if value.type() == cel.Type.ERROR:
            return str(value.value())
        return f"its result is of type {value.type().name().lower()}, and not a bool"


def _compile(expression: str) -> cel.Expression:
    try:
        try:
            return _environment().compile(expression)
        except RuntimeError as error:
            # The API server has checked the types. This checker is stricter: it refuses `1 < 2.0`.
            if "no matching overload" not in str(error) or "undeclared reference" in str(error):
                raise
            return _environment().compile(expression, disable_check=True)
    except RuntimeError as error:
        raise UnsupportedSelectorError(_plain(str(error))) from error


def _plain(message: str) -> str:
    """The first line of one of the library's messages, without its codes."""
    line = re.sub(
        r"^([A-Z_]+: )+(<input>[:\d]* )?| \[[A-Z_]+\]$| \(in container.*", "", message.split("\n")[0]
    )
    return _MISSING_KEY.sub(r"no such key: \1", line)[:_MAX_MESSAGE]


def _attribute(attribute: Attribute) -> object:
    return semver(str(attribute.value)) if attribute.kind == "version" else attribute.value


def _by_domain(values: dict[str, Any], convert: Callable[[Any], object]) -> dict[str, Any]:
    domains: dict[str, Any] = {}
    for qualified, value in values.items():
        domain, _, name = qualified.partition("/")
        domains.setdefault(domain, {})[name] = convert(value)
    return domains


@cache
def _marking() -> cel.Expression:
    return _environment().compile(r"regex.replace(device[0], device[1], '\x00\\0\x00')")


def _find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    """Uses the library's RE2, as Python's own engine has another syntax, and can take exponential time."""
    marked = _marking().eval(data={"device": [text, pattern]})
    if marked.type() == cel.Type.ERROR:
        raise ValueError(marked.value())
    found = str(marked.value()).split("\0")[1::2]
    return found if limit < 0 else found[:limit]


@cache
def _environment() -> cel.Env:
    functions = (
        *FUNCTIONS,
        Function(".find", "string string", lambda text, pattern: "".join(_find_all(text, pattern, 1))),
        Function(".findAll", "string string", _find_all),
        Function(".findAll", "string string int", _find_all),
    )
    named = groupby(
        sorted(functions, key=lambda each: each.name.lstrip(".")), lambda each: each.name.lstrip(".")
    )
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml("extensions:" + "".join(f"\n- name: {each}" for each in _EXTENSIONS)),
        variables={"device": cel.Type.DYN, "_padded": cel.Type.DYN},
        functions=[cel.FunctionDecl(name, list(map(_overload, overloads))) for name, overloads in named],
    )


def _overload(function: Function) -> cel.Overload:
    name, parameters, run = function
    types = [getattr(cel.Type, each.upper()) for each in parameters.split()]
    return cel.Overload(f"{name}({parameters})", cel.Type.DYN, types, name.startswith("."), run)
