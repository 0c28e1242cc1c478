"""Inventories, and the bounds on hosts' clocks."""

from pathlib import Path

import pytest
from helpers import cli

from mcastlab import load
from mcastlab.backends.hosts.ansible import read_inventory
from mcastlab.backends.hosts.clocks import ClockReport, Offset, offsets_from
from mcastlab.backends.hosts.inventory import place_nodes
from mcastlab.plan import make_plan


@pytest.mark.parametrize(
    ("source", "references", "wanted"),
    [
        ("chrony", ("UTC", "own"), Offset(-30, 30, "chrony")),
        ("chrony", ("own", "own"), Offset(-300, 700, "frames")),
        ("ptp", ("a", "a"), Offset(-30, 30, "ptp")),
        ("ptp", ("a", "b"), Offset(-300, 700, "frames")),
    ],
)
def test_bounds_add_up_along_the_path_and_a_common_reference_narrows_them(
    source, references, wanted
):
    one, other = (
        {"source": source, "reference": reference, "error_ns": 15} for reference in references
    )
    reports = {
        "tx": ClockReport("a", {"p": 100}, [one]),
        "p": ClockReport("b", {"tx": 300, "rx": 200}, []),
        "rx": ClockReport("c", {"p": 400}, [other]),
    }
    assert offsets_from("tx", reports)["rx"] == wanted


def test_the_narrowest_way_bounds_a_clock_and_a_link_without_frames_bounds_none():
    reports = {
        "tx": ClockReport("a", {"slow": 900, "quick": 10}, []),
        "slow": ClockReport("b", {"tx": 900, "rx": 10}, []),
        "quick": ClockReport("c", {"tx": 10, "rx": 10}, []),
        "rx": ClockReport("d", {"slow": 10, "quick": 10}, []),
        "cut_off": ClockReport("e", {"rx": 10}, []),
    }
    offsets = offsets_from("tx", reports)
    assert (offsets["slow"], "cut_off" in offsets) == (Offset(-30, 30, "frames"), False)


@pytest.mark.parametrize("flags", [[], ["--one-tester"]])
def test_the_starting_inventory_fits_its_topology(flags):
    assert cli("inventory", "tree_e", *flags, "--out", "hosts.yml").returncode == 0
    hosts = read_inventory(Path("hosts.yml"))
    places = place_nodes(
        make_plan(load("tree_e")),
        {name: variables["mcastlab_nodes"] for name, variables in hosts.items()},
    )
    assert len({place.host for place in places.values()}) == (8 if flags else 12)
    assert cli("inventory", "tree_e", "--out", "hosts.yml").returncode == 2


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        (
            "{tx: {p1: eth1}, p1: {tx: eth1, p3: eth2}, q: {}}",
            ["no link to p3", "no NIC for its link to p2", "no node 'q'", "plays p2, rx2"],
        ),
        ("[tx]", ["must map"]),
        ("{tx: eth1", ["cannot read"]),
    ],
)
def test_a_bad_inventory_is_refused_before_any_host_is_asked(nodes, words):
    Path("hosts.yml").write_text(
        f"mcastlab:\n  hosts:\n    pc:\n      ansible_connection: none\n      mcastlab_nodes: {nodes}\n"
    )
    done = cli("run", "chain_a", "--inventory", "hosts.yml")
    assert done.returncode == 2
    assert [word for word in words if word not in done.stderr] == [], done.stderr


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "there is no such inventory"),
        ("mcastlab:\n  hosts:\n\tpc: {}\n", "line 3: it has a tab"),
        ("mcastlab:\n  hosts: [pc]\n", "requires a dictionary"),
        ("mcastlab:\n  hosts:\n    pc: {mcastlab_nodes: {tx: {p1: eth1}}}\n", "plays p1, p2, rx2"),
    ],
)
def test_plan_checks_an_inventory_and_says_in_one_line_what_is_wrong(content, words):
    if content:
        Path("hosts.yml").write_text(content)
    done = cli("plan", "chain_a", "--inventory", "hosts.yml")
    assert (done.returncode, words in done.stderr, done.stderr.count("\n")) == (2, True, 1), (
        done.stderr
    )


@pytest.mark.parametrize(("name", "given"), [("HOSTS.YML", "HOSTS.YML"), ("site/a.Yaml", "site")])
def test_an_inventorys_suffix_may_have_capitals(name, given):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mcastlab:\n  hosts:\n    one: {ansible_port: 2222}\n")
    assert read_inventory(Path(given)) == {"one": {"ansible_port": 2222}}
