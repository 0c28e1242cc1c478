"""The tables of a report, from trials with planted figures."""

import io

import pytest
from browsing import show
from planted_links import backbone, by_heading, changed, found_in, means_of, trial
from planting import made_up, run_of
from rich.console import Console

from mcastlab.analysis.scenarios import scenarios
from mcastlab.report.page import write_report
from mcastlab.report.tables.means import cost_grid, delivery_grid
from mcastlab.report.tables.trials import receiver_grid
from mcastlab.report.text.terminal import summary
from mcastlab.results import LinkStress


def test_compared_runs_stand_side_by_side_and_each_row_keeps_its_conditions():
    found = scenarios({"A": run_of([trial(loss=0.01)]), "B": run_of([trial(loss=0.02)])})
    assert [scenario.title for scenario in found] == ["tree_e: loss 1 % against loss 2 %"]
    rows = means_of(found)[["run", "conditions", "link_loss_percent"]].drop_duplicates()
    assert rows.to_numpy().tolist() == [["A", "loss 1 %", 1], ["B", "loss 2 %", 2]]
    assert by_heading(delivery_grid(found))["Link loss (%)"] == ["1", "2"]


def with_detours():
    made = trial("overlay")
    made.link_stress = [LinkStress(source="p1", target=f"p{n}", copies=n) for n in (1, 2, 6)]
    for receiver, stretch, lost in zip(
        made.receivers, (1, 1, 1.5, 2.5), (0, 0, 0, 400), strict=True
    ):
        receiver.delay_stretch, receiver.lost = stretch, lost
    return made


def test_means_and_totals_stand_beside_maxima_on_the_page_and_in_the_file():
    found = found_in(with_detours())
    shown = by_heading(delivery_grid(found)) | by_heading(cost_grid(found))
    means = means_of(found).query("receiver == 'all'").set_index("quantity")["mean"]
    for heading, quantity, value in [
        ("Loss (%) Mean", "overall_loss_percent", 1),
        ("Copies on a link Mean", "link_stress_mean", 3),
        ("Copies on a link Most", "link_stress_max", 6),
        ("Copies on all links", "link_copies_total", 9),
        ("Delay stretch Mean", "delay_stretch_mean", 1.5),
        ("Delay stretch Most", "delay_stretch_max", 2.5),
    ]:
        assert (float(shown[heading][0]), means[quantity]) == (value, value)
    assert (shown["Loss (%) Worst"], shown["Packets in all Lost"]) == (["4"], ["400"])


def test_no_loss_is_a_bound_and_a_trial_that_is_not_valid_enters_no_total():
    found = found_in(trial(), trial(), made_up("native", 64, 1000, lost=5000, valid=False))
    shown = by_heading(delivery_grid(found))
    assert [shown[name] for name in ("Valid trials", "Packets in all Lost", "Loss (%) Mean")] == [
        ["2 of 3"],
        ["0"],
        ["under 0.015"],
    ]
    row = means_of(found).query("quantity == 'loss_percent'").iloc[0]
    assert (row["mean"], row.is_bound, row.ci95_high) == (0, True, pytest.approx(0.01498, abs=1e-5))


def test_a_column_is_there_only_if_it_says_something():
    def headings(made):
        return set(by_heading(receiver_grid(found_in(made)[0].sections[0])))

    odd = trial()
    odd.receivers[2].duplicates = 3
    assert headings(odd) - headings(trial()) == {"Other packets Duplicate"}
    assert not headings(trial()) & {"Trial", "Place", "Outage (s)", "Loss Expected", "Link stress"}


def test_a_terminal_of_80_columns_breaks_no_number():
    made = changed(with_detours(), variant="an overlay with a rather long name")
    for receiver in made.receivers:
        receiver.latency_us.p50 = receiver.latency_us.p99 = 1_234_567.8
    console = Console(width=80, file=io.StringIO())
    for part in summary(run_of([made]).model_copy(update={"named_variants": [made.variant]})):
        console.print(part)
    (row,) = (line for line in console.file.getvalue().splitlines() if line.startswith(" rx7"))
    assert row.split()[-7:] == ["400", "4", "%", "1,234,568", "1,234,568", "1", "2.50"]


def test_the_page_fits_a_wide_window_a_phone_and_a_sheet_of_paper(browser, tmp_path):
    trials = [changed(with_detours(), impairments=backbone(0.03).impairments) for _ in range(2)]
    trials[0].receivers[0].duplicates = 3
    for made in trials:
        made.topology = "geant, 10 receivers, hosts as peers, seed 1"
    write_report({"yesterday's run": run_of(trials), "today's run": run_of([trial()])}, tmp_path)
    find = show(browser, tmp_path / "report.html")
    assert len(find(".receivers, .cost, .conditions, .means")) == 5
    assert all(heading.text for heading in find("h2, h3, .grid th"))

    def beyond(width, media, selector):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})
        boxes = ((each, each.rect) for each in find(selector))
        return [
            each.get_attribute("class") for each, box in boxes if box["x"] + box["width"] > width
        ]

    assert beyond(1200, "screen", "table") == []
    assert beyond(400, "screen", "body > *") == []
    # A4, within its margins.
    assert beyond(703, "print", "table, figure svg") == []
