"""TCP transfers against a server."""

import json
import signal
from pathlib import Path

import pytest
from helpers import pick, planted, wait_for
from serving import PORT, argv, impaired, rows, run


@pytest.mark.parametrize(
    ("pattern", "out", "back"), [("push", 1, 0), ("pull", 0, 1), ("duplex", 1, 1)]
)
@pytest.mark.parametrize("shutdown", ["graceful", "rude"])
def test_both_ends_agree_on_every_connection(lab, server, pattern, out, back, shutdown):
    found = run(
        lab,
        f"tcp {{rx2}} {{rx2_6}} --pattern {pattern} --shutdown {shutdown} --connections 4 --iterations 5 "
        "--transfer 300001 --block 1..1MiB --connection-file client.csv --status-file status.csv",
    )
    pick(
        found,
        completed=20,
        network_errors=0,
        data_errors=0,
        sent_bytes=out * 6_000_020,
        received_bytes=back * 6_000_020,
    )
    wait_for(lambda: len(rows("server.csv")) == 20)
    ours, theirs = (
        {row["ConnectionId"]: (row[near], row[sent], row["Result"]) for row in rows(name)}
        for name, near, sent in (
            ("client.csv", "LocalAddress", "SendBytes"),
            ("server.csv", "RemoteAddress", "RecvBytes"),
        )
    )
    assert ours == theirs
    assert sum(address.startswith("[") for address, _, _ in ours.values()) == 10
    assert ",".join(rows("client.csv")[0]) == (
        "TimeSlice,LocalAddress,RemoteAddress,SendBytes,SendBps,RecvBytes,RecvBps,TimeMs,Result,ConnectionId"
    )
    assert list(rows("status.csv")[-1].items())[3:] == [
        ("In-Flight", "0"),
        ("Completed", "20"),
        ("NetError", "0"),
        ("DataError", "0"),
    ]
    ports = [f":{int(address.rpartition(':')[2]):04X} " for address, _, _ in ours.values()]
    lingering = lab["tx"].read_net("tcp") + lab["tx"].read_net("tcp6")
    assert (sum(port in lingering for port in ports) > 10) == (shutdown == "graceful")


@pytest.mark.parametrize("pattern", ["push", "pull"])
def test_goodput_and_round_trips_are_the_links_in_every_interval(lab, server, pattern):
    with impaired(lab, rate="20mbit", delay="10ms", queue=50):
        found = run(
            lab,
            f"tcp {{rx2}} --pattern {pattern} --duration 3s --connections 2 --block 8KiB --window 64KiB",
        )
    most = 20e6 * 1448 / 1514
    assert 0.8 * most < found["goodput_bps"] <= most
    # What a sender's socket swallows at the start is no goodput.
    assert all(
        0.6 * most < interval["send_bps"] + interval["receive_bps"] < 1.1 * most
        for interval in found["intervals"][:3]
    )
    assert [len(interval["streams"]) for interval in found["intervals"][:3]] == [2, 2, 2]
    assert 20_000 <= found["rtt_us"]["min"] < found["rtt_us"]["p50"] - 15_000
    pick(found["path"], mtu=1500, mss=1448, local_window_bytes=131_072, remote_window_bytes=131_072)


@pytest.mark.parametrize(("pattern", "direction"), [("push", "dport"), ("pull", "sport")])
def test_a_changed_byte_is_a_data_error_and_a_reset_a_network_error(
    lab, server, pattern, direction
):
    line = f"tcp {{rx2}} --pattern {pattern} --transfer 5MB --iterations 3"
    once = f"tcp {direction} {PORT} meta length > 1000 numgen inc mod 1000000 == 5"
    with planted(lab["p2"], f"{once} @th,4000,64 set 0"):
        found = run(lab, line, status=1)
    pick(found, completed=2, data_errors=1, network_errors=0)
    assert "wrong bytes at offset" in found["connections"][0]["result"]
    wait_for(
        lambda: (
            [row["Result"][:10] for row in rows("server.csv")]
            == ["data error", "Succeeded", "Succeeded"]
        )
    )
    with planted(lab["p2"], f"{once} @th,4000,64 set 0"):
        pick(run(lab, f"{line} --no-verify"), completed=3, verified=False)
    # In answer to data. One in answer to an ACK is ignored if more data has come meanwhile.
    source = lab["tx" if pattern == "push" else "rx2"]
    with planted(source, f"{once} reject with tcp reset", hook="output"):
        pick(run(lab, line, status=1), completed=2, data_errors=0, network_errors=1)


@pytest.mark.alone
def test_ten_thousand_connections_at_once_from_several_addresses(lab, server):
    lab["tx"].run(["ip", "address", "replace", "10.0.0.99/24", "dev", "tx-eth0"], check=True)
    found = run(
        lab,
        "tcp {rx2} --connections 10000 --throttle 200 --rate 800bit --block 100 --duration 12s "
        "--bind {tx} --bind 10.0.0.99",
    )
    pick(found, most_in_flight=10_000, completed=10_000, network_errors=0, data_errors=0)
    assert (
        sum(connection["local"].startswith("10.0.0.99:") for connection in found["connections"])
        == 5000
    )


def test_throttling_bounds_the_connections_that_are_opening(lab, server):
    server.send_signal(signal.SIGSTOP)
    with lab["tx"].popen(
        argv(lab, "tcp {rx2} --connections 50 --throttle 7 --transfer 1"), stdout=-1
    ) as client:

        def opened():
            return lab["tx"].read_net("tcp").count(f":{PORT:04X} 01")

        wait_for(lambda: opened() >= 7)
        lab["tx"].run(["sleep", "0.3"])
        assert opened() == 7
        server.send_signal(signal.SIGCONT)
        assert json.load(client.stdout)["completed"] == 50


def test_a_rate_ramps_over_the_rounds(lab, server):
    rounds = run(
        lab,
        "udp {rx2} --load 400kbit --ramp-to 1200kbit --repeat 3 --pause 0s --payload 100 "
        "--duration 200ms --records r.csv",
    )
    assert [(round["intended_pps"], round["receivers"][0]["received"]) for round in rounds] == [
        (500, 100),
        (1000, 200),
        (1500, 300),
    ]
    assert [len(rows(f"r-{number}.csv")) for number in (1, 2, 3)] == [100, 200, 300]
    rounds = run(
        lab, "tcp {rx2} --rate 2mbit --ramp-to 8mbit --repeat 2 --pause 0s --transfer 250kB"
    )
    assert [round["rate_bps"] for round in rounds] == [2e6, 8e6]
    assert all(round["goodput_bps"] < 1.1 * round["rate_bps"] for round in rounds)


@pytest.mark.parametrize(
    "verb", ["tcp {rx2} --rate 5mbit", "stream {rx2} --buffer-depth 100ms --jitter-file j.csv.gz"]
)
def test_ctrl_c_ends_in_good_order_with_whole_files(lab, server, verb):
    line = f"{verb} --duration 10min --interval 100ms --status-file s.csv --connection-file c.csv"
    with lab["tx"].popen(argv(lab, line), stdout=-1) as client:
        wait_for(lambda: Path("s.csv").exists() and len(rows("s.csv")) > 5)
        client.send_signal(signal.SIGINT)
        found = json.load(client.stdout)
    assert (client.returncode, found["network_errors"], found.get("dropped", 0)) == (0, 0, 0)
    assert (len(rows("s.csv")), len(rows("c.csv"))) == (len(found["intervals"]), 1)
    assert lab["tx"].run(["gzip", "-t", "j.csv.gz"]).returncode == verb.startswith("tcp")
