"""A random network with several flows, and faults planted at random on their ways."""

import re
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations

from counted_flows import Flow
from port_counters import nft

from mcastlab import Topology

GROUPS = ["239.1.0.1", "239.1.0.2", "ff0e::1"]
# Long enough for the switch to forget its members midway.
STREAM_S, EXPIRY = 5.5, "4s"
# The least that IPv6 allows. Only a flow's long packets exceed it.
SMALL_MTU = 1280
FORGETFUL_SWITCH = "switch"


def random_network(random):
    net = Topology("random", groups=GROUPS)
    routers = [net.router(f"r{number}") for number in range(random.randint(4, 7))]
    cables = {(random.randrange(number), number) for number in range(1, len(routers))}
    cables |= set(random.sample([*combinations(range(len(routers)), 2)], random.randint(0, 2)))
    for one, other in sorted(cables):
        net.link(routers[one], routers[other])
    for name in ("tx1", "tx2"):
        net.link(net.sender(name), random.choice(routers))
    for number in range(random.randint(2, 4)):
        net.link(random.choice(routers), net.receiver(f"rx{number}"))
    net.lan("hub", random.choice(routers), net.receiver("desk"), net.host("idle"))
    forgetting = {"snooping": True, "querier": False, "flood": False, "expiry": EXPIRY}
    net.lan(FORGETFUL_SWITCH, random.choice(routers), net.receiver("tv"), **forgetting)
    return net


def random_flows(random):
    """Some differ only in their sender, their group or their port."""
    addresses = [("tx1", GROUPS[0], 5000), ("tx2", GROUPS[0], 5000), ("tx1", GROUPS[0], 5002)]
    addresses.append((random.choice(["tx1", "tx2"]), random.choice(GROUPS[1:]), 5000))
    flows = []
    for number, address in enumerate(addresses):
        pps = random.randint(40, 80)
        flows.append(
            Flow(
                *address,
                source_port=6000 + number,
                count=round(pps * STREAM_S),
                pps=pps,
                size=random.choice([32, 200, 200, 1000]),
                burst=random.choice([1, 4, 12]) if number else 12,
                long_every=random.choice([0, 5, 7]),
                low_ttl_every=random.choice([0, 9, 11]),
                low_ttl=random.randint(1, 4),
            )
        )
    return flows


@dataclass
class Faults:
    """What was planted, by what it does to packets that no counter of a rule accounts for."""

    # By link: the causes of loss on it, and the cause for which packets never enter it.
    on_link: dict = field(default_factory=dict)
    before_link: dict = field(default_factory=dict)
    # By link: its configured chance of loss.
    chances: dict = field(default_factory=dict)
    # The nodes that filter by the reverse path.
    filtering: set = field(default_factory=set)
    # What plants the faults that would stop the lab's probe: ahead of the flows, or as they run.
    ahead: list = field(default_factory=list)
    midway: list = field(default_factory=list)


def _run(node, *commands):
    for command in commands:
        node.run(command.split(), check=True)


def _remove_route(lab, router, towards):
    """Takes one port out of the routes of the forwarder nftables."""
    copy = re.compile(rf'dup to ip6? daddr device "{lab[router].interface(towards)}" ')
    for family in ("ip", "ip6"):
        table = lab[router].run(["nft", "list", "table", family, "mcastlab"], check=True).stdout
        nft(lab[router], f"flush table {family} mcastlab\n{copy.sub('', table)}")


def _count_expiring(router, flows):
    """Its hook lies between the firewalls and forwarding."""
    rules = "".join(
        f'{flow.match} {ttl} 1 counter comment "ttl {flow.source_port} {ttl}"\n'
        for flow in flows
        for ttl in ("ip ttl", "ip6 hoplimit")
    )
    hook = "type filter hook prerouting priority 50"
    nft(router, f"table inet expiring {{\nchain c {{\n{hook}\n{rules}}}\n}}\n")


class Planter:
    """Plants each kind of fault. A link has one kind, and its nodes may have others."""

    def __init__(self, lab, flows, random):
        self._lab, self._flows, self._random = lab, flows, random
        self._faults = Faults()
        paths = [path for name in ("tx1", "tx2") for path in lab.plan.paths_from(name)]
        self._free_links = sorted({link for path in paths for link in path.links()})
        random.shuffle(self._free_links)

    def plant(self):
        for name in self._lab.plan.named("router"):
            _count_expiring(self._lab[name], self._flows)
        self._faults.before_link[FORGETFUL_SWITCH, "tv"] = "membership_expired"
        self._free_links.remove((FORGETFUL_SWITCH, "tv"))
        self._small_mtu()
        self._missing_route()
        self._impairment(loss=True, rate=False)
        self._impairment(loss=False, rate=True)
        self._impairment(loss=True, rate=True)
        self._rp_filter()
        for role in ("router", "receiver"):
            for name in self._random.sample(self._lab.plan.named(role), 2):
                self._firewall(name, role)
        return self._faults

    def _take_link(self, *, from_router=False):
        routers = self._lab.plan.named("router")
        link = next(link for link in self._free_links if link[0] in routers or not from_router)
        self._free_links.remove(link)
        return link

    def _schedule(self, change, *arguments):
        changes = self._faults.ahead if self._random.random() < 0.3 else self._faults.midway
        changes.append(partial(change, *arguments))

    def _missing_route(self):
        link = self._take_link(from_router=True)
        self._faults.before_link[link] = "no_route"
        self._schedule(_remove_route, self._lab, *link)

    def _small_mtu(self):
        """Lowers it on a router's port, since a sender would cut its packets to fit its own."""
        routers = self._lab.plan.named("router")
        ports = [
            (name, port.peer) for name in routers for port in self._lab.plan.nodes[name].interfaces
        ]
        router, peer = self._random.choice(
            [port for port in ports if {port, port[::-1]} & set(self._free_links)]
        )
        self._free_links = [link for link in self._free_links if set(link) != {router, peer}]
        self._faults.before_link[router, peer] = "mtu"
        self._faults.on_link[peer, router] = {"mtu"}
        port = self._lab[router].interface(peer)
        self._schedule(_run, self._lab[router], f"ip link set {port} mtu {SMALL_MTU}")

    def _impairment(self, *, loss, rate):
        link, settings = self._take_link(), {}
        causes = self._faults.on_link[link] = set()
        if loss:
            percent = self._random.randint(5, 25)
            self._faults.chances[link], settings["loss"] = percent / 100, f"{percent}%"
            causes.add("configured_loss")
        if rate:
            settings |= {"rate": "1mbit", "queue": self._random.randint(3, 8)}
            causes.add("queue_overflow")
        self._lab.impair(*link, one_way=True, **settings)

    def _rp_filter(self):
        name = self._random.choice(self._lab.plan.named("receiver"))
        source = self._lab[self._random.choice(["tx1", "tx2"])].address
        self._faults.filtering.add(name)
        commands = f"ip route add {source} dev lo", "sysctl net.ipv4.conf.all.rp_filter=1"
        self._schedule(_run, self._lab[name], *commands)

    def _firewall(self, name, role):
        hook = self._random.choice(
            ["prerouting", "input"] if role == "receiver" else ["prerouting"]
        )
        rules = "".join(
            f"{flow.match} numgen inc mod {self._random.randint(4, 15)} == 0 "
            f'counter drop comment "firewall {flow.source_port}"\n'
            for flow in self._random.sample(self._flows, 2)
        )
        chain = f"chain c {{\ntype filter hook {hook} priority 0\n{rules}}}"
        self._schedule(nft, self._lab[name], f"table inet firewall {{\n{chain}\n}}\n")
