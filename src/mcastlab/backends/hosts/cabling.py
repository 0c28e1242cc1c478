"""Compares the NICs whose frames each NIC has received with the topology's links."""

from collections.abc import Iterator, Mapping
from typing import Any

from mcastlab.backends.hosts.assignment import Assignment


def cabling_faults(assignment: Assignment, ports: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Yields a message for each wrong cable. `ports` are by host, then by NIC."""
    ends = {
        (name, peer): (place.host, nic)
        for name, place in assignment.places.items()
        for peer, nic in place.nics.items()
    }
    labels = {
        f"{host}:{nic}": f"{host}:{nic} ({name} towards {peer})"
        for (name, peer), (host, nic) in ends.items()
    }
    # Nodes that are up already may bridge frames on to further NICs.
    is_bare = not any(port["is_lent"] for nics in ports.values() for port in nics.values())
    for (name, peer), (host, nic) in ends.items():
        far_host, far_nic = ends[peer, name]
        port, expected = ports[host][nic], f"{far_host}:{far_nic}"
        if not (port["is_up"] and ports[far_host][far_nic]["is_up"]):
            continue
        here = labels[f"{host}:{nic}"]
        others = ", ".join(
            labels.get(other, other) for other in port["senders"] if other != expected
        )
        if expected in port["senders"]:
            if others and is_bare:
                yield f"{here} also reaches {others}. Each link needs a cable or a VLAN of its own."
        elif others:
            yield f"{here} should lead to {labels[expected]}, but its cable leads to {others}."
        else:
            yield f"{here} should lead to {labels[expected]}, but hears nothing. Is its cable plugged in?"
