"""Names of conditions, axes, and the tables of a report, from trials with planted figures."""

import io

import pandas
import pytest
from browsing import show
from helpers import FROZEN
from planting import TEMPLATE, made_up, run_of, summary_of
from rich.console import Console

from mcastlab import Lab, Results
from mcastlab.analysis import axes
from mcastlab.analysis.scenarios import scenarios
from mcastlab.analysis.sweeps import sweeps_along
from mcastlab.report.export import tidy_tables as tables
from mcastlab.report.export.csv_text import csv_text
from mcastlab.report.page import write_report
from mcastlab.report.tables.means import cost_grid, delivery_grid
from mcastlab.report.tables.settings import conditions_grid
from mcastlab.report.tables.trials import receiver_grid
from mcastlab.report.text.terminal import summary
from mcastlab.results import LinkState, LinkStress
from mcastlab.results.conditions import LONGEST_NAME
from mcastlab.spec.event import TimedEvent
from mcastlab.spec.impairment import Impairment

CORE = [ends for ends in TEMPLATE.plans["native"].impairments() if ends[0][0] == ends[1][0] == "p"]


def trial(mode="native", links=CORE, **fields):
    made = made_up(mode, 64, 1000)
    if fields:
        impairment = Impairment(**fields)
        made.impairments = [LinkState(source=a, target=b, impairment=impairment) for a, b in links]
    return made


def changed(made, **fields):
    return made.model_copy(update=fields)


def with_plans(mode, changes):
    """A run with one trial for each change to the plan, by the name of its variant."""
    results = run_of([changed(trial(mode), plan=name, variant=name) for name in changes])
    plans = {name: TEMPLATE.plans[mode].model_copy(update=each) for name, each in changes.items()}
    return results.model_copy(update={"plans": TEMPLATE.plans | plans})


def found_in(*trials):
    return scenarios({"": run_of(list(trials))})


def numeric_sweeps(found):
    return [
        sweep
        for axis in axes.all_axes([])
        if axis.is_numeric
        for sweep in sweeps_along(axis, found)
    ]


def names_of(*trials):
    return [scenario.conditions for scenario in found_in(*trials)]


def by_heading(grid):
    headings = [f"{column.group} {column.heading}".strip() for column in grid.columns]
    return {name: [row.cells[at].text for row in grid.rows] for at, name in enumerate(headings)}


def means_of(found):
    rows = list(tables.mean_rows(found))
    return pandas.read_csv(io.StringIO(csv_text(list(rows[0]), rows)))


def backbone(last_delay_s):
    made, delays_s = trial(delay_s=1), [0.001 * n for n in range(1, len(CORE))] + [last_delay_s]
    for link, delay_s in zip(made.impairments, delays_s, strict=True):
        link.impairment = Impairment(delay_s=delay_s)
    return made


def test_a_name_says_what_was_set():
    assert names_of(trial(), trial(delay_s=0.01, loss=0.02), trial(links=CORE[:1], loss=0.01)) == [
        "",
        "delay 10 ms, loss 2 %",
        "loss 1 % on p2→p1",
    ]
    assert names_of(backbone(0.03456)) == ["delay 1 ms to 34.6 ms"]


def test_long_names_keep_what_differs_and_the_table_has_the_rest():
    tests = [[], ["iperf3 tx rx7 --udp --bitrate 40M"], ["iperf3 tx rx7"]]
    trials = [changed(trial(rate_bps=1e8, queue=100), background=each) for each in tests]
    assert names_of(*trials) == [
        "no background",
        "beside iperf3 --udp --bitrate 40M",
        "beside iperf3",
    ]
    details = by_heading(conditions_grid({"": run_of(trials)}))["Detail"]
    assert details.count("100 Mbit/s on every link between routers") == 3
    assert "iperf3 tx rx7 --udp --bitrate 40M" in details


@pytest.mark.parametrize(
    "trials",
    [
        [backbone(0.002), backbone(0.003)],
        [trial(links=CORE[:3], loss=0.01), trial(links=CORE[3:6], loss=0.01)],
        [trial(loss=0.0100000001), trial(loss=0.01)],
        [changed(trial(), groups=count) for count in (1, 8)],
        [changed(trial(), interventions=["x" * 200 + end]) for end in "ab"],
        [changed(trial(), background=[f"iperf3 tx {name}"]) for name in ("rx1", "rx7")],
    ],
    ids=["delays", "links", "digits", "groups", "interventions", "background"],
)
def test_conditions_that_read_alike_share_no_name(trials):
    one, other = names_of(*trials)
    assert one != other
    assert max(len(one), len(other)) <= LONGEST_NAME


