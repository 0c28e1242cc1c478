"""Runs repeaterd.py as an overlay that tells the lab nothing, and reads its own counts."""

import json
from collections import Counter
from itertools import pairwise
from pathlib import Path

import networkx

from mcastlab import Lab, Topology

DAEMON = Path(__file__).parent / "repeater/repeater/repeaterd.py"
GROUPS = ["239.1.0.1", "239.1.0.2"]
# A tree, so that two peers have one way between them. `desk` is no peer, but behind one.
CABLES = [("tx", "west"), ("west", "near"), ("west", "core"), ("core", "east"), ("east", "far")]
CABLES += [("core", "edge"), ("edge", "desk")]
PEERS = ["tx", "near", "far", "edge"]
PEER_OF = {"near": "near", "far": "far", "desk": "edge"}


def mesh_lab(switches, **options):
    net = Topology("mesh", groups=GROUPS)
    net.sender("tx", peer=True)
    for name in ("west", "core", "east", "edge"):
        net.router(name, peer=name in PEERS)
    for name in PEER_OF:
        net.receiver(name, peer=name in PEERS)
    for ends in CABLES:
        net.link(*ends)
    command = f"python3 -IS {DAEMON} {switches} {{tap}} {{address}} {{peers}}"
    return Lab(net, "overlay", command=command, **options)


def way(*stops):
    """Returns the nodes that a packet passes as it goes to each of those in turn."""
    graph = networkx.Graph(CABLES)
    legs = (networkx.shortest_path(graph, *ends)[1:] for ends in pairwise(stops))
    return [stops[0], *(node for leg in legs for node in leg)]


def own_counts(lab):
    """Returns the daemons' counts so far, each by its kind, its peer and the names in its key."""
    names = {lab[peer].address: peer for peer in PEERS}
    counts = Counter()
    for peer in PEERS:
        written = lab[peer].run(["cat", "/run/counts.json"], check=True).stdout
        for kind, values in json.loads(written).items():
            for key, value in values.items():
                counts[kind, peer, *(names.get(word, word) for word in key.split())] = value
    return counts


def packets_on_links(counts):
    """Returns how many of the stream's packets entered each link, if only last links lose any."""
    packets = Counter()
    for (kind, peer, *rest), count in counts.items():
        if kind == "sent":
            packets.update(dict.fromkeys(pairwise(way(peer, *rest)), count))
        elif (kind, peer) == ("delivered", "edge"):
            packets["edge", "desk"] += count
    return dict(packets)


def ways_taken(counts, receiver):
    """Returns each way by which a packet first reached that receiver."""
    return [
        way(*passed, peer, receiver)
        for kind, peer, *passed in counts
        if (kind, peer) == ("delivered", PEER_OF[receiver])
    ]
