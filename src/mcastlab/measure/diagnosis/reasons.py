"""The causes that the kernel's own reasons for a drop name."""

from collections.abc import Iterable

# A cause, its words, and the reasons without their prefix SKB_DROP_REASON_. The surest come first.
_KNOWN = (
    ("firewall", "a firewall rule dropped them", ("NETFILTER_DROP",)),
    ("firewall", "a tc filter dropped them", ("TC_INGRESS", "TC_EGRESS")),
    ("firewall", "an XDP program dropped them", ("XDP",)),
    ("firewall", "the socket's filter dropped them", ("SOCKET_FILTER", "SECURITY_HOOK")),
    ("rp_filter", "rp_filter finds no way back to the source", ("IP_RPFILTER",)),
    ("bad_checksum", "bad checksum", ("IP_CSUM", "UDP_CSUM", "SKB_CSUM")),
    ("mtu", "packets are longer than the MTU", ("PKT_TOO_BIG",)),
    ("no_route", "no route", ("IP_INNOROUTES", "IP_OUTNOROUTES")),
)
# These say nothing of why a packet went no further: a sound router gives them for its spare copies.
_EMPTY = ("NOT_SPECIFIED", "OTHERHOST", "IP_INADDRERRORS", "CONSUMED")
FULL_SOCKET = ("SOCKET_RCVBUFF", "PROTO_MEM")
LOST_BY_MCASTWIRE = "LOSS"


def names(reasons: Iterable[str]) -> set[str]:
    """Returns the reasons without the kernel's functions that gave them."""
    return {reason.partition(" ")[0] for reason in reasons}


def is_of_a_queue(name: str) -> bool:
    return name.startswith(("QDISC_", "FQ_", "CAKE_")) or name == "FULL_RING"


def known_cause(reasons: Iterable[str]) -> tuple[str, str] | None:
    """Returns the cause that the reasons name, with its words."""
    given = names(reasons)
    return next(((cause, words) for cause, words, own in _KNOWN if given.intersection(own)), None)


def in_kernels_words(reasons: Iterable[str]) -> str | None:
    telling = [reason for reason in reasons if names([reason]).isdisjoint(_EMPTY)]
    return f"the kernel dropped them: {', '.join(telling)}" if telling else None
