"""Where a watcher sees what leaves an end host: whole, and ahead of any queue or impairment."""

import json
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from mcastlab.backends.node import NodeHandle
from mcastlab.errors import LabError
from mcastlab.spec import limits

_MIRROR = "watch0"
# By priority: after the filter that passes what an impairer has handled, and before its other one.
_MULTICAST = {2: "ip u32 match ip dst 224.0.0.0/4", 3: "ipv6 u32 match ip6 dst ff00::/8"}


class Egress:
    def __init__(self, node: NodeHandle, scope: ExitStack) -> None:
        self._node, self._scope, relay = node, scope, node.planned.relay
        self.devices = [relay.tap] if relay else [port.name for port in node.planned.interfaces]
        # The device whose outgoing frames are to be watched.
        self.watched = self.devices[0]

    @property
    def is_mirrored(self) -> bool:
        return self.watched == _MIRROR

    def _try(self, program: str, script: Sequence[str]) -> None:
        with suppress(LabError):
            self._node.must([program, "-force", "-batch", "-"], script)

    def prepare(self, *, is_impaired: bool) -> None:
        """Has each GSO batch leave as the packets that a wire would carry, and mirrors if needed."""
        listed = json.loads(self._node.must(["ip", "-json", "-details", "link"], logged=False))
        links = {link["ifname"]: link for link in listed if link["ifname"] in self.devices}
        cutting = "link set dev {} gso_max_segs {}".format
        restoring = [cutting(name, link["gso_max_segs"]) for name, link in links.items()]
        self._scope.callback(self._try, "ip", restoring)
        self._node.must(["ip", "-batch", "-"], [cutting(name, 1) for name in links])
        if is_impaired or [link["qdisc"] for link in links.values()] != ["noqueue"]:
            self.mirror()

    def mirror(self) -> None:
        """Has a filter copy multicast to a bridge without ports, which costs each packet some µs.

        A packet socket on the port itself sees a frame only once it has passed the qdisc.
        """
        node, self.watched = self._node, _MIRROR
        self._scope.callback(self._try, "ip", [f"link del {_MIRROR}"])
        making = f"link add {_MIRROR} mtu {limits.MTUS[1]} type bridge mcast_snooping 0"
        node.must(["ip", "-batch", "-"], [making, f"link set dev {_MIRROR} gso_max_segs 1"])
        node.set_sysctls({f"net/ipv6/conf/{_MIRROR}/disable_ipv6": "1"})
        node.must(["ip", "link", "set", _MIRROR, "up"])
        places = {
            f"dev {device} egress prio {prio}": match
            for device in self.devices
            for prio, match in _MULTICAST.items()
        }
        self._scope.callback(self._try, "tc", [f"filter del {place}" for place in places])
        copying = f"action mirred egress mirror dev {_MIRROR} continue"
        script = [f"qdisc replace dev {device} clsact" for device in self.devices]
        script += [
            f"filter add {place} protocol {match} {copying}" for place, match in places.items()
        ]
        node.must(["tc", "-batch", "-"], script)
