"""An example: A and B feeds on two lossy paths, to desks with a link to each. Run it with --together.

feed_a─colo_a─site_a─lan_a┬desk1,desk2
         │                │
feed_b─colo_b─site_b─lan_b┘
"""

from mcastlab import Topology, main

topology = net = Topology("market_data", groups=["239.2.0.1", "239.2.0.2"], routing="delay")
desks = net.receiver("desk1"), net.receiver("desk2")

for side, delay in (("a", "2ms"), ("b", "3ms")):
    colo, site = net.router(f"colo_{side}"), net.router(f"site_{side}")
    net.link(net.sender(f"feed_{side}"), colo)
    net.link(colo, site, delay=delay, loss="2%")
    net.lan(f"lan_{side}", site, *desks)
# An overlay needs it to form its one tree. Its cost keeps each native feed on its own side.
net.link("colo_a", "colo_b", delay="2ms", cost=100)

if __name__ == "__main__":
    main(topology)
