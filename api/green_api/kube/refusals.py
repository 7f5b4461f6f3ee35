"""Why a request failed, and what that says about whether a write took place."""

import contextlib
import re
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Literal

from green_api.kube.client import NO_ANSWER, ApiError

Cause = Literal[
    "WebhookDown",
    "WebhookDenied",
    "PolicyDenied",
    "Forbidden",
    "Throttled",
    "Refused",
    "ServerError",
    "NoAnswer",
]

# Admission can refuse with any status, even 404, 409 or 500, so only the message identifies it.
_ADMISSION: dict[Cause, re.Pattern[str]] = {
    "WebhookDown": re.compile(r'failed calling webhook "'),
    "WebhookDenied": re.compile(r'admission webhook "[^"]*" denied the request'),
    "PolicyDenied": re.compile(r"[Pp]olicy '[^']*' (with binding '[^']*' )?denied request"),
}
_BY_STATUS: dict[int, Cause] = {
    NO_ANSWER: "NoAnswer",
    HTTPStatus.UNAUTHORIZED: "Forbidden",
    HTTPStatus.FORBIDDEN: "Forbidden",
    HTTPStatus.TOO_MANY_REQUESTS: "Throttled",
}


def cause_of(error: ApiError) -> Cause:
    for cause, words in _ADMISSION.items():
        if words.search(str(error)):
            return cause
    is_servers_fault = error.status >= HTTPStatus.INTERNAL_SERVER_ERROR
    return _BY_STATUS.get(error.status, "ServerError" if is_servers_fault else "Refused")


def is_from_admission(error: ApiError) -> bool:
    """Whether an admission webhook or policy refused the write. It may pass once someone has fixed that."""
    return cause_of(error) in _ADMISSION


def is_in_doubt(error: ApiError) -> bool:
    """Whether the write may have happened, or may still. A refusal by admission leaves no such doubt."""
    return cause_of(error) in ("NoAnswer", "ServerError")


def is_conflict(error: ApiError) -> bool:
    """Whether the object has changed since the version that the write was meant for, or exists already."""
    return error.status == HTTPStatus.CONFLICT and not is_from_admission(error)


def is_moot(error: ApiError) -> bool:
    """Whether the write no longer matters, because its object or namespace is deleted or terminating."""
    is_gone = error.status == HTTPStatus.NOT_FOUND or "is being terminated" in str(error)
    return is_gone and not is_from_admission(error)


def is_outdated(error: ApiError) -> bool:
    """Whether the object has changed or gone since the write was decided, which is nobody's fault."""
    return is_conflict(error) or is_moot(error)


def is_not_found(error: ApiError) -> bool:
    return error.status == HTTPStatus.NOT_FOUND


def is_lasting(error: ApiError) -> bool:
    """Whether the same write will fail until a person fixes something, unlike after a timeout or a 429."""
    return is_from_admission(error) or not error.transient


def may_pass(error: ApiError) -> bool:
    """Whether the write is worth another try."""
    return error.transient or error.status == HTTPStatus.CONFLICT or is_from_admission(error)


@contextlib.contextmanager
def ignoring(is_harmless: Callable[[ApiError], bool]) -> Iterator[None]:
    """Like `contextlib.suppress`, for the ApiErrors that `is_harmless` accepts."""
    try:
        yield
    except ApiError as error:
        if not is_harmless(error):
            raise
