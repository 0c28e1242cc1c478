"""The report of a live lab's run."""

import csv
from pathlib import Path

from browsing import show
from helpers import FROZEN, PPS, cli

from mcastlab import Lab, load


def test_users_text_stays_text(browser):
    net = load("chain_a")
    net.name = '=1+1,"</title><script>x()</script>$\\frac{$ [red] 網'
    with Lab(net, out="<b>$run$") as lab:
        lab.measure(pps=PPS, count=10)
    with Path("<b>$run$/summary.csv").open() as file:
        assert next(csv.DictReader(file))["topology"] == f"'{net.name}"
    assert cli("report", "<b>$run$", FROZEN, "--out", "both").returncode == 0
    find = show(browser, "both/report.html")
    assert net.name in find("h1")[0].text
    assert (find("script"), len(find(".network"))) == ([], 2)
    assert "<b>$run$: native" in find("section .plot svg")[0].text
