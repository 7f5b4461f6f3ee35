"""Decodes the API server's JSON, however deeply it is nested.

Some fields hold any JSON that their author likes, such as a driver's parameters in a ResourceClaim. The API
server takes thousands of levels there, and Python gives up at about a thousand. One such object would make a
whole list unreadable, and break the watch of its kind for every tenant.
"""

import re
from typing import TypeVar

import msgspec

T = TypeVar("T")

MAX_DEPTH = 200

_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[][{}]')


def decode(decoder: msgspec.json.Decoder[T], data: bytes | msgspec.Raw) -> T:
    """If the JSON is too deep to read, whatever lies below `MAX_DEPTH` reads as null."""
    try:
        return decoder.decode(data)
    except RecursionError:
        return decoder.decode(_pruned(bytes(data)))


def _pruned(data: bytes) -> bytes:
    parts, depth, kept_from = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[0] in b"[{" and (depth := depth + 1) == MAX_DEPTH + 1:
            parts += [data[kept_from : token.start()], b"null"]
        elif token[0] in b"]}" and (depth := depth - 1) == MAX_DEPTH:
            kept_from = token.end()
    return b"".join([*parts, data[kept_from:]])
