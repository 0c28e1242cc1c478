"""Holds what each NIC heard against what the topology says."""

from collections.abc import Iterator, Mapping
from typing import Any

from mcastlab.backends.hosts.assignment import Assignment


def cabling_faults(job: Assignment, ports: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """`ports` are by host, then by NIC."""
    ends = {
        (name, peer): (place.host, nic)
        for name, place in job.places.items()
        for peer, nic in place.nics.items()
    }
    labels = {
        f"{host}:{nic}": f"{host}:{nic} ({name} towards {peer})"
        for (name, peer), (host, nic) in ends.items()
    }
    # Nodes that are up already may bridge frames on to further NICs.
    is_bare = not any(port["is_lent"] for each in ports.values() for port in each.values())
    for (name, peer), (host, nic) in ends.items():
        far_host, far_nic = ends[peer, name]
        port, expected = ports[host][nic], f"{far_host}:{far_nic}"
        if not (port["is_up"] and ports[far_host][far_nic]["is_up"]):
            continue
        here, heard = (
            labels[f"{host}:{nic}"],
            [labels.get(heard, heard) for heard in port["heard"] if heard != expected],
        )
        if expected in port["heard"]:
            if heard and is_bare:
                yield f"{here} also reaches {', '.join(heard)}. Each link needs a cable or a VLAN of its own."
        elif heard:
            yield f"{here} should lead to {labels[expected]}, but its cable leads to {', '.join(heard)}."
        else:
            yield f"{here} should lead to {labels[expected]}, but hears nothing. Is its cable plugged in?"
