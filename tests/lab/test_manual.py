"""The README and the tutorials, run as they are written."""

import shutil
from itertools import pairwise
from pathlib import Path

import manual
import pytest
from helpers import binomial_bounds, causes, losses
from output_shape import differences
from reader import Reader

# A run prints its report's whole path, which should say nothing of the machine.
RENEWAL_FOLDER = Path("/tmp/tutorial")


def by_variant(reader, words):
    return {trial.variant: trial for trial in reader.outcome(words).results.trials}


def check_readme(reader):
    trials = reader.outcome("tree_e.py").results.trials
    assert [(trial.mode, len(trial.receivers)) for trial in trials] == [("overlay", 4)] * 3
    for trial in trials:
        assert all(rx.received > 0.9 * rx.sent for rx in trial.receivers)
    (printed,) = reader.script_outputs
    rows = (line.split() for line in printed.splitlines() if not line.startswith("mcastlab:"))
    names, lost, _, continuity_errors = zip(*rows, strict=True)
    assert names == ("rx1", "rx4", "rx6", "rx7")
    assert sum(map(int, lost)) > 0 < sum(map(int, continuity_errors))


def check_first_finding(reader):
    clean, lossy = by_variant(reader, "--out clean"), by_variant(reader, "--out lossy")
    assert losses(clean["native"]) == losses(clean["overlay"]) == {"desk1": 0, "desk2": 0}
    # Packets that a tunnel has packed together are lost together.
    least, most = binomial_bounds(lossy["ip"].sent, 1 - 0.95**2, spread=1.5)
    assert max(losses(lossy["resending"]).values()) < least
    for name in ("ip", "plain"):
        assert all(least < lost < most for lost in losses(lossy[name]).values())
    assert all(rx.latency_us.p99 > 40_000 for rx in lossy["resending"].receivers)


def check_overlay_paper(reader):
    rows = [line.split() for line in reader.outcome("table.py").output.splitlines()[1:]]
    assert len(reader.outcome("--out paper").results.trials) == 18
    table = {
        (name, size): (float(stress), float(stretch)) for name, size, _, stress, stretch in rows
    }
    assert (table["native", "8"], table["star", "8"]) == ((1, 1), (8, 1))
    stress, stretch = table["nearest", "8"]
    assert stress <= 3
    assert 1.02 < stretch < 1.4


def check_iptv_failover(reader):
    (static,) = by_variant(reader, "--out static").values()
    assert causes(static) == {("link_down", "core1", "edge")}
    assert all(rx.outage_s > 1 and rx.repair_s is None for rx in static.receivers)
    rerouted = by_variant(reader, "--out rerouted")
    assert rerouted.keys() == {"native", "overlay"}
    for trial in rerouted.values():
        assert all(0.1 < rx.outage_s <= 1 for rx in trial.receivers)
        assert trial.unwanted()["laptop"] == 0
    assert rerouted["overlay"].receiver("tv1").latency_us.p90 > 8000


def check_program_in_ci(reader):
    (red,), (green,) = (by_variant(reader, f"--out {name}").values() for name in ("red", "green"))
    assert (losses(red), causes(red)) == ({"rx2": 500}, {("ttl", "p1", None)})
    assert (green.sent, losses(green)) == (500, {"rx2": 0})
    assert 'failures="0"' in Path("green/junit.xml").read_text()
    assert "1 passed" in reader.outcome("pytest").output


FINDINGS = {
    "README": check_readme,
    "first-finding": check_first_finding,
    "overlay-paper": check_overlay_paper,
    "iptv-failover": check_iptv_failover,
    "program-in-ci": check_program_in_ci,
}


@pytest.fixture
def is_renewing(request, monkeypatch):
    if not request.config.getoption("--renew"):
        yield False
        return
    RENEWAL_FOLDER.mkdir()
    monkeypatch.chdir(RENEWAL_FOLDER)
    yield True
    shutil.rmtree(RENEWAL_FOLDER)


@pytest.mark.timed
@pytest.mark.timeout(600)
@pytest.mark.usefixtures("witnessed_pytest")
@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.stem)
def test_a_reader_sees_what_the_page_shows(page, is_renewing, tmp_path_factory):
    reader = Reader(page, tmp_path_factory.mktemp("bin"), needs_timings=is_renewing)
    reader.follow()
    for (_, outcome), following in pairwise([*reader.commands, None]):
        is_asked = following and following[0].name == manual.STATUS_QUERY
        assert outcome.status == (int(following[0].shown) if is_asked else 0), outcome.output
    FINDINGS[page.stem](reader)
    if is_renewing:
        reader.renew_page()
        return
    for command, outcome in reader.commands:
        if command.shown is not None:
            assert differences(command.shown, outcome.output, outcome.results) == [], outcome.output
