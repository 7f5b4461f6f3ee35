"""What can come next on a command line, in kubectl's protocol: a line each, and then a directive."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from enum import EnumType
from typing import Any, get_type_hints

from green_api import names
from kubectl_green.options import Target, command_first, parse_resource

_FILES, _NO_FILES = ":0", ":4"


def complete(group: Any, words: Sequence[str]) -> list[str]:
    """The last word is the unfinished one, and may be empty."""
    *done, begun = words or [""]
    name, *rest = command_first(done) or [""]
    command = group.commands.get(name)
    if command is None:
        commands = (f"{word}\t{each.get_short_help_str(80)}" for word, each in group.commands.items())
        return _lines(commands, begun)
    if begun.startswith("--") and "=" in begun:
        flag, _, begun = begun.partition("=")
        rest.append(flag)
    flags = {flag: each for each in command.params for flag in each.opts if flag.startswith("-")}
    given, arguments, awaited = _parse(rest, flags)
    if awaited is None and begun.startswith("-"):
        return _lines((f"{flag}\t{each.help}" for flag, each in flags.items()), begun)
    if awaited and any(kind in (awaited.metavar or "") for kind in ("FILE", "DIR")):
        return [_FILES]
    parameter = awaited or next((each for each in command.params if each not in flags.values()), None)
    if isinstance(choices := parameter and get_type_hints(command.callback)[parameter.name], EnumType):
        return _lines(map(str, list(choices)), begun)
    if name == "top" and not (awaited or arguments or "/" in begun):
        return _lines(("nodes", "pods"), begun)
    prefix = "" if awaited else begun[: begun.find("/") + 1]
    with contextlib.suppress(Exception):  # whatever goes wrong, nothing may be printed over the prompt
        if wanted := awaited.name if awaited else _kind_named(name, arguments, prefix):
            return _lines((prefix + each for each in _names(wanted, given)), begun)
    return [_NO_FILES]


def _parse(words: Sequence[str], flags: dict[str, Any]) -> tuple[dict[str, str], list[str], Any]:
    """The flags' values, the arguments, and the flag that still awaits its value."""
    given = {each.name: os.environ[each.envvar] for each in flags.values() if each.envvar in os.environ}
    arguments, awaited = [], None
    for word in words:
        flag, has_value, value = word.partition("=")
        if awaited:
            given[awaited.name], awaited = word, None
        elif flag in flags and has_value:
            given[flags[flag].name] = value
        elif flag in flags:
            awaited = None if flags[flag].is_flag else flags[flag]
        elif not word.startswith("-"):
            arguments.append(word)
    return given, arguments, awaited


def _kind_named(command: str, arguments: Sequence[str], prefix: str) -> str | None:
    if command == "top":
        kind, name = parse_resource([*arguments, prefix] if prefix else arguments, "nodes", "pods")
        return None if name else kind
    if command == "release":
        return "pods"
    return None if arguments else {"explain": "pods", "forecast": "gridzones"}.get(command)


def _names(wanted: str, given: dict[str, str]) -> list[str]:
    from kubectl_green.completion.lookup import contexts, names_of

    if wanted == "context":
        return contexts(given.get("kubeconfig"))
    target = Target(given.get("kubeconfig"), given.get("context"), names.NAMESPACE, names.SCHEDULER_NAME)
    return target.run(lambda cluster: names_of(cluster, wanted, given.get("namespace")), label="")


def _lines(candidates: Iterable[str], begun: str) -> list[str]:
    return [*(each for each in candidates if each.startswith(begun)), _NO_FILES]
