"""An example for FRR: an edge router loses the uplink that its stream comes by.

       rx_near
         │
tx─top┬near┬edge─rx_edge
      └far─┘
"""

from mcastlab import Topology, main

topology = net = Topology("uplink_loss", routing="ospf")
top, near, far, edge = map(net.router, ("top", "near", "far", "edge"))

net.link(net.sender("tx"), top)
net.chain(top, near, edge, cost=10)
net.chain(top, far, edge, cost=20)
net.link(edge, net.receiver("rx_edge"))
net.link(near, net.receiver("rx_near"))

net.at("2s", "link_down", near, edge)

if __name__ == "__main__":
    main(topology)
