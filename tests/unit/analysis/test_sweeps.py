"""Which trials differ along one axis alone."""

from planted_links import CORE, found_in, trial, with_plans

from mcastlab import Lab
from mcastlab.analysis import axes
from mcastlab.analysis.scenarios import scenarios
from mcastlab.analysis.sweeps import sweeps_along


def numeric_sweeps(found):
    return [
        sweep
        for axis in axes.all_axes([])
        if axis.is_numeric
        for sweep in sweeps_along(axis, found)
    ]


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
