"""An example: IPTV over two cores and a snooping switch. An uplink fails while one viewer zaps.

headend─ingest┬core1┬edge─access┬tv1
              └core2┘           ├tv2
                                └laptop
"""

from mcastlab import Topology, main

topology = net = Topology("iptv", groups=["239.1.0.0/24"], routing="delay", reroute="200ms")
ingest, core1, core2, edge = map(net.router, ("ingest", "core1", "core2", "edge"))
tv1, tv2 = net.receiver("tv1"), net.receiver("tv2")

net.link(net.sender("headend"), ingest)
net.chain(ingest, core1, edge, delay="1ms")
net.chain(ingest, core2, edge, delay="3ms")
net.lan("access", edge, tv1, tv2, net.host("laptop"), snooping=True, fast_leave=True)

channels = [f"239.1.0.{number}" for number in (1, 2, 3)]
net.change_channels(tv2, groups=channels, every="200ms", changes=20)
net.at("5s", "link_down", core1, edge)

if __name__ == "__main__":
    main(topology)
