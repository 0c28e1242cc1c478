"""What tcpdump sees leave each port, as a count that owes nothing to the lab's plan or counters."""

import re
import subprocess
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

import pytest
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


def _data_frames(trial, frames):
    return {
        link: data
        for link, kinds in frames.items()
        if (data := {kind: count for kind, count in kinds.items() if kind[0] > trial.payload_bytes})
    }


def assert_stress(trial, packets):
    """`packets` has the true count of each link that carried the flow."""
    assert trial.links is not None, trial.links_note
    assert {(use.source, use.target): use.packets for use in trial.links} == packets
    copies = {link: count / trial.sent for link, count in packets.items()}
    stated = {(link.source, link.target): link.copies for link in trial.link_stress}
    assert stated == pytest.approx(copies, abs=1e-3)
    for receiver in trial.receivers:
        assert receiver.path, receiver.path_note
        most = max(copies[link] for link in pairwise(receiver.path))
        assert receiver.link_stress == pytest.approx(most, abs=1e-3)


def assert_links(trial, frames):
    """For a trial whose packets are longer than all control frames, and are cut nowhere.

    A frame may hold a few of them, as over TCP.
    """
    data = _data_frames(trial, frames)

    def total(measure):
        return {
            link: sum(measure(kind[0]) * count for kind, count in kinds.items())
            for link, kinds in data.items()
        }

    assert_stress(trial, total(lambda length: length // trial.payload_bytes))
    assert {(use.source, use.target): use.bytes for use in trial.links} == total(int)


def measure_beside_tcpdump(lab, **traffic):
    """Returns a trial whose links have passed `assert_links`."""
    with frames_on_links(lab) as frames:
        trial = lab.measure(payload=700, **traffic)
    assert_links(trial, frames)
    return trial


def assert_stress_and_paths(lab, trial, frames):
    """As `assert_links`, for a forwarder that takes the planned paths."""
    assert_links(trial, frames)
    data = _data_frames(trial, frames)
    for path in lab.plan.paths_from(trial.sender):
        receiver = trial.receiver(path.receiver)
        assert receiver.path == path.nodes
        for link, tunnel in zip(pairwise(path.nodes), path.tunnels(), strict=True):
            ends = tunnel and tuple(map(lab.plan.address, tunnel))
            assert [kind for kind in data[link] if not tunnel or kind[1:] == ends], (link, tunnel)
        routers = [name for name in path.nodes if lab.plan.nodes[name].role == "router"]
        assert receiver.hops == len(routers)
