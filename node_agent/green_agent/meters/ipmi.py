"""Reads the node's power from the BMC, with a DCMI request through the kernel's IPMI device.

The structures and the ioctl numbers are those of `linux/ipmi.h`.
"""

import ctypes
import fcntl
import os
import select
import struct
from ctypes import addressof, c_int, c_long, c_ubyte, c_uint, c_ushort, c_void_p, sizeof
from pathlib import Path

from green_agent import files
from green_agent.files import Roots
from green_agent.sensors.sensor import AbsentError


class _Message(ctypes.Structure):
    _fields_ = (("netfn", c_ubyte), ("cmd", c_ubyte), ("data_len", c_ushort), ("data", c_void_p))


class _Request(ctypes.Structure):
    _fields_ = (("addr", c_void_p), ("addr_len", c_uint), ("msgid", c_long), ("msg", _Message))


class _Reply(ctypes.Structure):
    _fields_ = (("recv_type", c_int), *_Request._fields_)


_SEND_COMMAND = 0x8000_690D | sizeof(_Request) << 16
_RECEIVE_MSG_TRUNC = 0xC000_690B | sizeof(_Reply) << 16
_BMC_ADDRESS = struct.pack("ihBx", 0x0C, 0x0F, 0)  # the system interface, the BMC's channel, LUN 0

_GROUP_EXTENSION, _GET_POWER_READING, _DCMI = 0x2C, 0x02, 0xDC
_SYSTEM_POWER = bytes((_DCMI, 1, 0, 0))
# The reply has a completion code, the group, the current watts, 14 bytes of statistics, and a state.
_POWER_READING = struct.Struct("<BBH14xB")
_MEASURING = 0x40
_UNSUPPORTED = (b"\xc1", b"\xd5")  # "invalid command", "not supported in the present state"
_TIMEOUT_MILLISECONDS = 6000  # The driver itself gives up after five seconds.


class Ipmi:
    def __init__(self, roots: Roots, device: Path) -> None:
        self._interfaces = roots.sys / "class/ipmi"
        self._device = device

    def watts(self) -> float:
        if not files.entries(self._interfaces):
            raise AbsentError(f"there is no interface in {self._interfaces}")
        try:
            descriptor = os.open(self._device, os.O_RDWR)
        except FileNotFoundError:
            raise PermissionError(f"the node has a BMC, but {self._device} is not mounted") from None
        try:
            return _parse_watts(_request_power(descriptor))
        finally:
            os.close(descriptor)  # This discards a late reply, so that the next request cannot get it.


def _request_power(descriptor: int) -> bytes:
    address, data = (ctypes.create_string_buffer(content, 64) for content in (_BMC_ADDRESS, _SYSTEM_POWER))
    command = _Message(_GROUP_EXTENSION, _GET_POWER_READING, len(_SYSTEM_POWER), addressof(data))
    fcntl.ioctl(descriptor, _SEND_COMMAND, _Request(addressof(address), len(_BMC_ADDRESS), 0, command))
    replies = select.poll()
    replies.register(descriptor, select.POLLIN)
    if not replies.poll(_TIMEOUT_MILLISECONDS):
        raise TimeoutError("the BMC does not answer")
    reply = _Reply(0, addressof(address), len(address), 0, _Message(0, 0, len(data), addressof(data)))
    fcntl.ioctl(descriptor, _RECEIVE_MSG_TRUNC, reply)
    return data.raw[: reply.msg.data_len]


def _parse_watts(reply: bytes) -> float:
    if reply.startswith(_UNSUPPORTED):
        raise AbsentError("the BMC offers no DCMI power reading")
    if not reply.startswith(bytes((0, _DCMI))) or len(reply) < _POWER_READING.size:
        raise OSError(f"the BMC gave no power reading (completion code 0x{reply[:1].hex()})")
    _, _, watts, state = _POWER_READING.unpack_from(reply)
    if not state & _MEASURING:
        raise AbsentError("the BMC's power measurement is deactivated")
    return float(watts)
