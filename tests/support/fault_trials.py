"""Holds the lab's account of random faults against independent counts.

As a script, it prints the outcome for one seed as JSON.
"""

import json
import sys
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from random import Random

from counted_flows import playing, sending
from helpers import binomial_bounds
from port_counters import PortCounters, as_links, read_counters, stated_links
from random_faults import STREAM_S, Planter, random_flows, random_network

from mcastlab import Lab

# No counter outside the impairer tells these apart where one link has both.
_EITHER = "configured_loss or queue_overflow"


@dataclass
class Outcome:
    seed: int
    # Counts and places that differ from the independent ones.
    errors: list = field(default_factory=list)
    # The findings that name a cause which did not lose that many packets there, or name none.
    wrong_causes: list = field(default_factory=list)
    unknown_causes: list = field(default_factory=list)
    # Packets that receivers lost, by their true cause, and those to which the lab gave that cause.
    lost: Counter = field(default_factory=Counter)
    explained: int = 0


@dataclass
class Truth:
    """What became of one flow."""

    faults: object
    # By link, as `PortCounters` has them.
    links: dict
    # By node and cause: what the counters of rules have.
    dropped: Counter

    def losses(self, path, played):
        """Returns a receiver's lost packets by cause, node and the far end of the link."""
        lost, arrived = Counter(), self.links[path.links()[0]]["packets"]
        for link in path.links():
            node, entered = link[0], self.links[link]["packets"]
            for cause in ("firewall", "ttl"):
                lost[cause, node, None] = self.dropped[node, cause]
                arrived -= self.dropped[node, cause]
            lost[self.faults.before_link.get(link), *link] += arrived - entered
            arrived = self.links[link]["arrived"]
            lost[self._cause_on(link), *link] += entered - arrived
        name = path.receiver
        lost["firewall", name, None] = self.dropped[name, "firewall"]
        filtered = arrived - self.dropped[name, "firewall"] - played
        lost["rp_filter" if name in self.faults.filtering else None, name, None] = filtered
        unplanted = {
            key: count for key, count in lost.items() if count < 0 or (count and not key[0])
        }
        assert not unplanted, f"the independent counts do not add up: {unplanted}"
        return +lost

    def _cause_on(self, link):
        return " or ".join(sorted(self.faults.on_link.get(link, ())))

    def stated_losses(self, trial, receiver):
        """Returns the lab's findings in the form of `losses`."""
        stated = Counter()
        for finding in trial.diagnosis:
            if receiver in finding.receivers:
                stated[finding.cause, finding.node, finding.towards] += finding.packets
        for link in self.faults.chances:
            if self._cause_on(link) == _EITHER:
                self._join_causes(stated, link)
        return +stated

    def _join_causes(self, stated, link):
        """Accepts the two causes, unless the configured loss is far from its chance."""
        least, most = binomial_bounds(self.links[link]["packets"], self.faults.chances[link])
        configured = stated["configured_loss", *link]
        if least <= configured + stated["unknown", *link] and configured <= most:
            for cause in ("configured_loss", "queue_overflow"):
                stated[_EITHER, *link] += stated.pop((cause, *link), 0)

    def is_misplaced(self, path, lost, stated):
        """Only a cause can tell which link a packet was meant for, if it never entered that."""
        for node, onward in [*path.links(), (path.receiver, None)]:
            said = {key: count for key, count in stated.items() if key[1] == node}
            if sum(said.values()) != sum(count for key, count in lost.items() if key[1] == node):
                return True
            link = self.links[node, onward]
            on_link = sum(count for key, count in said.items() if key[2] == onward)
            is_elsewhere = any(key[2] not in (None, onward) for key in said)
            if is_elsewhere or on_link < link["packets"] - link["arrived"]:
                return True
        return stated.total() != lost.total()


def _dropped_by_rules(lab, flows):
    dropped = {flow.source_port: Counter() for flow in flows}
    for name in lab.plan.named("router") + lab.plan.named("receiver"):
        for comment, counter in read_counters(lab[name]).items():
            cause, port, *_ = comment.split()
            if cause in ("firewall", "ttl"):
                dropped[int(port)][name, cause] += counter["packets"]
    return dropped


def _judge(outcome, flow, trial, truth, paths, played):
    name = f"{flow.sender} to {flow.group} port {flow.port}"
    counted, stated = as_links(truth.links), stated_links(trial)
    for link in sorted(counted.keys() | stated.keys()):
        if stated.get(link) != counted.get(link):
            outcome.errors.append(f"{name}, {link}: {stated.get(link)}, not {counted.get(link)}")
    for path in paths:
        receiver, own = trial.receiver(path.receiver), played[path.receiver, flow]
        where = f"{name}, at {path.receiver}"
        if (receiver.received, receiver.lost) != (own, flow.count - own):
            outcome.errors.append(
                f"{where}: {receiver.received} and {receiver.lost} lost, not {own} of {flow.count}"
            )
        if own and receiver.path != path.nodes:
            outcome.errors.append(f"{where}: the path {receiver.path}, not {path.nodes}")
        lost, said = truth.losses(path, own), truth.stated_losses(trial, path.receiver)
        difference = f"{where}: {dict(said - lost)}, not {dict(lost - said)}"
        if truth.is_misplaced(path, lost, said):
            outcome.errors.append(difference)
        if any(cause != "unknown" for cause, *_ in said - lost):
            outcome.wrong_causes.append(difference)
        elif said != lost:
            outcome.unknown_causes.append(difference)
        outcome.explained += (lost & said).total()
        for (cause, *_), count in lost.items():
            outcome.lost[cause] += count


def _send_and_plant(lab, flows, faults):
    for plant in faults.ahead:
        plant()
    with sending(lab, flows):
        for plant in faults.midway:
            time.sleep(STREAM_S / 2 / len(faults.midway))
            plant()


def run_seed(seed):
    random = Random(seed)
    net, flows = random_network(random), random_flows(random)
    with Lab(net, router="nftables", seed=seed, announce=lambda message: None) as lab:
        ports = PortCounters(lab, {flow: flow.match for flow in flows})
        faults = Planter(lab, flows, random).plant()
        # The players join after the lab's probe, and end after the watch has had the last packets.
        with ExitStack() as players, lab.watch(*{flow.group: None for flow in flows}) as watch:
            played = players.enter_context(playing(lab, flows))
            _send_and_plant(lab, flows, faults)
        links, dropped = ports.read(), _dropped_by_rules(lab, flows)
    outcome = Outcome(seed)
    for flow in flows:
        truth = Truth(faults, links[flow], dropped[flow.source_port])
        _judge(outcome, flow, flow.trial_in(watch), truth, lab.plan.paths_from(flow.sender), played)
    return outcome


if __name__ == "__main__":
    print(json.dumps(vars(run_seed(int(sys.argv[1])))))
