"""Runs counted_feed.py on a lab's nodes."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Flow:
    sender: str
    group: str
    port: int
    source_port: int
    count: int
    pps: float
    size: int
    # Packets that leave back to back.
    burst: int = 1
    # Every nth packet is 1,400 bytes long, and every nth has the low TTL. 0 is none.
    long_every: int = 0
    low_ttl_every: int = 0
    low_ttl: int = 1

    @property
    def match(self):
        """What picks its packets in nftables."""
        return f"udp sport {self.source_port}"

    def trial_in(self, watch):
        (trial,) = (
            trial
            for trial in watch.trials
            if (trial.sender, trial.group, trial.port) == (self.sender, self.group, self.port)
        )
        return trial


def _command(role, flows):
    script = Path(__file__).with_name("counted_feed.py")
    return [sys.executable, "-I", "-S", str(script), role, json.dumps([*map(asdict, flows)])]


@contextmanager
def sending(lab, flows):
    """Starts the flows, and at the end of the block waits until they are sent."""
    senders = [
        lab[name].popen(_command("send", [flow for flow in flows if flow.sender == name]))
        for name in sorted({flow.sender for flow in flows})
    ]
    yield
    assert [sender.wait(timeout=120) for sender in senders] == [0] * len(senders)


@contextmanager
def playing(lab, flows):
    """Yields a dictionary that it fills at the end: by receiver and flow, the player's own count."""
    got = {}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as scope:
        players = {
            name: scope.enter_context(lab[name].popen(_command("play", flows), **pipes))
            for name in lab.plan.named("receiver")
        }
        for player in players.values():
            assert player.stdout.readline() == "joined\n"
        yield got
        for name, player in players.items():
            counts = json.loads(player.communicate(timeout=60)[0])
            got |= {(name, flow): count for flow, count in zip(flows, counts, strict=True)}
