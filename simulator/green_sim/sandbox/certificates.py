"""A throwaway certificate authority, which writes its certificates and keys to a folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import trustme

_NO_ADDRESS = "client.invalid"  # Go refuses a certificate whose list of alternative names is empty.


class KeyPair(NamedTuple):
    certificate: Path
    key: Path


class Authority:
    def __init__(self, folder: Path) -> None:
        self._authority = trustme.CA(path_length=0)
        self.certificate = folder / "authority.crt"
        self.certificate.write_bytes(self._authority.cert_pem.bytes())

    def issue(self, name: str, group: str = "", addresses: Sequence[str] = ()) -> KeyPair:
        """Issues a client certificate for the user `name` in `group`, which can also serve at `addresses`."""
        issued = self._authority.issue_cert(
            *(addresses or [_NO_ADDRESS]), common_name=name, organization_name=group or "green-sandbox"
        )
        folder, stem = self.certificate.parent, name.replace(":", "-")
        pair = KeyPair(folder / f"{stem}.crt", folder / f"{stem}.key")
        pair.certificate.write_bytes(issued.cert_chain_pems[0].bytes())
        pair.key.write_bytes(issued.private_key_pem.bytes())
        return pair
