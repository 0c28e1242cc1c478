"""The tester's commands for one stream."""

import secrets
from dataclasses import dataclass, field
from functools import cached_property

from mcastlab.plan.model import Path, Plan, is_ipv6, is_source_specific
from mcastlab.spec.traffic import Traffic

PROBE_PORT, TRIAL_PORT, BESIDE_PORT = 7700, 7701, 7706
# Further streams of one trial take the ports from this one on.
FURTHER_PORT = 7800
# A sender that spun for longer would take a CPU from the network.
SPIN = "25us"
# Above this rate even that would take over a tenth of a CPU, and at 20,000 packets/s a whole one.
_MOST_SPINNING_PPS = 2000


@dataclass(frozen=True)
class Flow:
    sender: str
    group: str
    # Packets go to this many consecutive groups in turn.
    groups: int = 1


@dataclass(frozen=True)
class Stream:
    plan: Plan
    flow: Flow
    port: int
    # Whether it goes by unicast even where the mode is another.
    by_unicast: bool = False
    id: int = field(default_factory=lambda: secrets.randbits(32))

    @property
    def _is_unicast(self) -> bool:
        return self.by_unicast or self.plan.mode == "unicast"

    @cached_property
    def paths(self) -> dict[str, Path]:
        return {path.receiver: path for path in self.plan.paths_from(self.flow.sender)}

    def device(self, name: str) -> str:
        """Returns the device on which a receiver joins."""
        if self.plan.mode == "overlay":
            return self.plan.nodes[name].multicast_device or ""
        return self.plan.port(self.paths[name]).name

    def _address(self, name: str) -> str:
        """Returns a receiver's address on the link that multicast would take to it."""
        if self.plan.mode != "overlay" and (on_link := self.plan.port(self.paths[name]).addresses):
            return on_link.like(self.flow.group)
        return self.plan.address(name, like=self.flow.group)

    def _endpoint(self, unicast: str) -> str:
        address = unicast if self._is_unicast else self.flow.group
        return f"[{address}]:{self.port}" if is_ipv6(address) else f"{address}:{self.port}"

    def _command(self, *arguments: str) -> list[str]:
        groups = [f"--groups={self.flow.groups}"] if self.flow.groups > 1 else []
        return ["mcastperf", *arguments, *groups, "--stream", str(self.id), "--json"]

    def receiver(self, name: str) -> list[str]:
        joining = []
        if not self._is_unicast and is_source_specific(self.flow.group):
            joining = ["--source", self.plan.address(self.flow.sender, like=self.flow.group)]
        # A receiver whose link is down has no route to join by, and no IPv6 address to bind to.
        anywhere = "::" if is_ipv6(self.flow.group) else "0.0.0.0"
        device = ["--interface", self.device(name)]
        return self._command("recv", self._endpoint(anywhere), "--control", *device, *joining)

    def sender(self, traffic: Traffic, ttl: int, time_limit_s: float) -> list[str]:
        addresses = map(self._address, self.paths)
        spin = SPIN if traffic.intended_pps <= _MOST_SPINNING_PPS else "0us"
        return self._command(
            "send",
            *dict.fromkeys(map(self._endpoint, addresses)),
            *("--payload", str(traffic.payload_bytes), "--pps", repr(traffic.intended_pps)),
            *("--count", str(traffic.count), "--ttl", str(ttl)),
            *("--time-limit", f"{time_limit_s:.3f}s", "--queue-is-link", f"--spin={spin}"),
        )

    def owed(self, sent_per_target: list[int]) -> dict[str, int]:
        """Returns how many packets each receiver should have had."""
        receivers = list(self.paths)
        counts = sent_per_target * (1 if self._is_unicast else len(receivers))
        return dict(zip(receivers, counts, strict=True))
