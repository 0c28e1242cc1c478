"""How long a measured tree takes to repair itself. Run: sudo .venv/bin/python benchmarks/repair.py"""

import signal
import threading
from collections.abc import Callable

from mcastlab import Lab, Topology
from mcastlab.spec.modes import Tree

PEERS, PPS, ROUNDS = 12, 200, 3


def star() -> Topology:
    """Peers 20 ms apart. The sender is not the root, so that the root can fail."""
    net = Topology("star", tree="measured")
    hub = net.router("hub", peer=False)
    hosts = [net.sender("root", peer=True), net.sender("tx", peer=True)]
    for host in hosts + [net.receiver(f"rx{number}", peer=True) for number in range(PEERS - 2)]:
        net.link(hub, host, delay="10ms")
    return net


def end(lab: Lab, name: str, how: signal.Signals) -> None:
    relay = next(daemon for daemon in lab[name].daemons if daemon.name == "mcastrelay")
    # The lab would take its end for a fault.
    lab[name].daemons.remove(relay)
    relay.process.send_signal(how)


def change_address(lab: Lab) -> None:
    """Has the router map a child's tunnel to another port, as a NAT does that has forgotten it."""
    rules = f"""
        table ip mapping {{
            chain out {{
                type nat hook postrouting priority 100
                ip saddr {lab["rx"].address} udp sport 7702 masquerade to :20000
            }}
            chain old {{
                type filter hook prerouting priority -300
                ip daddr {lab["rx"].address} udp dport 7702 drop
            }}
        }}
    """
    lab["nat"].run(["nft", "-f", "-"], input=rules, check=True)


def outage_at_new_address_s(tree: Tree) -> float:
    net = Topology("nat", tree=tree)
    ends = net.sender("tx", peer=True), net.receiver("rx", peer=True)
    net.chain(ends[0], net.router("nat", peer=False), ends[1], delay="10ms")
    with Lab(net, "overlay", announce=lambda message: None) as lab:
        (timer := threading.Timer(1.0, change_address, (lab,))).start()
        trial = lab.measure(pps=PPS, duration="6s")
        timer.join()
    return trial.receivers[0].lost / PPS


FAILURES: dict[str, Callable[[Lab, str], None]] = {
    "clean exit": lambda lab, inner: end(lab, inner, signal.SIGTERM),
    "crash": lambda lab, inner: end(lab, inner, signal.SIGKILL),
    "silent link": lambda lab, inner: lab.impair("hub", inner, loss="100%"),
    "loss of the root": lambda lab, inner: end(lab, "root", signal.SIGKILL),
}


def longest_outage_s(fail: Callable[[Lab, str], None]) -> float:
    with Lab(star(), "overlay", fanout=2, announce=lambda message: None) as lab:
        overlay = lab.measure(sender="tx", pps=PPS, count=10).overlay
        inner = next(
            parent
            for parent in (overlay.tree.values() if overlay and overlay.tree else ())
            if parent and parent.startswith("rx")
        )
        (timer := threading.Timer(1.0, fail, (lab, inner))).start()
        trial = lab.measure(sender="tx", pps=PPS, duration="6s")
        timer.join()
    return max(receiver.lost for receiver in trial.receivers if receiver.name != inner) / PPS


if __name__ == "__main__":
    for failure, deed in FAILURES.items():
        worst = max(longest_outage_s(deed) for _ in range(ROUNDS))
        print(f"{failure:17} the longest outage of any other receiver: {worst:.2f} s", flush=True)
    flags: dict[Tree, str] = {"fixed": "--parent", "measured": "--join"}
    for tree, flag in flags.items():
        worst = max(outage_at_new_address_s(tree) for _ in range(ROUNDS))
        print(f"a new address with {flag:8}: {worst:.2f} s", flush=True)
