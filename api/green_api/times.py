"""Parses and formats durations and timestamps. Both are held as seconds, a timestamp since 1970."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

_UNITS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *(ms|[dhms]) *")
_DURATION = re.compile(f"(?:{_PART.pattern})+")
# Go also takes the micro sign and the Greek mu, which look alike.
_GO_UNITS = _UNITS | {"us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}
_GO_PART = re.compile(r"([0-9]{1,19}(?:\.[0-9]*)?|\.[0-9]+)([mun\u00b5\u03bc]s|[hms])")
_GO_DURATION = re.compile(f"[-+]?(?:0|(?:{_GO_PART.pattern})+)")
_YEAR_2200 = 7_258_118_400


@lru_cache(maxsize=256)
def parse_duration(text: str) -> float:
    """Returns the seconds in `90s`, `1h30m` or `1.5d`. Only zero may go without a unit."""
    lowered = text.strip().lower()
    if lowered == "0":
        return 0.0
    if not _DURATION.fullmatch(lowered):
        raise ValueError("expected a duration such as 90s, 1h30m or 2d")
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(lowered))


def parse_go_duration(text: str) -> float:
    """Returns the seconds in a Go duration such as `1h0m0s`, which has no days and may be negative."""
    if not _GO_DURATION.fullmatch(text):
        raise ValueError("expected a duration such as 90s or 1h30m")
    seconds = sum(float(number) * _GO_UNITS[unit] for number, unit in _GO_PART.findall(text))
    return -seconds if text.startswith("-") else seconds


def parse_time(text: str) -> float:
    """Parses an RFC 3339 timestamp. One with no offset is in UTC."""
    parsed = datetime.fromisoformat(text.strip().upper())
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()


def moment(text: str | None) -> float | None:
    """Parses a timestamp that someone else wrote. Returns None if it is absent or implausible."""
    if text:
        with suppress(ValueError, OverflowError):
            return parsed if 0 < (parsed := parse_time(text)) < _YEAR_2200 else None
    return None


@lru_cache(maxsize=256)  # Many pods share a start time, and one record may hold the same time twice.
def format_time(seconds: float, precision: str = "seconds") -> str:
    """Formats a timestamp as RFC 3339 in UTC. Events and Leases need the precision `microseconds`."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=precision).replace("+00:00", "Z")