@pytest.mark.parametrize("count", [1, 20])
def test_schedules_that_differ_in_one_setting_are_not_pooled(count):
    def events(loss):
        event = TimedEvent(at_s=1, action="impair", nodes=["p1", "p2"], fields={"loss": loss})
        return {"events": [event] * count}

    found = scenarios({"": with_plans("native", {"a": events(0.01), "b": events(0.05)})})
    names = ["loss 1 % on p1-p2 at 1 s", "loss 5 % on p1-p2 at 1 s"]
    assert [each.conditions for each in found] == (
        names if count == 1 else ["20 events (A)", "20 events (B)"]
    )


def test_streams_of_two_lengths_are_no_repeats():
    (scenario,) = found_in(*(changed(trial(), count=count) for count in (100, 100, 5000)))
    assert [(section.count, len(section.entries)) for section in scenario.sections] == [
        (100, 2),
        (5000, 1),
    ]


def test_compared_runs_stand_side_by_side_and_each_row_keeps_its_conditions():
    found = scenarios({"A": run_of([trial(loss=0.01)]), "B": run_of([trial(loss=0.02)])})
    assert [scenario.title for scenario in found] == ["tree_e: loss 1 % against loss 2 %"]
    rows = means_of(found)[["run", "conditions", "link_loss_percent"]].drop_duplicates()
    assert rows.to_numpy().tolist() == [["A", "loss 1 %", 1], ["B", "loss 2 %", 2]]
    assert by_heading(delivery_grid(found))["Link loss (%)"] == ["1", "2"]


def test_a_sweep_holds_everything_else_and_the_links_that_have_the_impairment():
    found = found_in(
        *(trial(delay_s=0.005, loss=loss) for loss in (0, 0.07, 0.1)),
        trial(delay_s=0.009, loss=0.5),
        *(trial(links=CORE[:1], loss=loss) for loss in (0.01, 0.02)),
        trial(links=CORE[1:2], loss=0.03),
    )
    assert [(each.axis.name, each.held, each.places) for each in numeric_sweeps(found)] == [
        ("link_loss_percent", "tree_e, delay 5 ms, 64 B at 1,000 packets/s", [0, 7, 10]),
        ("link_loss_percent", "tree_e, 64 B at 1,000 packets/s", [1, 2]),
    ]


def test_variants_that_differ_in_fanout_alone_are_one_series():
    def measured(**options):
        plan = Lab("tree_e", "overlay", tree="measured", **options).plan
        return {name: getattr(plan, name) for name in ("overlay", "options", "option_labels")}

    changes = {"f2": measured(fanout=2), "f8": measured(fanout=8), "tcp": measured(tunnel="tcp")}
    results = with_plans("overlay", changes).model_copy(update={"named_variants": list(changes)})
    results.trials.append(trial())
    (sweep,) = numeric_sweeps(scenarios({"": results}))
    assert (sweep.axis, list(sweep.references)) == (axes.FANOUT, ["native"])
    assert [(each.label, list(each.points)) for each in sweep.lines] == [
        ("f2 to f8", [2, 8]),
        ("tcp", [4]),
    ]


def test_the_summary_has_a_column_for_each_axis():
    row = summary_of(trial("overlay", delay_s=0.0003), TEMPLATE.plans["overlay"]).iloc[0]
    assert list(row[["link_delay_ms", "group_size", "load_mbps", "tree"]]) == [
        0.3,
        4,
        0.512,
        "fixed",
    ]


def test_the_releases_means_keep_their_columns_and_values():
    folder = FROZEN.with_name("format_1_study")
    old = pandas.read_csv(folder / "tables/means.csv")
    new = means_of(scenarios({folder.name: Results.read(folder)}))
    assert set(old.columns) <= set(new.columns)
    keys = [name for name in old.columns if name not in ("conditions", "mean", "ci95_margin")]
    both = old.merge(new, on=keys)
    assert len(both) == len(old)
    assert list(both.mean_y) == pytest.approx(list(both.mean_x), nan_ok=True)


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
