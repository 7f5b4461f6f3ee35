"""The functions that Kubernetes adds to CEL, after `k8s.io/apiserver/pkg/cel/library`.

The CEL library takes no Python objects. So a quantity, a version, a URL, an address and a format all travel
as bytes, which no attribute can be. Equal values have equal bytes, so `==` needs no help. A quantity and a
version have the same methods, and are told apart by their first byte.

A ValueError from a function becomes an error of the expression.
"""

import ipaddress
import re
from collections.abc import Callable, Iterator
from datetime import date
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import SplitResult, parse_qs, quote, urlsplit

from green_api.quantities import NANO, nanos


class Function(NamedTuple):
    name: str  # with a leading dot for a method, whose receiver is the first parameter
    parameters: str  # the names of CEL's types, with spaces between them
    run: Callable[..., object]


def _succeeds(parse: Callable[..., object]) -> Callable[..., bool]:
    def check(*arguments: object) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return check


# Quantities and semantic versions.

_QUANTITY, _SEMVER = b"\xfe", b"\xff"  # No text has these bytes, so `string()` refuses them as it should.
_NUMBER = "(?:0|[1-9][0-9]*)"
_PRERELEASE = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_VERSION = re.compile(
    rf"((?:{_NUMBER}\.){{2}}{_NUMBER}(?:-{_PRERELEASE}(?:\.{_PRERELEASE})*)?)"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)


def quantity(text: str) -> bytes:
    """Go reads a missing number as 0, as in `Gi`."""
    return _QUANTITY + b"%d" % nanos(re.sub(r"^[+-]?\.?(?=[A-Za-z])|^[+-]\.?$|^\.$", "0", text))


def _nanos(value: bytes) -> int:
    if not value.startswith(_QUANTITY):
        raise ValueError("no such overload: a quantity is needed")
    return int(value[1:])


def _operand(value: bytes | int) -> int:
    return value * NANO if isinstance(value, int) else _nanos(value)


def _as_integer(value: bytes) -> int:
    whole, rest = divmod(_nanos(value), NANO)
    if rest or not -(2**63) <= whole < 2**63:
        raise ValueError("cannot convert value to integer")
    return whole


def semver(text: str, is_lenient: bool = False) -> bytes:
    """Leaves out the build, which no comparison looks at."""
    if is_lenient:
        parts = [re.sub("^0+(?=[0-9])", "", each) for each in text.removeprefix("v").split(".", 2)]
        text = ".".join([*parts, "0", "0"][:3])
        if len(parts) < 3 and re.search("[+-]", text):
            raise ValueError("short version cannot contain PreRelease/Build meta data")
    if not (match := _VERSION.fullmatch(text)):
        raise ValueError(f"{text!r} is not a semantic version, such as 1.2.3")
    return _SEMVER + match[1].encode()


def _precedence(value: bytes) -> tuple[Any, ...]:
    """Major, minor and patch, and then what orders the pre-releases: before the release, numbers first."""
    if not value.startswith(_SEMVER):
        raise ValueError("no such overload: a version is needed")
    release, _, prerelease = value[1:].decode().partition("-")
    marks = [(0, int(each)) if each.isdigit() else (1, each) for each in prerelease.split(".")]
    return *map(int, release.split(".")), not prerelease, marks


def _compare(left: bytes, right: bytes) -> int:
    order: Callable[[bytes], Any] = _nanos if left.startswith(_QUANTITY) else _precedence
    return int(order(left) > order(right)) - int(order(left) < order(right))


def _refuse(value: bytes) -> None:
    kind = "quantity" if value.startswith(_QUANTITY) else "semver"
    raise ValueError(f"no such overload: the value is a {kind}, and can be compared only with {kind}(...)")


def _amounts() -> Iterator[Function]:
    yield Function("._plain", "bytes", _refuse)
    yield from (Function("._plain", each, lambda value: value) for each in ("bool", "int", "string"))
    yield Function("quantity", "string", quantity)
    yield Function("isQuantity", "string", _succeeds(quantity))
    yield Function("sign", "bytes", lambda value: (_nanos(value) > 0) - (_nanos(value) < 0))
    yield Function(".isInteger", "bytes", _succeeds(_as_integer))
    yield Function(".asInteger", "bytes", _as_integer)
    yield Function(".asApproximateFloat", "bytes", lambda value: _nanos(value) / NANO)
    for parameters in ("bytes bytes", "bytes int"):
        yield Function(
            ".add", parameters, lambda left, right: _QUANTITY + b"%d" % (_nanos(left) + _operand(right))
        )
        yield Function(
            ".sub", parameters, lambda left, right: _QUANTITY + b"%d" % (_nanos(left) - _operand(right))
        )
    for parameters in ("string", "string bool"):
        yield Function("semver", parameters, semver)
        yield Function("isSemver", parameters, _succeeds(semver))
    yield Function(".major", "bytes", lambda value: _precedence(value)[0])
    yield Function(".minor", "bytes", lambda value: _precedence(value)[1])
    yield Function(".patch", "bytes", lambda value: _precedence(value)[2])
    yield Function(".compareTo", "bytes bytes", _compare)
    yield Function(".isGreaterThan", "bytes bytes", lambda left, right: _compare(left, right) > 0)
    yield Function(".isLessThan", "bytes bytes", lambda left, right: _compare(left, right) < 0)


