"""Programs as users type them, and the parts of a watch that need no lab."""

import json
from pathlib import Path

import pytest
from helpers import cli

from mcastlab.measure.mcastperf import FlowKey, MembershipChange
from mcastlab.measure.watching.memberships import Memberships
from mcastlab.measure.watching.sockets import SocketDrops
from mcastlab.results import Event
from mcastlab.spec.app import App

KEY = FlowKey("10.0.0.1", "239.1.1.3", 5000)


@pytest.mark.parametrize(
    ("text", "argv"),
    [
        (" tx :ffmpeg udp://[ff0e::1]:5?a=1&b=2", ("ffmpeg", "udp://[ff0e::1]:5?a=1&b=2")),
        ("tx: sh -c 'a | b > c'", ("sh", "-c", "a | b > c")),
        ("tx: tr '|' \"$HOME\"\n", ("tr", "|", "$HOME")),
    ],
)
def test_a_command_is_split_into_words_and_stays_text(text, argv):
    assert App.parse(text) == App("tx", argv)


def test_all_that_is_wrong_is_told_at_once():
    apps = ["ffmpeg -i x", "tx:", "tx: a > out", "tx: a 'b"]
    done = cli(
        "plan",
        "chain_a",
        *(f"--app={app}" for app in apps),
        "--pps=5",
        "--watch=ff0e::1",
        "--mode=native,unicast",
    )
    assert done.returncode == 2
    for words in (
        "'NODE: COMMAND'",
        "is no command",
        "sh -c",
        "closing quotation",
        "--pps is for",
        "no IPv6",
        "unicast mode",
    ):
        assert words in done.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--app=TX: a"], "no node 'TX'"),
        (["--app=rx2: a"], "give a duration"),
        (["--app=tx: a", "--duration=0s"], "above 0"),
        (["--app=tx: a", "--duration="], "is not a time"),
    ],
)
def test_programs_are_held_against_the_plan(flags, words):
    done = cli("plan", "chain_a", *flags)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_topologys_own_programs_run_unless_the_tester_is_asked_for():
    Path("net.py").write_text(
        "from mcastlab import load\nnet = load('chain_a')\nnet.app('tx', ['feed', 5])\n"
    )
    own, tester = (
        json.loads(cli("plan", "net.py", "--json", *flags).stdout) for flags in ([], ["--pps=5"])
    )
    assert (own["programs"]["apps"], own["trials"]) == ([{"node": "tx", "argv": ["feed", "5"]}], [])
    assert (tester["programs"], len(tester["trials"])) == (None, 1)


def report(at_s, joins, source=None):
    return MembershipChange(at_ns=at_s * 10**9, group=KEY.group, source=source, joins=joins)


def changes(*history, happened=()):
    was_member, events = Memberships("rx", history, 0).changes(KEY, happened)
    return was_member, [(event.at_s, event.kind) for event in events]


def test_reports_that_repeat_or_are_for_other_sources_change_nothing():
    reports = [report(-1, False), report(1, True), report(2, True), report(3, False, "10.0.0.2")]
    only_ours = [report(4, False), report(4, True, KEY.source), report(5, False, KEY.source)]
    assert changes(report(-9, True), *reports, *only_ours) == (False, [(1, "join"), (5, "leave")])


def test_a_member_that_crashed_joins_again_with_its_restart():
    happened = [
        Event(at_s=at_s, kind=kind, node="rx", message="")
        for at_s, kind in ((1, "crash"), (2, "restart"))
    ]
    assert changes(report(-9, True), happened=happened) == (True, [(2, "join")])
    assert changes(happened=happened) == (False, [])


class Host:
    def __init__(self):
        self.drops, self.overflows = {}, 0

    def read_net(self, name):
        rows = (
            f"\n0: 00000000:{port:X} 0 0 0 0 0 0 0 {port} 2 0 {drops}"
            for port, drops in self.drops.items()
        )
        return {"udp": "".join(rows), "snmp": f"Udp: RcvbufErrors\nUdp: {self.overflows}"}.get(
            name, ""
        )


@pytest.mark.parametrize(
    ("left", "other", "drops"),
    [
        ({5001: 1}, FlowKey("10.0.0.1", "239.1.1.3", 5001), 9),
        ({}, FlowKey("10.0.0.1", "239.1.1.3", 5001), None),
        ({5000: 9, 5001: 1}, FlowKey("10.0.0.1", "239.1.1.4", 5000), None),
    ],
    ids=["one_closed", "both_closed", "one_socket_for_two_flows"],
)
def test_a_sockets_drops_are_a_flows_only_if_they_can_be_no_others(left, other, drops):
    sockets = SocketDrops(host := Host())
    host.drops = {5000: 4, 5001: 1}
    sockets.sample()
    host.drops, host.overflows = left, 10
    sockets.finish()
    assert sockets.of(KEY, {KEY, other}) == drops
