"""Stand-ins for a BMC, after DMTF's schemas, bmcweb, DCMI's reply and `linux/ipmi.h`. No BMC takes part."""

import base64
import contextlib
import ctypes
import json
import ssl
import struct
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

from green_sim.sandbox.control_plane import Authority

PASSWORD = "correct:horse"
CHASSIS = "/redfish/v1/Chassis"
SERVER = f"{CHASSIS}/System.Embedded.1"


def link(path):
    return {"@odata.id": path}


def _resources():
    """A blade in an enclosure, each with a meter."""
    links = {name: link(f"{SERVER}/{name}") for name in ("Power", "EnvironmentMetrics")}
    return {
        CHASSIS: {"Members": [link(f"{CHASSIS}/Enclosure"), link(SERVER)]},
        f"{CHASSIS}/Enclosure": {"Power": link(f"{CHASSIS}/Enclosure/Power")},
        f"{CHASSIS}/Enclosure/Power": {"PowerControl": [{"PowerConsumedWatts": 4000}]},
        SERVER: links | {"Links": {"ComputerSystems": [link("/redfish/v1/Systems/1")]}},
        f"{SERVER}/EnvironmentMetrics": {"PowerWatts": {"Reading": 344.0}},
        f"{SERVER}/Power": {"PowerControl": [{"PowerConsumedWatts": 340}]},
    }


def openbmc(**chassis):
    """What bmcweb serves. Each chassis is given as its watts, or None, and any fields of its own.

    Every one has the same links, and is a RackMount unless its inventory says otherwise.
    """
    resources = {CHASSIS: {"Members": [link(f"{CHASSIS}/{name}") for name in chassis]}}
    for name, (watts, fields) in chassis.items():
        path = f"{CHASSIS}/{name}"
        links = {"ComputerSystems": [link("/redfish/v1/Systems/system")], **fields.get("Links", {})}
        resources[path] = link(path) | {"ChassisType": "RackMount", **fields, "Links": links}
        resources[path] |= {each: link(f"{path}/{each}") for each in ("Power", "EnvironmentMetrics")}
        resources[f"{path}/EnvironmentMetrics"] = {} if watts is None else {"PowerWatts": {"Reading": watts}}
        resources[f"{path}/Power"] = {"PowerControl": [{"Name": "Chassis Power Control", "PowerLimit": {}}]}
    return resources


@contextlib.contextmanager
def redfish_stand_in(folder):
    """A resource that is a number is answered as that status."""
    resources, authority = _resources(), Authority(folder)
    login = f"monitor:{PASSWORD}".encode()
    (folder / "credentials").write_bytes(login + b"\n")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            known = self.headers["Authorization"] == f"Basic {base64.b64encode(login).decode()}"
            found = resources.get(self.path, 404) if known else 401
            self.send_response(found if isinstance(found, int) else 200)
            self.send_header("Location", f"{SERVER}/Power")
            self.send_header("Content-Length", str(len(body := json.dumps(found).encode())))
            self.end_headers()
            self.wfile.write(body)

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("bmc", addresses=["127.0.0.1"]))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield SimpleNamespace(
                url=f"https://127.0.0.1:{server.server_port}",
                resources=resources,
                authority=authority.certificate,
                credentials=folder / "credentials",
            )
        finally:
            server.shutdown()


def ipmi_stand_in(reply):
    """An `ioctl` that answers as the driver does on a 64-bit machine."""

    def ioctl(_, number, argument):
        if number == 0x8028690D:  # IPMICTL_SEND_COMMAND
            address, address_size, _, netfn, command, size, data = struct.unpack("PIlBBHP", bytes(argument))
            assert ctypes.string_at(address, address_size).hex() == "0c0000000f000000"
            assert (netfn, command, ctypes.string_at(data, size).hex()) == (0x2C, 0x02, "dc010000")
        else:
            assert number == 0xC030690B  # IPMICTL_RECEIVE_MSG_TRUNC
            *_, room, data = struct.unpack("iPIlBBHP", bytes(argument))
            assert room >= len(reply)
            ctypes.memmove(data, reply, len(reply))
            struct.pack_into("H", argument, struct.calcsize("iPIlBB"), len(reply))

    return ioctl
