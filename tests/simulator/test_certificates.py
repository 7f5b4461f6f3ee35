"""The sandbox's certificates pass the strict checks that Python makes by default from 3.13 on."""

import asyncio
import ssl

from green_sim.sandbox.control_plane import Authority
from green_sim.sandbox.processes import LOOPBACK


async def test_a_strict_client_accepts_a_server(tmp_path):
    authority = Authority(tmp_path)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(*authority.issue("server", addresses=[LOOPBACK]))
    strict = ssl.create_default_context(cafile=authority.certificate)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT

    async with await asyncio.start_server(
        lambda _, writer: writer.close(), LOOPBACK, 0, ssl=serving
    ) as server:
        _, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=strict)
        assert (("commonName", "server"),) in writer.get_extra_info("peercert")["subject"]
        writer.close()
