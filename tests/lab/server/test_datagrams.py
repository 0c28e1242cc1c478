"""UDP streams, echoes and media against a server."""

import socket
from itertools import islice, pairwise

import pytest
from helpers import binomial_bounds, pick, planted, wait_for
from serving import impaired, rows, run, serving


def test_udp_counts_what_was_planted_at_each_server(lab, server):
    seq = "udp length > 100 @th,160,32"
    twice = f'{seq} {{ 5, 6 }} dup to {lab["rx2"].address} device "{lab["p2"].interface("rx2")}"'
    with serving(lab, node="rx3"), planted(lab["p2"], f"{seq} {{ 0, 1, 50, 99 }} drop", twice):
        near, other = run(lab, "udp {rx2} {rx3} --count 100 --wait 300ms")["receivers"]
    pick(
        near,
        received=96,
        lost=4,
        duplicates=2,
        replicated=2,
        loss_periods=3,
        longest_loss_period=2,
        foreign=0,
    )
    pick(
        other, name=lab["rx3"].address, received=100, lost=0, clock={"offset_us": 0, "error_us": 0}
    )


def test_poisson_gaps_are_exponential(lab, server):
    found = run(lab, "udp {rx2} --poisson --pps 500 --count 1000 --records r.csv")
    times = [int(row["sent_ns"]) for row in rows("r.csv")]
    short = sum(later - earlier < 2e6 * 0.693 for earlier, later in pairwise(times))
    least, most = binomial_bounds(999, 0.5)
    assert least < short < most
    assert (found["receivers"][0]["lost"], found["warnings"]) == (0, [])


@pytest.mark.parametrize("extra", ["", "--gso"])
def test_greedy_sending_loses_nothing_unaccounted(lab, server, extra):
    found = run(lab, f"udp {{rx2}} --pps max --count 30001 --payload 100 {extra}")
    pick(found, sent=30_001, intended_pps=None, failed_sends=0)
    (receiver,) = found["receivers"]
    pick(receiver, lost=receiver["receiver_drops"], corrupt=0, duplicates=0)


@pytest.mark.parametrize(
    ("group", "lost"),
    [
        ("239.1.1.1:5000 --groups 50", 10),
        ("232.1.1.1:5000 --source-specific", 0),
        ("[ff0e::1]:5000", 0),
    ],
)
def test_servers_join_groups_and_all_acknowledge(lab, server, group, lost):
    hosts = "{rx2_6}" if "[" in group else "{rx2} {rx3}"
    with (
        serving(lab, node="rx3"),
        planted(lab["p2"], "ip daddr 239.1.1.8 udp length > 100 drop"),
        impaired(lab, delay="20ms"),
    ):
        found = run(
            lab, f"udp {hosts} --group {group} --count 500 --wait 300ms --ack-file acks.csv"
        )
    far = found["receivers"][0]
    assert (far["lost"], far["lost_per_group"]) == (lost, ([0] * 7 + [10] + [0] * 42) * bool(lost))
    acks = max(
        found["acknowledgements"], key=lambda acknowledgement: acknowledgement["rtt_us"]["min"]
    )
    assert (acks["acknowledged"], 40_000 <= acks["rtt_us"]["min"] < 45_000) == (500 - lost, True)
    assert len(rows("acks.csv")) == sum(receiver["received"] for receiver in found["receivers"])
    smoothed = run(
        lab, f"analyze acks.csv --sent 500 --interval 100ms --receiver {acks['receiver']}"
    )
    assert smoothed["lost"] == lost
    assert all(
        20_000 <= interval["smoothed_delay_us"] < 40_000 for interval in smoothed["intervals"]
    )
    assert sum(interval["density_pps"] for interval in smoothed["intervals"]) > 2500


@pytest.mark.parametrize("one_way", [False, True])
def test_an_offset_between_clocks_is_never_shown_as_delay(lab, one_way):
    with serving(lab, shift="-7s"), impaired(lab, delay="20ms", one_way=one_way):
        (found,) = run(lab, "udp {rx2} --count 200 --records r.csv")["receivers"]
    offset_us, error_us = found["clock"].values()
    assert abs(offset_us + 7e6) <= error_us < 25_000
    assert abs(found["latency_us"]["min"] - 20_000) <= (error_us + 1000 if one_way else 2000)
    assert (found["lost"], found["jitter_mean_us"] < 5000) == (0, True)
    assert run(lab, "analyze r.csv --sent 200")["latency_us"] == found["latency_us"]


def test_echoes_by_size_count_set_up_only_when_asked_and_shuffle(lab, server):
    with impaired(lab, delay="5ms"):
        kept, new = (
            run(lab, f"rtt {{rx2}} --count 5 --warm-up 1 {flag}")["cases"]
            for flag in ("", "--reconnect")
        )
    assert [(case["protocol"], case["bytes"], case["answered"]) for case in kept] == [
        (protocol, 10**power, 5) for protocol in ("tcp", "udp") for power in range(5)
    ]
    assert [case["rtt_us"]["min"] // 10_000 for case in kept + new] == [1] * 10 + [2] * 5 + [1] * 5

    tap = lab["rx2"].in_network(
        lambda: socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(0x800))
    )
    with tap:
        run(lab, "rtt {rx2} --protocol udp --payload 1,2 --count 20 --warm-up 2 --seed 1")
        tap.settimeout(30)
        sizes = list(
            islice(
                (
                    len(packet) - 28
                    for packet in iter(lambda: tap.recv(999), b"")
                    if packet[9] == 17
                ),
                44,
            )
        )
    assert (sizes[:4], sorted(sizes[4:])) == ([1, 2, 1, 2], [1] * 20 + [2] * 20)
    assert sizes[4:] not in ([1, 2] * 20, sorted(sizes[4:]))


