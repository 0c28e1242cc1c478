"""Finds out where cables lead: each NIC says who it is, and notes whom it hears.

A NIC that is down is brought up meanwhile, but not in check mode.
"""

from __future__ import annotations

import fcntl
import socket
import struct
import time
from contextlib import ExitStack, suppress
from typing import Any

from ansible.module_utils import mcastlab_host as host
from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.mcastlab_clock import ETHERTYPE, PAST_QDISCS, SOL_PACKET
from ansible.module_utils.mcastlab_nics import IS_UP
from ansible.module_utils.mcastlab_processes import Helper

_GET_FLAGS, _SET_FLAGS, _EVERY_TYPE = 0x8913, 0x8914, 3
_FLAGS = struct.Struct("16sH22x")
_LONGEST_S, _TICK_S = 900, 0.1


class Port:
    def __init__(self, name: str, label: bytes, may_change: bool, scope: ExitStack) -> None:
        node, self._name = host.lent_nics().get(name, (None, name))
        self.is_lent = node is not None
        self.senders: set[str] = set()
        with host.inside(node):
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
            # For every type, or a bridge that it is a port of would take the frames first.
            self._socket.bind((self._name, _EVERY_TYPE))
        flags = _FLAGS.unpack(
            fcntl.ioctl(self._socket, _GET_FLAGS, _FLAGS.pack(self._name.encode(), 0))
        )[1]
        self.is_up = bool(flags & IS_UP) or may_change
        if may_change and not flags & IS_UP:
            self._set_flags(flags | IS_UP)
            scope.callback(self._set_flags, flags)
        self._socket.setblocking(False)
        self._socket.setsockopt(SOL_PACKET, PAST_QDISCS, 1)
        self._header = struct.pack("!H", ETHERTYPE) + label.partition(b" ")[0]
        self._frame = (
            b"\xff" * 6 + self._socket.getsockname()[4] + struct.pack("!H", ETHERTYPE) + label
        ).ljust(60, b"\0")

    def _set_flags(self, flags: int) -> None:
        fcntl.ioctl(self._socket, _SET_FLAGS, _FLAGS.pack(self._name.encode(), flags))

    def exchange(self) -> None:
        with suppress(OSError):
            self._socket.send(self._frame)
        with suppress(OSError):
            for _ in range(1000):
                frame, (_, _, direction, _, _) = self._socket.recvfrom(1514)
                if frame[12:].startswith(self._header) and direction != socket.PACKET_OUTGOING:
                    self.senders.add(
                        frame[14:].rstrip(b"\0").decode(errors="replace").partition(" ")[2]
                    )


def _listen(helper: Helper, options: dict[str, Any], may_change: bool) -> None:
    with ExitStack() as scope:
        labels = {
            nic: f"{options['token']} {options['host']}:{nic}".encode() for nic in options["nics"]
        }
        ports = {name: Port(name, label, may_change, scope) for name, label in labels.items()}
        helper.put("ready")
        deadline = time.monotonic() + _LONGEST_S
        while time.monotonic() < deadline:
            for port in ports.values():
                port.exchange()
            timeout_s = helper.get("finish")
            if timeout_s is not None:
                is_complete = all(port.senders or not port.is_up for port in ports.values())
                deadline = min(
                    deadline, time.monotonic() + (2 * _TICK_S if is_complete else timeout_s)
                )
            time.sleep(_TICK_S)
    helper.put(
        "ports",
        {
            name: {"senders": sorted(port.senders), "is_up": port.is_up, "is_lent": port.is_lent}
            for name, port in ports.items()
        },
    )


def trace(module: AnsibleModule) -> dict[str, Any]:
    helper, options = Helper("cabling"), module.params
    if options["step"] == "start":
        helper.start(lambda: _listen(helper, options, not module.check_mode))
        helper.expect("ready", 60)
        return {}
    helper.put("finish", options["timeout_s"])
    ports = helper.expect("ports", options["timeout_s"] + 60)
    helper.stop()
    return {"ports": ports}


if __name__ == "__main__":
    host.serve(
        {
            "step": {"choices": ["start", "finish"], "required": True},
            "nics": {"type": "list", "elements": "str", "default": []},
            "host": {},
            # Tells this check's frames from another's.
            "token": {"no_log": False},
            # Seconds that a link may take to come up.
            "timeout_s": {"type": "float", "default": 10},
        },
        trace,
    )
