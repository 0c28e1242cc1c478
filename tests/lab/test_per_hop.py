"""Planted delays and drops show at their places in the times and records of each hop."""

import csv
import gzip
from collections import defaultdict
from itertools import pairwise

import pytest
from helpers import planted, recorded_seqs

from mcastlab import Lab

PATH = ["tx", "p1", "p2", "p3", "p4", "rx4"]
DELAYS_US = {("p1", "p2"): 20_000, ("p3", "p4"): 60_000}
# Wide enough for a busy machine, and well below the planted delays.
SLACK_US, COUNT = 9000, 100
SET_UPS = {
    "native": {"mode": "native"},
    "mcastrelay": {"mode": "overlay", "packing": False},
}


@pytest.fixture(scope="module", params=SET_UPS)
def lab(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    with Lab("chain_b", per_hop=True, out=out, **SET_UPS[request.param]) as running:
        for link, delay_us in DELAYS_US.items():
            running.impair(*link, delay=f"{delay_us}us", one_way=True)
        running.folder = out
        yield running


@pytest.mark.timed
def test_planted_delays_show_at_their_links(lab):
    (receiver,) = lab.measure(pps=200, count=COUNT).receivers
    hops = {(hop.source, hop.target): hop for hop in receiver.hop_latency_us}
    assert list(hops) == list(pairwise(PATH))
    so_far_us = 0
    for link, hop in hops.items():
        delay_us = DELAYS_US.get(link, 0)
        so_far_us += delay_us
        assert (hop.on_link_us.count, hop.so_far_us.count) == (COUNT, COUNT)
        # The times are kept to three digits.
        assert 0.99 * delay_us <= hop.on_link_us.min <= hop.on_link_us.p50 < delay_us + SLACK_US
        assert 0.99 * so_far_us <= hop.so_far_us.p50 < so_far_us + 2 * SLACK_US
        assert link[0] == "tx" or 0 < hop.in_node_us.p50 < SLACK_US
    assert hop.so_far_us.p50 == pytest.approx(receiver.latency_us.p50, rel=0.02)


def rows_of(path):
    with gzip.open(path, "rt") as file:
        return list(csv.DictReader(file))


def test_the_records_have_each_packets_ports_and_each_lost_ones_last_place(lab):
    # Of the 100 packets, p2 drops those whose number ends in 3. The last link then loses others.
    lab.impair("p4", "rx4", loss="20%", one_way=True)
    try:
        lab.settle()
        with planted(lab["p2"], "meta length > 500 numgen inc mod 10 == 3 drop"):
            trial = lab.measure(pps=200, count=COUNT)
    finally:
        lab.impair("p4", "rx4", loss=None, one_way=True)
    received = set(recorded_seqs(lab.folder / trial.receivers[0].records))
    dropped = set(range(3, COUNT, 10))
    places = dict.fromkeys(set(range(COUNT)) - received, ("p4", "rx4", "configured_loss"))
    places |= dict.fromkeys(dropped, ("p2", "", "firewall"))
    assert len(places) > len(dropped)
    assert sorted(
        (int(row["seq"]), row["receiver"], row["node"], row["towards"], row["cause"])
        for row in rows_of(lab.folder / trial.loss_records)
    ) == sorted((seq, "rx4", *place) for seq, place in places.items())

    ports = []
    for near, far in pairwise(PATH):
        ports += [(near, "out", far), (far, "in", near)]
    passed = defaultdict(list)
    for row in sorted(rows_of(lab.folder / trial.hop_records), key=lambda row: int(row["time_ns"])):
        passed[int(row["seq"])].append((row["node"], row["direction"], row["neighbour"]))
    assert passed == {
        seq: ports if seq in received else ports[:4] if seq in dropped else ports[:-1]
        for seq in range(COUNT)
    }
