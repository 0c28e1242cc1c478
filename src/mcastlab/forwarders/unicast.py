"""No multicast at all: the sender sends one copy per receiver over ordinary routes."""

from mcastlab.forwarders.base import Forwarder

FORWARDER = Forwarder(name="unicast", mode="unicast", setup=lambda plan, node: None, is_usual=True)
