"""nftables counters on every port, as a count that owes nothing to the lab's observer."""

import json
from collections import Counter, defaultdict

_TABLE = "counting"


def nft(node, script):
    done = node.run(["nft", "-f", "-"], input=script)
    assert done.returncode == 0, done.stderr


def read_counters(node):
    """Returns the counter of each rule that has a comment, by that comment."""
    listing = json.loads(node.run(["nft", "-j", "list", "ruleset"], check=True).stdout)
    rules = [item["rule"] for item in listing["nftables"] if "comment" in item.get("rule", ())]
    return {
        rule["comment"]: step["counter"]
        for rule in rules
        for step in rule["expr"]
        if "counter" in step
    }


class PortCounters:
    """Counts what enters each link, ahead of its impairments, and what comes out of it.

    `matches` has the nftables expression for each kind of frame.
    """

    def __init__(self, lab, matches):
        self._lab, self._kinds = lab, list(matches)
        for name, node in lab.plan.nodes.items():
            chains = ""
            for number, port in enumerate(node.interfaces):
                for hook in ("ingress", "egress"):
                    chains += f"chain {hook}{number} {{\n"
                    chains += f'type filter hook {hook} device "{port.name}" priority -500\n'
                    for index, match in enumerate(matches.values()):
                        chains += f'{match} counter comment "{hook} {port.peer} {index}"\n'
                    chains += "}\n"
            nft(lab[name], f"table netdev {_TABLE} {{\n{chains}}}\n")

    def read(self):
        """Returns, by kind and link, the `packets` and `bytes` that entered, and those `arrived`."""
        counts = {kind: defaultdict(Counter) for kind in self._kinds}
        for name in self._lab.plan.nodes:
            for comment, counter in read_counters(self._lab[name]).items():
                match comment.split():
                    case "egress", peer, index if counter["packets"]:
                        counts[self._kinds[int(index)]][name, peer].update(counter)
                    case "ingress", peer, index if counter["packets"]:
                        counts[self._kinds[int(index)]][peer, name]["arrived"] = counter["packets"]
        return counts


def as_links(counts):
    """Turns one kind's counts into the form of `stated_links`."""
    return {
        link: (count["packets"], count["bytes"], count["packets"] - count["arrived"])
        for link, count in counts.items()
        if count["packets"]
    }


def stated_links(trial):
    assert trial.links is not None, trial.links_note
    return {(use.source, use.target): (use.packets, use.bytes, use.lost) for use in trial.links}