def test_a_lost_or_duplicated_echo_is_never_taken_for_another(lab, server):
    with (
        impaired(lab, delay="3ms", duplicate="50%"),
        planted(lab["rx2"], "meta l4proto udp numgen inc mod 1000 { 20, 21, 22 } drop"),
    ):
        (case,) = run(lab, "rtt {rx2} --protocol udp --payload 1 --count 60 --wait 200ms")["cases"]
    assert (case["answered"] + case["lost"], 1 <= case["lost"] <= 3, case["data_errors"]) == (
        60,
        True,
        0,
    )
    assert case["rtt_us"]["min"] >= 6000


def test_a_media_stream_counts_its_frames_as_ctstraffic_does(lab, server):
    seq = "udp length > 100 @th,160,32"
    rules = [
        f"{seq} {{ {38 * 3}, {38 * 3 + 1}, {38 * 60 - 1} }} drop",
        f"{seq} {38 * 10} @th,640,32 set 0",
        f'{seq} {{ {38 * 20}, {38 * 20 + 1} }} dup to {lab["tx"].address} device "{lab["p1"].interface("tx")}"',
    ]
    with planted(lab["p1"], *rules):
        found = run(
            lab,
            "stream {rx2} --rate 25mbit --frame-rate 60 --duration 1s --status-file s.csv "
            "--connection-file c.csv --jitter-file j.csv",
        )
    pick(
        found,
        frame_bytes=52_083,
        bytes_per_stream=3_124_980,
        completed=57,
        dropped=3,
        repeated=1,
        errors=1,
    )
    assert [",".join(rows(name)[0]) for name in ("s.csv", "c.csv", "j.csv")] == [
        "TimeSlice,Bits/Sec,Streams,Completed,Dropped,Repeated,Errors",
        "TimeSlice,LocalAddress,RemoteAddress,Bits/Sec,Completed,Dropped,Repeated,Errors,Result,ConnectionId",
        "SequenceNumber,SenderQpc,SenderQpf,ReceiverQpc,ReceiverQpf,"
        "RelativeInFlightTimeMs,PrevToCurrentInFlightTimeJitter",
    ]
    assert (sum(int(row["Completed"]) for row in rows("s.csv")), len(rows("j.csv"))) == (
        57,
        38 * 60 - 4,
    )


def test_a_shallow_buffer_drops_the_frames_that_a_deep_one_plays(lab, server):
    with impaired(lab, delay="100ms", jitter="100ms"):
        deep, shallow = (
            run(
                lab,
                f"stream {{rx2}} --rate 1mbit --duration 1s --connections 2 --buffer-depth {depth}",
            )
            for depth in ("1s", "1ms")
        )
    assert (deep["completed"], deep["successful_connections"], shallow["dropped"] > 10) == (
        60,
        2,
        True,
    )
    assert shallow["completed"] + shallow["dropped"] == 60


@pytest.mark.parametrize("first", ["10.9.9.9", "fd00:9::9"])
def test_answers_come_from_the_address_and_port_that_were_asked(lab, server, first):
    """The client's firewall lets in only answers, as NAT does, and the server has two addresses."""
    lab["rx2"].run(["ip", "address", "replace", first, "dev", "lo"], check=True)
    for near, far in (("tx", "p1"), ("p1", "p2"), ("p2", "rx2")):
        gateway = lab.plan.nodes[far].towards(near).addresses.like(first)
        lab[near].run(["ip", "route", "replace", first, "via", gateway], check=True)
    family, anywhere, host = (
        ("ip6", "[::]", f"[{first}]") if ":" in first else ("ip", "0.0.0.0", first)
    )
    answers = f"{family} saddr {first} udp sport {{ 5000, 7703 }} accept"
    with planted(lab["tx"], answers, "meta l4proto udp drop", family="inet", hook="input"):
        (acks,) = run(lab, f"udp {first} --count 20 --acks")["acknowledgements"]
        assert (acks["receiver"], acks["acknowledged"]) == (f"{host}:7703", 20)
        assert (
            run(lab, f"rtt {first} --protocol udp --payload 1 --count 5")["cases"][0]["lost"] == 0
        )
        assert run(lab, f"stream {first} --rate 1mbit --duration 200ms")["completed"] == 6
        listen = ["mcastperf", "recv", f"{anywhere}:5000", "--acks"]
        with lab["rx2"].popen(listen, stdout=-3):
            wait_for(lambda: ":1388 " in lab["rx2"].read_net("udp") + lab["rx2"].read_net("udp6"))
            (acks,) = run(lab, f"send {host}:5000 --count 20 --acks")["acknowledgements"]
        assert (acks["receiver"], acks["acknowledged"]) == (f"{host}:5000", 20)
