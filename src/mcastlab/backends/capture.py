"""A pcap per link."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count

from mcastlab.backends.network import Network
from mcastlab.backends.node import Daemon
from mcastlab.backends.pipes import Conversation, listen
from mcastlab.plan.model import Plan
from mcastlab.results.folder import RunFolder

_OPTIONS = ("-p", "-n", "-Z", "root", "-U", "-w", "-", "--immediate-mode")
_BUFFER_KIB = 16384
_FLUSH_S = 10.0
# For VLAN tags. tcpdump's default length would leave room for only a few packets in its buffer.
_SPARE_BYTES = 86


def capture_command(plan: Plan, near: str, far: str) -> list[str]:
    """Returns the tcpdump command for the node `near`, which writes pcap to its output."""
    sizes = ["-s", str(plan.frame_bytes + _SPARE_BYTES), "-B", str(_BUFFER_KIB)]
    return ["tcpdump", "-i", plan.nodes[near].towards(far).name, *_OPTIONS, *sizes]


def _stop(daemon: Daemon, messages: Conversation) -> None:
    daemon.process.terminate()
    deadline = time.monotonic() + _FLUSH_S
    while not messages.has_ended and (left_s := deadline - time.monotonic()) > 0:
        listen([messages], left_s)
    # tcpdump's last lines say how many packets the capture itself missed.
    daemon.node.note(*messages.lines)
    if not messages.has_ended:
        daemon.node.note("tcpdump did not end, so its capture may be cut short")
    daemon.node.stop_daemon(daemon, _FLUSH_S if messages.has_ended else 0)


def _unused_folder(folder: RunFolder, plan_name: str) -> str:
    """Returns a new folder's name. Each repeat has one, since nothing can be appended to a pcap."""
    names = (f"captures/{plan_name}" + (f"/{number}" if number > 1 else "") for number in count(1))
    return next(name for name in names if not (folder.path / name).exists())


@contextmanager
def capturing(network: Network, folder: RunFolder, plan_name: str) -> Iterator[None]:
    """Captures at one end of each link, which sees both directions after their impairments."""
    with ExitStack() as running:
        captures, subfolder = [], _unused_folder(folder, plan_name)
        for link in network.plan.links:
            node = network.nodes[link.a]
            argv = capture_command(network.plan, link.a, link.b)
            with folder.open(f"{subfolder}/{link.a}--{link.b}.pcap") as file:
                daemon = node.start_daemon(argv, stdout=file, stderr=subprocess.PIPE)
            captures.append(Conversation(node, daemon.process, daemon.process.stderr))
            running.callback(_stop, daemon, captures[-1])
        for messages in captures:
            while "listening on" not in (line := messages.wait_for_line()):
                messages.node.note(line)
        yield
