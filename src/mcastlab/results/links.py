"""What the observer saw of one flow on the links. docs/observing.md defines the figures."""

from mcastlab.results.parts import Spread
from mcastlab.spec.model import Model


class LinkUse(Model):
    """One direction of a link that carried the flow."""

    source: str
    target: str
    # The copies of its packets that entered the link, plain or in a tunnel, and their frames' bytes.
    packets: int
    bytes: int
    # Those copies that did not come out whole.
    lost: int


class LinkStress(Model):
    source: str
    target: str
    # The link's packets for each one that was sent. A fraction where only some crossed it.
    copies: int | float


class HopLatency(Model):
    """The time that packets took for one link of a receiver's path. Unknown times are `None`."""

    source: str
    target: str
    # From a packet's arrival at `source` until it entered the link.
    in_node_us: Spread | None
    # From then until it arrived at `target`, with the link's queue.
    on_link_us: Spread | None
    # From the sender's first sight of it until it arrived at `target`.
    so_far_us: Spread | None
