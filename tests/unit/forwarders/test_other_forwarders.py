"""What VXLAN, WireGuard, OpenVPN and igmpproxy refuse, and which WireGuard is chosen."""

import pytest
from helpers import with_events

from mcastlab import InputError, Lab, LabError, Topology, load
from mcastlab.backends import selection
from mcastlab.system import abilities


def fan(senders=1, receivers=1):
    net = Topology("fan")
    router = net.router("r")
    net.lan("studio", *(net.sender(f"tx{number}") for number in range(senders)), router)
    for number in range(receivers):
        net.link(router, net.receiver(f"rx{number}"))
    return net


def zapping():
    net = fan()
    net.groups = ["239.1.1.1", "239.1.1.2"]
    net.change_channels("rx0", groups=net.groups, every="1s", changes=2)
    return net


@pytest.mark.parametrize(
    ("net", "options", "words"),
    [
        (load("campus"), {}, "one upstream interface, but core. gets streams from .* and from"),
        (fan(), {"group": "ff0e::1"}, "IPv4 only"),
        (fan(), {"group": "239.255.255.250"}, "ignores 239.255.255.250"),
        (fan(), {"reroute": "1s"}, "upstream interface is fixed"),
        (fan(senders=5), {}, "at most 4 sources"),
        (with_events("chain_a", ("1s", "join", "rx2")), {}, "open the way for rx2"),
        (zapping(), {}, "open the way for rx0"),
    ],
)
def test_igmpproxy_refuses_what_it_would_route_or_time_wrongly(net, options, words):
    with pytest.raises(InputError, match=words):
        Lab(net, router="igmpproxy", **options)


def test_igmpproxy_takes_what_is_just_within_its_limits():
    leaving = with_events("chain_a", ("1s", "leave", "rx2"), ("2s", "join", "rx2"))
    for net in (fan(senders=4, receivers=30), leaving):
        assert Lab(net, router="igmpproxy").plan.mode == "native"


def choose_wireguard(monkeypatch, lacking, **options):
    monkeypatch.setattr(abilities, "obstacle", dict.fromkeys(lacking, "Unknown device type").get)
    plan = Lab("chain_a", "overlay", forwarder="wireguard", **options).plan
    return selection.reason_for_guest([(plan, "wireguard")], "auto"), plan


@pytest.mark.parametrize(
    ("lacking", "implementation", "runs_go", "is_substitute"),
    [([], "auto", False, False), (["wireguard"], "auto", True, True), ([], "go", True, False)],
)
def test_wireguard_go_runs_if_asked_for_or_as_a_substitute(
    monkeypatch, lacking, implementation, runs_go, is_substitute
):
    guest, plan = choose_wireguard(monkeypatch, lacking, implementation=implementation)
    forwarder, substitute = selection.choose_forwarder(plan, "wireguard")
    daemons = forwarder.service(plan, plan.nodes["p1"]).daemons
    assert (guest, forwarder.name, bool(daemons)) == (None, "wireguard", runs_go)
    assert (substitute and (substitute.used, "2022" in substitute.message)) == (
        ("wireguard-go", True) if is_substitute else None
    )


def test_the_kernels_wireguard_is_never_replaced_if_it_was_asked_for(monkeypatch):
    guest, plan = choose_wireguard(monkeypatch, ["wireguard"], implementation="kernel")
    assert "CONFIG_WIREGUARD" in guest
    with pytest.raises(LabError, match="CONFIG_WIREGUARD"):
        selection.choose_forwarder(plan, "wireguard")
    assert "CONFIG_VXLAN" in choose_wireguard(monkeypatch, ["wireguard", "vxlan"])[0]


@pytest.mark.parametrize(
    ("mode", "name"), [("overlay", "wireguard"), ("overlay", "openvpn"), ("native", "igmpproxy")]
)
def test_the_runtime_docker_refuses_daemons_that_its_images_lack(mode, name):
    with pytest.raises(InputError, match=f"images do not hold {name}"):
        selection.choose_forwarder(Lab("chain_a", mode, forwarder=name).plan, name, "docker")
