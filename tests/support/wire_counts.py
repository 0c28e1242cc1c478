"""What tcpdump sees leave each port, as a count that owes nothing to the lab's plan or counters."""

import re
import subprocess
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

from helpers import wait_for

_LINE = re.compile(r"(\S+-eth\d+) +Out .*?, length (\d+): (\d+\.\d+\.\d+\.\d+)?\S* > ([\d.]*)")
# tcpdump's own header for "any" device, less that of Ethernet.
_EXTRA_BYTES = 20 - 14


def _start_tcpdump(node, scope):
    path = Path(f"{node.name}.tcpdump").absolute()
    argv = ["tcpdump", "-entlpi", "any", "-Q", "out", "-s", "128", "-B", "8192", "-Z", "root"]
    with path.open("w") as file:
        process = node.popen([*argv, "--immediate-mode"], stdout=file, stderr=subprocess.STDOUT)
    scope.enter_context(process)
    scope.callback(process.terminate)
    return path, process


def _is_asleep(process):
    return Path(f"/proc/{process.pid}/stat").read_text().rpartition(") ")[2].startswith("S")


@contextmanager
def frames_on_links(lab):
    """Yields a dictionary that it fills at the end: by link, a count of each kind of frame.

    A kind is a length, an IPv4 source and an IPv4 destination.
    """
    frames = defaultdict(Counter)
    with ExitStack() as scope:
        started = {name: _start_tcpdump(lab[name], scope) for name in lab.plan.nodes}
        paths = {name: path for name, (path, _) in started.items()}
        processes = [process for _, process in started.values()]
        wait_for(lambda: all("listening on" in path.read_text() for path in paths.values()))
        yield frames
        # A tcpdump that is ended prints nothing of what it has yet to read.
        wait_for(lambda: all(map(_is_asleep, processes)))
    for name, path in paths.items():
        peers = {port.name: port.peer for port in lab.plan.nodes[name].interfaces}
        assert re.search(r"^0 packets dropped by kernel", path.read_text(), re.MULTILINE)
        for port, length, source, target in _LINE.findall(path.read_text()):
            ends = source, ".".join(target.split(".")[:4])
            frames[name, peers[port]][int(length) - _EXTRA_BYTES, *ends] += 1


def assert_stress_and_paths(lab, trial, frames):
    """For a trial whose packets are longer than all control frames, and are cut nowhere."""
    data = {
        link: Counter(
            {kind: count for kind, count in kinds.items() if kind[0] > trial.payload_bytes}
        )
        for link, kinds in frames.items()
    }
    # What a bridge floods to other end hosts is no part of link stress, with any forwarder.
    bystanders = {
        name
        for name, node in lab.plan.nodes.items()
        if node.role in ("sender", "host") and not node.relay
    }
    counted = {
        link: kinds.total() / trial.sent
        for link, kinds in data.items()
        if kinds and link[1] not in bystanders
    }
    planned = {(link.source, link.target): link.copies for link in trial.link_stress}
    assert counted == planned, (counted, planned)
    stored = {receiver.name: receiver for receiver in trial.receivers}
    for path in lab.plan.paths_from(trial.sender):
        assert stored[path.receiver].path == path.nodes
        for link, tunnel in zip(pairwise(path.nodes), path.tunnels(), strict=True):
            ends = tunnel and tuple(map(lab.plan.address, tunnel))
            assert [kind for kind in data[link] if not tunnel or kind[1:] == ends], (link, tunnel)
        routers = [name for name in path.nodes if lab.plan.nodes[name].role == "router"]
        assert stored[path.receiver].hops == len(routers)
