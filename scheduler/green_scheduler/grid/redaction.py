"""Makes a server's words fit to show, even if they echo a secret."""

import base64
import itertools
from urllib.parse import quote

_MAX_QUOTE = 300
_TELLING_PIECE = 5  # so many characters of a secret in a row


class Redactor:
    def __init__(self) -> None:
        self._secrets: dict[str, tuple[str, ...]] = {}

    def hide(self, role: str, secret: str) -> None:
        """It replaces the last secret in this role."""
        self._secrets[role] = (secret.lower(), quote(secret, safe="").lower())

    def basic(self, role: str, username: str, password: str) -> str:
        """The value of an Authorization header, which is hidden from now on, as is the password."""
        encoded = base64.b64encode(f"{username}:{password}".encode()).decode()
        self.hide(role, password or username)
        self.hide(f"encoded {role}", encoded)
        return f"Basic {encoded}"

    def quote(self, text: str) -> str:
        """Short, on one line, and with no secret or telling piece of one."""
        text = text[: _MAX_QUOTE + _TELLING_PIECE]
        hidden: set[int] = set()
        for secret in itertools.chain.from_iterable(self._secrets.values()):
            size = min(len(secret), _TELLING_PIECE)
            for start in range(len(text) - size + 1):
                if text[start : start + size].lower() in secret:
                    hidden.update(range(start, start + size))
        runs = itertools.groupby(range(min(len(text), _MAX_QUOTE)), hidden.__contains__)
        shown = "".join("***" if is_hidden else "".join(text[i] for i in run) for is_hidden, run in runs)
        return " ".join("".join(char if char.isprintable() else " " for char in shown).split()).rstrip(".")
