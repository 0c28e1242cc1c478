"""Nodes have their own host names, and resolve each other's."""

import socket
from pathlib import Path

from mcastlab import Lab, Topology


def test_nodes_know_their_names_and_the_host_keeps_its_own():
    before = socket.gethostname(), Path("/etc/hosts").read_bytes()
    net = Topology("names", groups=["ff3e::1"])
    net.chain(net.sender("tx"), net.router("core-1"), net.receiver("rx_1"))
    with Lab(net, "unicast") as lab:
        for name in lab.plan.nodes:
            assert lab[name].run(["uname", "-n"]).stdout == f"{name}\n"
            found = lab["tx"].run(["getent", "ahosts", name]).stdout.splitlines()
            assert {line.split()[0] for line in found} == set(lab.plan.nodes[name].addresses.each())
        assert lab.mininet["core-1"].cmd("echo $HOSTNAME").strip() == "core-1"
        assert "127.0.0.1" in lab["tx"].run(["getent", "ahostsv4", "localhost"]).stdout
        lab["tx"].run(["ping", "-c1", "-W30", "rx_1"], check=True)
        lab["tx"].run("echo 10.9.9.9 other >>/etc/hosts", shell=True, check=True)
        assert (socket.gethostname(), Path("/etc/hosts").read_bytes()) == before