# Lists.


def _index(within: Any, wanted: Any, start: int = 0) -> int:
    if not isinstance(within, str):
        return next((position for position, each in enumerate(within) if _is_same(each, wanted)), -1)
    if start < 0:
        raise ValueError(f"index out of range: {start}")
    return within.find(wanted, min(start, len(within)))


def _last_index(within: Any, wanted: Any, start: int | None = None) -> int:
    if not isinstance(within, str):
        return max((position for position, each in enumerate(within) if _is_same(each, wanted)), default=-1)
    if start is None:
        return within.rfind(wanted)
    if start < 0:
        raise ValueError(f"index out of range: {start}")
    return -1 if wanted and start >= len(within) else within.rfind(wanted, 0, start + len(wanted))


def _is_same(left: object, right: object) -> bool:
    return left == right and isinstance(left, bool) == isinstance(right, bool)


def _merged(maps: list[dict[object, object]]) -> dict[object, object]:
    merged = {key: value for each in maps for key, value in each.items()}
    if len(merged) < sum(map(len, maps)):
        raise ValueError("insert failed: a key already exists")
    return merged


def _lists() -> Iterator[Function]:
    yield Function("._merged", "list", _merged)
    yield Function(".isSorted", "list", lambda items: all(left <= right for left, right in pairwise(items)))
    yield Function(".sum", "list", lambda items: sum(items[1:], items[0]) if items else 0)
    yield Function(".min", "list", min)
    yield Function(".max", "list", max)
    # These stand for `indexOf` and `lastIndexOf`, which the CEL library has for strings, and cannot extend.
    wanted = ("bool", "int", "uint", "double", "string", "bytes", "list", "map", "duration", "timestamp")
    for parameters in ("string string", "string string int", *(f"list {each}" for each in wanted)):
        yield Function("._indexOf", parameters, _index)
        yield Function("._lastIndexOf", parameters, _last_index)


# Addresses and URLs. An address is its canonical text, so `string()` needs no help either.

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_Prefix = ipaddress.IPv4Interface | ipaddress.IPv6Interface
_URL = re.compile(
    r"(?!.*[\x00-\x1f\x7f])(?![^?]*%(?![0-9A-Fa-f]{2}))(/.*|\*|[A-Za-z][A-Za-z0-9+.-]*:.*)", re.DOTALL
)


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode()


def _address(value: str | bytes) -> _Address:
    address = ipaddress.ip_address(_text(value))
    if isinstance(address, ipaddress.IPv6Address) and (address.scope_id or address.ipv4_mapped):
        raise ValueError(f"IP address {_text(value)!r} has a zone, or is an IPv4-mapped IPv6 address")
    return address


def _prefix(value: str | bytes) -> _Prefix:
    address, _, length = _text(value).partition("/")
    if not re.fullmatch(_NUMBER, length):
        raise ValueError(f"{_text(value)!r} is not a CIDR, such as 10.0.0.0/8")
    return ipaddress.ip_interface(f"{_address(address)}/{length}")


def _contains(outer: _Prefix, inner: _Prefix) -> bool:
    return inner.ip in outer.network and outer.network.prefixlen <= inner.network.prefixlen


def _is_link_local_multicast(address: _Address) -> bool:
    first, second, third = address.packed[:3]
    return (first, second, third) == (224, 0, 0) if address.version == 4 else (first, second % 16) == (255, 2)


def _is_global_unicast(address: _Address) -> bool:
    """As in Go, a private address is one too."""
    is_special = (
        address.is_unspecified or address.is_loopback or address.is_multicast or address.is_link_local
    )
    return not is_special and str(address) != "255.255.255.255"


def _url(value: str | bytes) -> SplitResult:
    if _URL.fullmatch(text := _text(value)):
        parts = urlsplit(text)
        if re.fullmatch(r"(\[.*\]|[^ :]*)(:[0-9]*)?", parts.netloc.rpartition("@")[2]):
            return parts
    raise ValueError(f"{text!r} is not an absolute URL or path")


def _host(value: bytes) -> str:
    return _url(value).netloc.rpartition("@")[2]


def _port(value: bytes) -> str:
    return match[1] if (match := re.search(":([0-9]*)$", _host(value))) else ""


