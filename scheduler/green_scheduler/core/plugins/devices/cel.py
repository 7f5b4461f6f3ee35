"""Evaluates a device selector, as `k8s.io/dynamic-resource-allocation/cel` does.

The CEL library takes tens of megabytes, so this module is imported only once a selector is met.

An expression sees one variable, `device`. Its `attributes` and `capacity` are maps by domain, with an oddity:
looking up an unknown domain gives an empty map, although that domain is not `in` them. No map that we can
pass behaves so. We pass two, and rewrite each lookup to use the one with empty maps for the domains it names.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from itertools import groupby
from typing import Any

from cel_expr_python import cel

from green_scheduler.core.model.devices import Attribute, Device
from green_scheduler.core.plugins.devices.cel_functions import FUNCTIONS, Function, quantity, semver

_EXTENSIONS = ("bindings", "optional", "lists", "sets", "strings", "two-var-comprehensions", "regex")
_MAX_MESSAGE = 200
_MAX_COMPUTED_DOMAINS = 4

_STRING = (
    r"""\b[bB]?[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")"""
    r"""|'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
)
_STRING_OR_COMMENT = re.compile(f"{_STRING}|//[^\n]*", re.DOTALL)
# What follows is matched against an expression's skeleton, which has blanks for the text of its strings.
_DEVICE = re.compile(r"(?<![\w.])\.?device\b")
_DRIVER = re.compile(r"\.?device\.driver\b")
_FIELD = r"\s*\.\??\s*(\w+)\b(?!\s*\()"
_KEY = rf"""(?:\s*\[\??\s*(' *')\s*\]|{_FIELD})"""
_LOOKUP = re.compile(rf"\.?device(?=\.(attributes|capacity){_KEY}(?:{_KEY})?)")
_CALL = re.compile(
    r"(\.\s*(?:indexOf|lastIndexOf|validate|unwrapOpt)|\bformat\.named|\boptional\.unwrap)\s*\("
)
_LOOP = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|map|filter|sortBy|transform\w+|distinct)\s*\(")
_UNWRAPPED = ".filter(each, each.hasValue()).map(each, each.value())"
_MISSING_KEY = re.compile('Key not found in map : "(.*)"')


class UnsupportedSelectorError(Exception):
    """The API server accepted the expression, but it uses something that we do not have."""


class Program:
    """A compiled selector. Its result for a device is true, false, or the text of an error."""

    def __init__(self, expression: str) -> None:
        skeleton = _STRING_OR_COMMENT.sub(_blank, expression)
        self._domains: set[str] = set()  # those that it looks up by name
        self._reads: list[tuple[bool, str]] | None = []  # is an attribute, and name; None if it may read any
        edits = list(_calls(skeleton))
        for use in _DEVICE.finditer(skeleton):
            lookup = _LOOKUP.match(skeleton, use.start())
            domain, name = (_key(expression, lookup, 2), _key(expression, lookup, 4)) if lookup else ("", "")
            if domain:
                self._domains.add(domain)
                edits.append((*use.span(), "_padded"))
            if lookup and domain and name and self._reads is not None:
                self._reads.append((lookup[1] == "attributes", f"{domain}/{name}"))
            elif not _DRIVER.match(skeleton, use.start()):
                self._reads = None
        for start, end, text in sorted(edits, reverse=True):
            expression = expression[:start] + text + expression[end:]
        self._compiled = _compile(expression)
        # An estimate of one evaluation's work. The library gives up after 10,000 iterations in all.
        depth = 3 if "lists.range" in skeleton else min(_loop_depth(skeleton), 3)
        self.work = (3 + len(expression) // 50) * (1, 3, 30, 300)[depth]

    def input_of(self, device: Device) -> Hashable:
        """All that the result depends on. Most selectors read a value or two, which most devices share."""
        if self._reads is None:
            return device.id.driver, *device.attributes.items(), *device.capacity.items()
        attributes, capacity = device.attributes, device.capacity
        values = [(attributes if is_attribute else capacity).get(name) for is_attribute, name in self._reads]
        return device.id.driver, *values

    def run(self, device: Device) -> bool | str:
        try:
            maps = {
                "attributes": _by_domain(device.attributes, _attribute),
                "capacity": _by_domain(device.capacity, quantity),
            }
            # A domain that the expression computes, or reaches through another name, shows by its error.
            for _ in range(_MAX_COMPUTED_DOMAINS):
                result = self._evaluate(device, maps)
                missing = _MISSING_KEY.search(result) if isinstance(result, str) else None
                if (
                    not missing
                    or self._reads is not None
                    or all(missing[1] in each for each in maps.values())
                ):
                    break
                maps = {name: {missing[1]: {}} | domains for name, domains in maps.items()}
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


def _blank(match: re.Match[str]) -> str:
    text = match[0]
    return " " * len(text) if text.startswith("//") else f"'{' ' * (len(text) - 2)}'"


def _key(expression: str, lookup: re.Match[str], group: int) -> str:
    """The key in `['key']` or `.key`. It is empty if there is none, or if it is not written plainly."""
    if not lookup[group]:
        return lookup[group + 1] or ""
    literal = expression[slice(*lookup.span(group))]
    return literal[1:-1] if re.fullmatch(r"""['"][\w.-]+['"]""", literal) else ""


def _calls(skeleton: str) -> Iterator[tuple[int, int, str]]:
    """Edits, as start, end and new text, for the calls that `cel_functions` cannot serve as they stand."""
    for call in _CALL.finditer(skeleton):
        name, end = call[1].lstrip(".").strip(), _closing(skeleton, call.end())
        if name in ("indexOf", "lastIndexOf"):
            yield *call.span(1), f"._{name}"
        elif name == "unwrapOpt":
            yield call.start(), end, _UNWRAPPED
        elif name == "optional.unwrap":
            yield *call.span(1), ""
            yield end, end, _UNWRAPPED
        else:
            yield end, end, "[?0]"


def _closing(skeleton: str, start: int) -> int:
    """The position after the parenthesis that closes the one just before `start`."""
    depth = 1
    for match in re.compile("[()]").finditer(skeleton, start):
        if not (depth := depth + (1 if match[0] == "(" else -1)):
            return match.end()
    return len(skeleton)


def _loop_depth(skeleton: str) -> int:
    ends: list[int] = []
    deepest = 0
    for loop in _LOOP.finditer(skeleton):
        ends = [*(end for end in ends if end > loop.start()), _closing(skeleton, loop.end())]
        deepest = max(deepest, len(ends))
    return deepest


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
