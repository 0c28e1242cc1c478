"""Turns what leaves a port aside, through an impairer's own device and back.

While Linux adds, swaps or removes a qdisc of a port, the port drops every frame. A filter comes and
goes without loss. So each port has the qdisc for filters from the start, and keeps it.
"""

import time
from collections.abc import Callable

from mcastlab.backends.node import COMMAND_TIMEOUT_S, NodeHandle
from mcastlab.plan.model import Node
from mcastlab.spec.topology import END_HOSTS

# The filters' priorities. A watch's mirror uses the priorities in between.
_PASSING, _DIVERTING = 1, 4
# How long an impairer that has been cleared may take to pass on its last frames.
EMPTYING_S = 5.0
_PAUSE_S = 0.01


def watched_taps(node: Node) -> list[str]:
    """Returns a node's devices, besides its ports, on which a watch may need a filter."""
    return [node.relay.tap] if node.relay and node.role in END_HOSTS else []


def _device_beside(interface: str, prefix: str) -> str:
    return f"{prefix}{interface.rpartition('-eth')[2]}"


def wire_tap(interface: str) -> str:
    """Returns the TAP on which mcastwire takes a port's frames."""
    return _device_beside(interface, "wire")


def netem_pair(interface: str) -> tuple[str, str]:
    """Returns the veth with a port's netems, and its peer, from which frames go back to the port."""
    return _device_beside(interface, "netem"), _device_beside(interface, "back")


def hook(device: str) -> str:
    """Returns tc's command that gives a device its qdisc for filters, unless it has one."""
    return f"qdisc replace dev {device} clsact"


def redirect(device: str, side: str, target: str) -> str:
    return (
        f"filter add dev {device} {side} prio {_DIVERTING} protocol all u32 match u32 0 0 "
        f"action mirred egress redirect dev {target}"
    )


def filters(interface: str, target: str, returning: str) -> list[str]:
    """Returns tc's commands for a detour. `returning` matches the frames that come back from it."""
    return [
        hook(interface),
        f"filter add dev {interface} egress prio {_PASSING} {returning} classid 1:1",
        redirect(interface, "egress", target),
    ]


def _deletion(interface: str, priority: int) -> list[str]:
    return ["tc", "filter", "del", "dev", interface, "egress", "prio", str(priority)]


def remove(node: NodeHandle, interface: str, device: str) -> None:
    """Removes whatever there is of a detour, with the frames that are on it."""
    node.note(f"# {interface}: removing {device} and its filters")
    # The filter that turns frames aside goes first, or it would take those that come back.
    deletions = [_deletion(interface, priority) for priority in (_DIVERTING, _PASSING)]
    for command in (*deletions, ["ip", "link", "del", device]):
        node.outside.run(command, timeout=COMMAND_TIMEOUT_S)


def stop_diverting(node: NodeHandle, interface: str) -> None:
    """Removes the diverting filter, so that frames go straight out again."""
    node.must(_deletion(interface, _DIVERTING))


def let_out(holds_frames: Callable[[], object]) -> None:
    """Waits for the frames that were turned aside just before `stop_diverting`."""
    time.sleep(_PAUSE_S)
    runs_empty(holds_frames, EMPTYING_S)


def runs_empty(holds_frames: Callable[[], object], timeout_s: float) -> bool:
    """Waits until an impairer holds no frame, and says whether that came in time."""
    deadline = time.monotonic() + timeout_s
    while holds_frames():
        if time.monotonic() > deadline:
            return False
        time.sleep(_PAUSE_S)
    return True