def _networks() -> Iterator[Function]:
    yield Function("ip", "string", lambda text: str(_address(text)).encode())
    yield Function("isIP", "string", _succeeds(_address))
    yield Function("ip.isCanonical", "string", lambda text: str(_address(text)) == text)
    yield Function(".family", "bytes", lambda value: _address(value).version)
    yield Function(".isUnspecified", "bytes", lambda value: _address(value).is_unspecified)
    yield Function(".isLoopback", "bytes", lambda value: _address(value).is_loopback)
    yield Function(".isLinkLocalUnicast", "bytes", lambda value: _address(value).is_link_local)
    yield Function(".isLinkLocalMulticast", "bytes", lambda value: _is_link_local_multicast(_address(value)))
    yield Function(".isGlobalUnicast", "bytes", lambda value: _is_global_unicast(_address(value)))
    yield Function("cidr", "string", lambda text: str(_prefix(text)).encode())
    yield Function("isCIDR", "string", _succeeds(_prefix))
    yield Function(".ip", "bytes", lambda value: str(_prefix(value).ip).encode())
    yield Function(".masked", "bytes", lambda value: str(_prefix(value).network).encode())
    yield Function(".prefixLength", "bytes", lambda value: _prefix(value).network.prefixlen)
    for parameters in ("bytes bytes", "bytes string"):
        yield Function(".containsIP", parameters, lambda net, ip: _address(ip) in _prefix(net).network)
        yield Function(
            ".containsCIDR", parameters, lambda net, other: _contains(_prefix(net), _prefix(other))
        )
    yield Function("url", "string", lambda text: _url(text).geturl().encode())
    yield Function("isURL", "string", _succeeds(_url))
    yield Function(".getScheme", "bytes", lambda value: _url(value).scheme)
    yield Function(".getHost", "bytes", _host)
    yield Function(".getHostname", "bytes", lambda value: re.sub(r"^\[|\]?(:[0-9]*)?$", "", _host(value)))
    yield Function(".getPort", "bytes", _port)
    yield Function(".getEscapedPath", "bytes", lambda value: quote(_url(value).path, "/%$&+,:;=@!'()*[]"))
    yield Function(".getQuery", "bytes", lambda value: parse_qs(_url(value).query, keep_blank_values=True))


# Named formats.


def _written_as(pattern: str, max_length: int = 2**31, *, is_prefix: bool = False) -> Callable[[str], bool]:
    def is_valid(text: str) -> bool:
        if is_prefix and len(text) > 1 and text.endswith("-"):  # as a `generateName` may
            text = text[:-2] + "a"
        return len(text) <= max_length and re.fullmatch(pattern, text) is not None

    return is_valid


_LABEL = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
_NAME = "[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_BASE64 = "[A-Za-z0-9+/]"
_is_time = _written_as(r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](.[0-9]+)?(z|[+-][0-9]{2}:[0-9]{2})")


def _is_date(text: str) -> bool:
    return _written_as("[0-9]{4}-[0-9]{2}-[0-9]{2}")(text) and _succeeds(date.fromisoformat)(text)


_FORMATS: dict[str, Callable[[str], bool]] = {
    "dns1123Label": _written_as(_LABEL, 63),
    "dns1123LabelPrefix": _written_as(_LABEL, 63, is_prefix=True),
    "dns1123Subdomain": _written_as(_SUBDOMAIN, 253),
    "dns1123SubdomainPrefix": _written_as(_SUBDOMAIN, 253, is_prefix=True),
    "dns1035Label": _written_as(f"(?=[a-z]){_LABEL}", 63),
    "dns1035LabelPrefix": _written_as(f"(?=[a-z]){_LABEL}", 63, is_prefix=True),
    "qualifiedName": _written_as(f"(?:(?=[^/]{{1,253}}/){_SUBDOMAIN}/)?{_NAME}", 317),
    "labelValue": _written_as(f"(?:{_NAME})?"),
    "uri": _succeeds(_url),
    "uuid": _written_as("(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"),
    "byte": _written_as(f"(?:{_BASE64}{{4}})*(?:{_BASE64}{{2}}==|{_BASE64}{{3}}=|{_BASE64}{{4}})"),
    "date": _is_date,
    "datetime": lambda text: (
        _is_date(text[:10]) and text[10:11] in ("t", "T") and _is_time(text[11:].lower())
    ),
}


def _validate(name: bytes, text: str) -> list[list[str]]:
    return [] if _FORMATS[name.decode()](text) else [[f"is not a valid {name.decode()}"]]


def _formats() -> Iterator[Function]:
    """Python cannot return an optional. So two of these return a list of at most one item in its place."""
    for name in _FORMATS:
        yield Function(f"format.{name}", "", name.encode)
    yield Function("format.named", "string", lambda name: [name.encode()] if name in _FORMATS else [])
    yield Function(".validate", "bytes string", _validate)


FUNCTIONS = (*_amounts(), *_lists(), *_networks(), *_formats())
