"""What this kernel can do, found by trying it in a scratch network namespace."""

import errno
import os
import socket
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial

from mcastlab.errors import LabError
from mcastlab.system import privileges, programs, syscalls
from mcastlab.system.rootless.namespace import UserNamespace

_MRT_INIT, _MRT_PIM = 200, 208


def _start_routing(family: int, protocol: int, level: int, *options: int) -> None:
    # A running smcrouted proves nothing: it logs "Ready" on a kernel that refuses this.
    with socket.socket(family, socket.SOCK_RAW, protocol) as control:
        for option in options:
            control.setsockopt(level, option, 1)


def _run(*argv: str, script: str = "") -> None:
    programs.require(argv[:1])
    done = programs.run(argv, script)
    if done.returncode:
        raise LabError(next(iter(done.stderr.splitlines()), f"{argv[0]} failed").strip())


_ipv4_routing = partial(
    _start_routing, socket.AF_INET, socket.IPPROTO_IGMP, socket.IPPROTO_IP, _MRT_INIT
)
_NFT_TRIAL = """table ip trial {
  chain c { type filter hook prerouting priority 0; counter dup to ip daddr device "lo"; }
}
"""
_NFT_EGRESS_TRIAL = """table netdev trial {
  chain c { type filter hook egress device "lo" priority 0; dup to "lo"; fwd to "lo"; }
  chain rewriting { @nh,64,8 set 1; }
}
"""


@dataclass(frozen=True)
class Ability:
    title: str
    kernel_option: str
    attempt: Callable[[], None]
    # How to get it, if that takes less than another kernel.
    remedy: str | None = None


ABILITIES = {
    "namespaces": Ability(
        "namespaces and veth links",
        "CONFIG_NET_NS, CONFIG_VETH",
        partial(_run, "ip", "link", "add", "type", "veth"),
    ),
    "tap": Ability(
        "TAP devices",
        "CONFIG_TUN",
        partial(_run, "ip", "tuntap", "add", "mode", "tap"),
        "modprobe tun; give a container /dev/net/tun.",
    ),
    "vxlan": Ability(
        "VXLAN",
        "CONFIG_VXLAN",
        partial(_run, "ip", "link", "add", "type", "vxlan", "id", "1", "dstport", "4789"),
        "modprobe vxlan.",
    ),
    "wireguard": Ability(
        "WireGuard", "CONFIG_WIREGUARD", partial(_run, "ip", "link", "add", "type", "wireguard")
    ),
    "multicast_routing": Ability("multicast routing", "CONFIG_IP_MROUTE", _ipv4_routing),
    "multicast_routing_ipv6": Ability(
        "IPv6 multicast routing",
        "CONFIG_IPV6_MROUTE",
        partial(
            _start_routing, socket.AF_INET6, socket.IPPROTO_ICMPV6, socket.IPPROTO_IPV6, _MRT_INIT
        ),
    ),
    "pim": Ability("PIM", "CONFIG_IP_PIMSM_V2", partial(_ipv4_routing, _MRT_PIM)),
    "netem": Ability(
        "netem",
        "CONFIG_NET_SCH_NETEM",
        partial(_run, "tc", "qdisc", "add", "dev", "lo", "root", "netem"),
        "modprobe sch_netem, which some distributions keep in a package of extra modules.",
    ),
    "nftables": Ability(
        "nftables with dup",
        "CONFIG_NFT_DUP_IPV4",
        partial(_run, "nft", "-f", "-", script=_NFT_TRIAL),
        "Install nftables, and modprobe nft_dup_ipv4.",
    ),
    "nftables_egress": Ability(
        "nftables on a device's way out",
        "CONFIG_NETFILTER_EGRESS, CONFIG_NFT_DUP_NETDEV, CONFIG_NFT_FWD_NETDEV",
        partial(_run, "nft", "-f", "-", script=_NFT_EGRESS_TRIAL),
        "Nothing, if the guest works; else boot a distribution kernel from Linux 5.16 on.",
    ),
}


def _attempt(name: str) -> None:
    syscalls.unshare("net")
    ABILITIES[name].attempt()


@cache
def obstacle(name: str) -> str | None:
    """Returns why the kernel lacks an ability, or `None` if the kernel has it.

    Without root it is tried in a user namespace. If there can be none, a `LabError` says why.
    """
    if name == "tap" and (closed := privileges.closed_tun()):
        return closed
    if privileges.can_make_namespaces():
        return _try(syscalls.in_own_thread, name)
    with closing(UserNamespace()) as namespace:
        return _try(namespace.call, name)


def _try(call: Callable[[Callable[[], None]], None], name: str) -> str | None:
    try:
        call(partial(_attempt, name))
    except (OSError, LabError) as error:
        return (error.strerror if isinstance(error, OSError) else None) or str(error)
    return None


def is_kept_for_root(name: str) -> bool:
    return os.strerror(errno.EPERM) in (obstacle(name) or "") and not privileges.has_root()


def lack(name: str) -> str | None:
    """Returns the words that complete "X needs ...", if the kernel lacks that ability."""
    if (reason := obstacle(name)) is None:
        return None
    ability = ABILITIES[name]
    if reason == privileges.closed_tun():
        return f"{ability.title}, and {reason}"
    if is_kept_for_root(name):
        return f"{ability.title}, which this kernel allows only with root (try sudo)"
    return (
        f"{ability.title}, which this kernel lacks ({ability.kernel_option}: {reason.rstrip('.')})"
    )
