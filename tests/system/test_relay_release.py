"""Relays of the first release, built from its frozen source, in one tree with today's."""

from itertools import pairwise

import pytest
from helpers import ROOT, call, planted, relay_status, wait_for
from relays import GROUP, assert_carried, assert_one_overlay, at, hosts_on_a_lan, wait_for_stream
from sockets import joined

NAMES = ["a", "b", "c", "d", "e"]
OLD = {"b", "e"}

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    source = tmp_path_factory.mktemp("released")
    call("tar", "-xf", ROOT / "tests/frozen/crates_16742b9.tar.xz", cwd=source)
    options = ["--config", "profile.dev.debug=false", "--target-dir", "target"]
    call("cargo", "build", "--locked", "-p", "mcastrelay", *options, cwd=source)
    return source / "target/debug/mcastrelay"


@pytest.fixture
def lab():
    with hosts_on_a_lan(NAMES) as lab:
        yield lab


@pytest.fixture
def start_chain(lab, start, released):
    def start_chain(how, common=(), new=()):
        relays = {}
        for above, name in pairwise([None, *NAMES]):
            options = [*common, *([how, at(lab, above)] if above else [])]
            if name in OLD:
                relays[name] = start(name, *options, program=released)
            else:
                relays[name] = start(name, *options, *new)
        assert_one_overlay(lab, NAMES)
        return relays

    return start_chain


def assert_understood(lab, names):
    for name in names:
        drops = relay_status(lab[name])["drops"]
        assert [drops[reason] for reason in ("malformed", "forged", "wrong_version")] == [0] * 3


def test_each_link_uses_what_its_ends_have_in_common(lab, start_chain):
    start_chain("--parent", new=["--recover", "5s"])
    parents = [relay_status(lab[name])["parent"] for name in "cd"]
    assert [parent["recover_ms"] for parent in parents] == [None, 5000]
    for sender, receiver in ("ae", "ea"):
        with joined(lab[receiver], GROUP) as member:
            wait_for_stream(lab[sender], member)
            assert_carried(lab[sender], member, 50, 4000)
    rule = f"ip saddr {lab['c'].address} meta length 1100-1199 numgen inc mod 10 0 drop"
    with joined(lab["e"], GROUP) as member, planted(lab["d"], rule):
        wait_for_stream(lab["a"], member)
        assert_carried(lab["a"], member, 100, 1050)
    assert relay_status(lab["d"])["counters"]["recovered"] >= 10
    assert_understood(lab, NAMES)


@pytest.mark.parametrize("tunnel", ["udp", "tcp"])
def test_they_build_and_repair_a_tree_together(lab, start_chain, tunnel):
    relays = start_chain("--join", ["--tunnel", tunnel, "--fanout", "2"])
    relays["a"].kill()
    assert_one_overlay(lab, NAMES[1:])
    assert_understood(lab, NAMES[1:])


def test_the_mtu_of_the_way_to_an_old_relay_is_found(lab, start_chain):
    with planted(lab["b"], "meta length > 1400 drop"):
        start_chain("--parent")
        wait_for(lambda: relay_status(lab["a"])["children"][0]["mtu"] == 1400)
        with joined(lab["b"], GROUP) as member:
            wait_for_stream(lab["a"], member)
            assert_carried(lab["a"], member, 100, 1328)
