from mcastlab import Topology
from mcastlab.backends.emulator.host_names import hosts_file
from mcastlab.plan import make_plan


def test_a_node_takes_its_name_from_the_host_but_not_from_loopback():
    net = Topology("names")
    net.chain(net.sender("laptop"), net.router("localhost"), net.receiver("rx"))
    plan = make_plan(net)
    of_the_host = b"127.0.0.1 localhost Laptop # caf\xe9\n127.0.1.1\tlaptop\n\n192.0.2.1 printer"
    assert hosts_file(plan, of_the_host).decode().splitlines() == [
        f"{plan.address('laptop')} laptop",
        f"{plan.address('rx')} rx",
        "127.0.0.1 localhost",
        "192.0.2.1 printer",
    ]
