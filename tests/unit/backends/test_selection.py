"""What is chosen on kernels that lack this or that, and what is never replaced."""

import pytest

from mcastlab import InputError, LabError, load
from mcastlab.backends import selection
from mcastlab.forwarders.base import Forwarder, Setup
from mcastlab.forwarders.choice import (
    wanted_forwarder,
)
from mcastlab.plan import make_plan
from mcastlab.system import abilities, programs

NATIVE, OVERLAY = (make_plan(load("chain_a"), mode) for mode in ("native", "overlay"))
IPV6 = make_plan(load("chain_a"), group="ff0e::1")


@pytest.fixture
def lacking(monkeypatch):
    """A set for the names of abilities and programs that the machine is to lack."""
    names = set()
    monkeypatch.setattr(abilities, "obstacle", lambda name: "planted" if name in names else None)
    monkeypatch.setattr(programs, "find", lambda name: None if name in names else name)
    return names


def chosen(plan, router="auto", runtime="netns"):
    forwarder, substitute = selection.choose_forwarder(plan, router, runtime)
    return forwarder.name, substitute and substitute.wanted


def test_a_full_kernel_needs_no_substitute(lacking):
    assert [chosen(NATIVE), chosen(OVERLAY)] == [("smcroute", None), ("mcastrelay", None)]
    assert selection.choose_impairer("auto") == ("netem", None)
    assert selection.reason_for_guest([(NATIVE, "pimd")], "netem") is None


@pytest.mark.parametrize("lack", ["multicast_routing", "smcrouted"])
def test_auto_takes_nftables_and_says_so(lacking, lack):
    lacking.add(lack)
    assert chosen(NATIVE) == ("nftables", "smcroute")
    assert selection.reason_for_guest([(NATIVE, "auto")], "auto") is None


def test_only_an_ipv6_group_needs_ipv6_routing(lacking):
    lacking.add("multicast_routing_ipv6")
    assert [chosen(NATIVE)[0], chosen(IPV6)[0]] == ["smcroute", "nftables"]


def test_an_image_brings_its_own_router(lacking):
    lacking.add("smcrouted")
    assert chosen(NATIVE, runtime="docker") == ("smcroute", None)


def test_auto_takes_mcastwire_and_says_so(lacking):
    lacking.add("netem")
    impairer, substitute = selection.choose_impairer("auto")
    assert (impairer, substitute.wanted) == ("userspace", "netem")
    assert selection.choose_impairer("userspace") == ("userspace", None)


def test_what_was_named_is_refused_or_gets_a_guest(lacking):
    lacking |= {"multicast_routing", "netem", "tap"}
    for choice, option in (
        (lambda: chosen(NATIVE, "smcroute"), "CONFIG_IP_MROUTE"),
        (lambda: chosen(OVERLAY), "CONFIG_TUN"),
        (lambda: selection.choose_impairer("netem"), "CONFIG_NET_SCH_NETEM"),
    ):
        with pytest.raises(LabError, match=option):
            choice()
    assert "pimd needs multicast routing" in selection.reason_for_guest([(NATIVE, "pimd")], "auto")
    assert "needs netem" in selection.reason_for_guest([(NATIVE, "auto")], "netem")


def test_a_forwarder_that_no_kernel_could_run_is_bad_input():
    with pytest.raises(InputError, match="IPv4 only"):
        wanted_forwarder(IPV6, "pimd")
    with pytest.raises(InputError, match="the mode for mine"):
        wanted_forwarder(NATIVE, Forwarder("mine", "overlay", lambda plan, node: None))


@pytest.mark.parametrize(
    "path", ["/etc/hosts", "/run/../etc/hosts", "/var/run/x", "/run/user/0/x", "/run", "x.conf"]
)
def test_a_forwarders_files_must_be_the_nodes_own(path):
    assert Setup(files={"/run/mine/x.conf": ""}).files
    with pytest.raises(InputError, match="would be the host's"):
        Setup(files={path: ""})
