"""An example for FRR: a LAN loses its designated router, and the other takes over.

      rx_first
         │
tx─top┬first─┬office─rx_office
      └second┘
"""

from mcastlab import Topology, main

topology = net = Topology("dr_change", routing="ospf")
top, first, second = map(net.router, ("top", "first", "second"))

net.link(net.sender("tx"), top)
net.chain(first, top, second)
net.lan("office", first, second, net.receiver("rx_office"))
net.link(first, net.receiver("rx_first"))
net.configure(first, "interface {office}", "ip pim drpriority 100")

net.at("2s", "link_down", first, "office")

if __name__ == "__main__":
    main(topology)
