"""Qdiscs as the kernel tells them over netlink, because tc prints no model of bursty loss."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass

from mcastlab.system import netlink

_TCA_KIND, _TCA_OPTIONS, _TCA_STATS = 1, 2, 3
_TCMSG = struct.Struct("4xiII4x")


@dataclass(frozen=True)
class Qdisc:
    interface: str
    kind: str
    handle: int
    parent: int
    drops: int
    backlog_bytes: int
    options: bytes


def _parse(message: bytes, names: dict[int, str]) -> Qdisc:
    index, handle, parent = _TCMSG.unpack_from(message)
    fields = netlink.nested(message[_TCMSG.size :])
    drops, backlog_bytes = struct.unpack_from("12xI16xI", fields[_TCA_STATS])
    kind, options = fields[_TCA_KIND].rstrip(b"\0").decode(), fields.get(_TCA_OPTIONS, b"")
    return Qdisc(names.get(index, ""), kind, handle, parent, drops, backlog_bytes, options)


def parse_qdiscs(messages: Iterable[bytes], interfaces: Iterable[tuple[int, str]]) -> list[Qdisc]:
    """Decodes what `netlink.qdiscs` returns."""
    names = dict(interfaces)
    return [_parse(message, names) for message in messages]
