"""Room for fragments on end hosts, for as long as the lab's own tester sends some."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from weakref import WeakKeyDictionary

from mcastlab.backends.node import COMMAND_TIMEOUT_S, NodeHandle
from mcastlab.errors import LabError
from mcastlab.measure.session.context import LabContext
from mcastlab.plan import linux

# More than the headers of IPv6 and UDP, inside those of any tunnel.
_MOST_HEADER_BYTES = 200
_SETTINGS_FOLDER = "/proc/sys/"
# A quarter of Linux's own room for fragments, and a little more than it keeps them in IPv6.
_MANY_BYTES, _KEPT_S = 1 << 20, 65.0
_PAUSE_S = 0.2
# When the tester last left many fragments on a node, on the monotonic clock.
_littered_at_s = WeakKeyDictionary[NodeHandle, float]()


def _holds_many_fragments(node: NodeHandle) -> bool:
    tables = node.read_net("sockstat") + node.read_net("sockstat6")
    sizes = re.findall(r"^FRAG6?: .* memory (\d+)", tables, re.MULTILINE)
    return any(int(size) > _MANY_BYTES for size in sizes)


def _present_values(node: NodeHandle) -> dict[str, str]:
    paths = [_SETTINGS_FOLDER + name for name in linux.REASSEMBLY]
    rows = node.outside.run(["grep", "-sH", "", *paths], timeout=COMMAND_TIMEOUT_S).stdout.split()
    return dict(row.removeprefix(_SETTINGS_FOLDER).split(":") for row in rows)


def _restore(node: NodeHandle, values: dict[str, str]) -> None:
    # A node that has died has failed the trial already, with a better message.
    with suppress(LabError, OSError):
        node.set_sysctls(values)
        if _holds_many_fragments(node):
            _littered_at_s[node] = time.monotonic()


@contextmanager
def reassembling(context: LabContext, names: Iterable[str]) -> Iterator[None]:
    """Keeps these nodes from dropping whole datagrams because others have lost a fragment."""
    nodes = (context.network.nodes[name] for name in dict.fromkeys(names))
    with ExitStack() as scope:
        for node in (node for node in nodes if linux.is_end_host(node.planned)):
            scope.callback(_restore, node, _present_values(node))
            node.set_sysctls(linux.REASSEMBLY)
            stored = context.recorder.results.environment.lab_settings
            stored["end_hosts_during_tests"] = linux.by_dotted_names(linux.REASSEMBLY)
        yield


def reassembling_stream(context: LabContext, payload_bytes: int) -> AbstractContextManager[None]:
    """Makes room for fragments on receivers and peers, if such packets can be cut on the way."""
    plan = context.network.plan
    if payload_bytes + _MOST_HEADER_BYTES <= plan.mtus[0]:
        return reassembling(context, [])
    peers = [name for name, node in plan.nodes.items() if node.relay]
    return reassembling(context, [*plan.named("receiver"), *peers])


def wait_for_room(context: LabContext) -> None:
    """Waits until the fragments that the tester has left would not crowd out a user's program's."""
    for node in (node for node in context.network.nodes.values() if node in _littered_at_s):
        while time.monotonic() < _littered_at_s[node] + _KEPT_S and _holds_many_fragments(node):
            context.show_waiting(
                f"waiting for an earlier trial's fragments to expire on {node.name}"
            )
            time.sleep(_PAUSE_S)
