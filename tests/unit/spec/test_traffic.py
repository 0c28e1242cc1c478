import json

import pandas
import pytest
from helpers import cli

from mcastlab import InputError, Lab
from mcastlab.spec import units
from mcastlab.spec.benchmark import BenchmarkSettings
from mcastlab.spec.pair_test import PairTest
from mcastlab.spec.profile_csv import read_profile
from mcastlab.spec.profiles import load_profile
from mcastlab.spec.traffic import Traffic

WANTED = [Traffic(32, 119.24, 8000), Traffic(1024, 82440.5, 130000)]


def test_the_thesis_profile_is_table_2_1():
    rows = load_profile("thesis")
    rates = [row.intended_pps for row in rows]
    assert (len(rows), round(min(rates), 2), round(max(rates), 2)) == (15, 119.24, 82440.23)
    assert {row.payload_bytes for row in rows} == {37, 517, 1029}
    assert sum(row.count for row in rows) == 791_800


def test_load_and_duration_count_payload_only():
    done = cli(
        "plan", "chain_a", "--payload", "1250", "--load", "25mbit", "--duration", "4s", "--json"
    )
    assert json.loads(done.stdout)["trials"] == [
        {"payload_bytes": 1250, "intended_pps": 2500, "count": 10000}
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--payload 31", "from 32 to 65,507"),
        ("--pps nan", "pps must be"),
        ("--pps 1e99", "pps must be"),
        ("--count 1.5", "--count"),
        ("--count 0", "count must be"),
        ("--pps 0.01 --count 1000", "limit of 24 h"),
        ("--pps 5 --load 1mbit", "not both"),
        ("--duration 5", "with its unit"),
        ("--duration 0s", "count"),
        ("--load 25mbps", "with its unit"),
        ("--loss 0.01", "percentage"),
        ("--loss 101%", "more than 100%"),
        ("--delay 11s", "limit of 10 s"),
        ("--max-p99 5", "--max-p99"),
        ("--mode native,magic", "'magic'"),
        ("--profile quick --pps 5", "cannot go with it"),
        ("--profile nothing.csv", "No such file"),
        ("--group ff0e::1 --router pimd", "IPv4 only"),
        ("--group=", "not an IP address"),
        ("--fanout 2", "this one is fixed"),
        ("--tree measured --fanout 0", "fanout must be"),
    ],
)
def test_bad_options_name_their_cause(arguments, words):
    done = cli("run", "chain_a", *arguments.split())
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("payload_bytes,pps,count\n32,119.24,8000\n1024,82440.5,130000", "utf-8"),
        (
            "Payload Bytes;PPS;Count\r\n32;119,24;8000\r\n1.024;82.440,5;130000\r\n;;\r\n",
            "utf-8-sig",
        ),
        (
            "My profile\n\ncount\tpps\tpayload_bytes\tnote\n8000\t119.24\t32\té\n130 000\t82440.5\t1024.0\n",
            "utf-8",
        ),
        (
            'sep=,\r"payload_bytes", "pps", "count"\r# slow\r32,119.24,8e3\r"1,024","82,440.50",130000\r',
            "ascii",
        ),
    ],
)
def test_a_profile_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "p.csv").write_bytes(text.encode(encoding))
    assert read_profile(tmp_path / "p.csv") == WANTED


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("cp1252", 2)])
def test_a_profile_that_is_not_utf_8_is_refused(tmp_path, encoding, line):
    (tmp_path / "p.csv").write_text("payload,pps,count,note\n32,100,100,é\n", encoding)
    with pytest.raises(InputError, match=f"p.csv, line {line}: this is not UTF-8"):
        read_profile(tmp_path / "p.csv")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ('32,"8,000",100', "could be 8 or 8000"),
        ("32,100,8.000", "could be 8 or 8000"),
        ("32,119,24,8000", "more cells than columns"),
        ("32,fast,100", "line 2: pps is 'fast'"),
        ("32,100", "count is missing"),
        ("#N/A,100,100", "payload_bytes is '#N/A'"),
        ("32.5,100,100", "whole number"),
        ("", "has 0 trials"),
    ],
)
def test_a_doubtful_profile_is_refused(tmp_path, rows, words):
    (tmp_path / "p.csv").write_text(f"payload_bytes,pps,count\n{rows}\n")
    with pytest.raises(InputError, match=words):
        read_profile(tmp_path / "p.csv")


def test_shares_never_round_to_none_or_to_all():
    shown = [units.show_share(share) for share in (0, 1e-8, 0.02, 0.99999, 1, None)]
    assert shown == ["0 %", "0.000001 %", "2 %", ">99.9 %", "100 %", "n/a"]


def test_numbers_are_taken_as_people_and_programs_write_them():
    rates = ["100Mbps", "100 Mb/s", "100000kbps", "0.1Gbps", "1e2mbit", "100Mbit/s"]
    assert set(map(units.bits_per_second, rates)) == {1e8}
    assert units.seconds(f"{0.00001}ms") == 1e-8
    done = cli("plan", "chain_a", "--payload", "512.0", "--count", "2e3", "--json")
    assert json.loads(done.stdout)["trials"] == [
        {"payload_bytes": 512, "intended_pps": 1000, "count": 2000}
    ]
    two = pandas.Series([2]).iloc[0]
    assert Lab("chain_a", "overlay", tree="measured", fanout=two).plan.overlay.fanout == 2
    assert PairTest.of("udp", "tx", "rx2", {"payload": 512.0}).options == ("--payload=512",)
    assert BenchmarkSettings.of(payload=pandas.Series([64.0]), max_groups=two).payloads == (64,)


@pytest.mark.parametrize("rate", ["100mbps", "100MBps", "100MB/s", "1e99999bit"])
def test_a_rate_that_could_mean_bytes_is_refused(rate):
    with pytest.raises(InputError, match="is not a rate"):
        units.bits_per_second(rate)


def test_a_profiles_unknown_column_is_named_and_payload_is_known(tmp_path):
    (tmp_path / "p.csv").write_text(",payload,pps,count,Loss\n0,512.0,10.0,20.0,1%\n")
    done = cli("plan", "chain_a", "--profile", "p.csv")
    assert (done.returncode, "20 packets of 512 B at 10/s" in done.stdout) == (0, True)
    assert done.stderr == (
        "mcastlab: p.csv: a profile sets only payload_bytes, pps, count. Ignored: 'loss'.\n"
    )
