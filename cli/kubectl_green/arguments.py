"""Takes a command line as kubectl would. This is light enough for `--help`."""

import re
from collections.abc import Sequence

from green_api.errors import SetupError

_SWITCHES = ("-A", "--all-namespaces", "-h", "--help", "--version", "--dry-run", "--no-headers")
_SHORT_WITH_EQUALS = re.compile("-[a-z]=")
_KINDS = {
    "pods": ("po", "pod", "pods", "podcarbon", "podcarbons"),
    "nodes": ("no", "node", "nodes"),
    "gridzones": ("zone", "gridzone", "gridzones"),
}


def in_order(words: Sequence[str]) -> list[str]:
    """The command first, wherever it stood among the flags; and `-o=json` as two words."""
    words = [part for word in words for part in _split(word)]
    at = 0
    while at < len(words) and words[at].startswith("-"):
        flag = words[at]
        is_whole = flag in _SWITCHES or "=" in flag or (len(flag) > 2 and not flag.startswith("--"))
        at += 1 if is_whole else 2
    return [*words[at : at + 1], *words[:at], *words[at + 1 :]]


def _split(word: str) -> list[str]:
    return word.split("=", 1) if _SHORT_WITH_EQUALS.match(word) else [word]


def resource(words: Sequence[str], *kinds: str) -> tuple[str, str | None]:
    """The kind and name in `KIND`, `KIND NAME` or `KIND/NAME`."""
    spelled, *rest = "/".join(words).split("/")
    kind = next((kind for kind in kinds if spelled.lower().partition(".")[0] in _KINDS[kind]), None)
    if kind is None:
        # `status` lists pods as NAMESPACE/NAME, and people paste that.
        hint = "; give a namespace with -n" if "pods" in kinds and "/" in words[0] else ""
        raise SetupError(f"this takes {' or '.join(kinds)}, and {spelled!r} is another kind{hint}")
    if len(rest) > 1:
        raise SetupError(f"expected one name, not {' '.join(rest)!r}")
    return kind, rest[0] if rest else None


def name_of(words: Sequence[str], kind: str) -> str:
    """The name in `NAME`, `KIND NAME` or `KIND/NAME`."""
    if len(words) == 1 and "/" not in words[0]:
        return words[0]
    if not (name := resource(words, kind)[1]):
        raise SetupError(f"{'/'.join(words)!r} lacks a name")
    return name
