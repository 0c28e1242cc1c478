"""mcastperf analyze, on files as they were written and as they were saved since."""

import gzip
import json
from pathlib import Path

import pytest
from helpers import analyze, pick

RECORDS = "seq,sent_ns,received_ns,bytes\n1,1000,3000,100\n3,3000,9000,100\n2,2000,9500,100\n3,3000,9900,100\n"


@pytest.mark.parametrize(
    "content",
    [
        RECORDS.encode(),
        gzip.compress(RECORDS.encode()),
        RECORDS.replace("\n", "\r\n").replace(",", ";").encode("utf-8-sig"),
        f"A title\n\n{RECORDS.upper()},,,\n".replace(",", "\t").encode(),
        RECORDS.replace("\n", "\r").replace(",", " , ").encode(),
    ],
)
def test_analyze_is_exact_however_the_file_was_saved(tmp_path, content):
    (tmp_path / "r.csv").write_bytes(content)
    found = json.loads(analyze("r.csv", "--sent", "5").stdout)
    pick(
        found,
        received=3,
        lost=2,
        duplicates=1,
        reordered=1,
        loss_periods=2,
        jitter_us=0.328,
        corrupt=None,
    )
    pick(found["latency_us"], min=2.0, p50=6.0, mean=5.167, p99=7.5, max=7.5)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("5,1,2,100", "no such packet"),
        ("0,1.7E+18,2,100", "spreadsheet"),
        ("0,1,2", "bytes is"),
        ("-1,1,2,3", "seq is"),
        ("#DIV/0!,1,2,3", "seq is"),
    ],
)
def test_analyze_refuses_what_it_cannot_trust(tmp_path, row, words):
    (tmp_path / "r.csv").write_text(RECORDS + row)
    done = analyze("r.csv", "--sent", "5")
    assert (done.returncode, words in done.stderr, "line 6" in done.stderr) == (2, True, True), (
        done.stderr
    )


def test_analyze_refuses_a_file_that_is_not_utf_8(tmp_path):
    (tmp_path / "r.csv").write_text(RECORDS, "utf-16")
    done = analyze("r.csv", "--sent", "5")
    assert (done.returncode, "line 1 is not UTF-8" in done.stderr) == (2, True), done.stderr


EPOCH = 1_766_744_000_123_456_789


def stream(latency_ns=lambda seq: 9_000_000):
    """500 packets at 100 a second, as [seq, sent, received] in order of arrival."""
    sent = (EPOCH + seq * 10_000_001 for seq in range(500))
    rows = ([seq, at, at + latency_ns(seq)] for seq, at in enumerate(sent))
    return sorted(rows, key=lambda row: row[2])


def analysed(rows, column=""):
    lines = (",".join(map(str, [*row, 64, *([1] if column else [])])) for row in rows)
    Path("r.csv").write_text("\n".join([f"seq,sent_ns,received_ns,bytes{column}", *lines]))
    found = json.loads(analyze("r.csv", "--sent", "500", "--wait", "1s").stdout)
    return found, {warning["code"] for warning in found.pop("warnings")}


@pytest.mark.parametrize(
    ("senders", "receivers", "column"),
    [
        (-1.5, -1.5, ""),
        (-1.5, 0, ",two_clocks"),
        (0, -1.5, ",two_clocks"),
        # Only the receiver can tell a step forward from a slow network, and it marks its records.
        (0, 1.5, ",clock_step"),
    ],
)
def test_a_clock_that_is_set_makes_no_packet_late_and_no_time_known(senders, receivers, column):
    rows = [
        [seq, sent + int(senders * 1e9) * (seq > 250), came + int(receivers * 1e9) * (seq >= 250)]
        for seq, sent, came in stream()
        if seq != 7
    ]
    found, codes = analysed(rows, column)
    pick(found, lost=1, late=0, reordered=0, jitter_us=None, goodput_bps=None)
    assert (codes, found["latency_us"]["min"], found["pdv_us"]["max"]) == (
        {"clock_step"},
        None,
        None,
    )


def test_a_packet_that_is_truly_late_stays_so():
    found, codes = analysed(stream(lambda seq: 9_000_000 + 1_500_000_000 * (seq == 250)))
    assert (found["lost"], found["late"], codes) == (1, 1, set())


@pytest.mark.parametrize(
    "order", [lambda row: row[0], lambda row: -row[0], lambda row: row[2] - row[1]]
)
@pytest.mark.parametrize("stragglers", [range(250, 251), range(0, 500, 3)])
def test_rows_that_a_spreadsheet_has_sorted_give_the_same_figures(order, stragglers):
    rows = stream(lambda seq: 9_000_000 + seq * 7919 % 1000 + 35_000_000 * (seq in stragglers))
    original, codes = analysed(rows)
    assert (original["reordered"] > 0, codes) == (True, set())
    assert analysed(sorted(rows, key=order)) == (original, {"sorted"})


def test_times_that_a_spreadsheet_has_rounded_are_noticed():
    found, codes = analysed(
        [[seq, *(stamp - stamp % 10_000 for stamp in times)] for seq, *times in stream()]
    )
    assert (found["received"], codes) == (500, {"rounded"})
