"""The options recover and datapath: how they are planned, and what the lab makes of recovery."""

import json
import random
from collections import Counter

import pytest
from helpers import binomial_bounds, cli, warning_codes
from planting import made_up, summary_of
from settings import diagnose, quiet_counters, setting_of

from mcastlab import InputError, Lab, Study, load
from mcastlab.backends.impairers.base import Drops
from mcastlab.experiment.studies import expand
from mcastlab.forwarders.base import Forwarder, RelayState
from mcastlab.forwarders.mcastrelay import FORWARDER, residue
from mcastlab.measure.evaluate import cost
from mcastlab.measure.evaluate.validity import ValidityEvidence, judge
from mcastlab.measure.observe.seen_flow import Stop
from mcastlab.report.text.terminal import trial_line
from mcastlab.results import CpuLoad, Event, Finding, Recovery
from mcastlab.results.variants import variant_names


def plan_of(**options):
    return Lab("chain_a", "overlay", **options).plan


def test_flags_reach_the_overlay_alone_and_the_kernel_goes_without_key_and_packing():
    def overlays(*flags):
        plans = json.loads(cli("plan", "chain_a", "--json", *flags).stdout)["plans"]
        return {name: plan.get("options") for name, plan in plans.items()}

    found = overlays("--recover", "0.25s")
    assert (found["native"], found["overlay"]["recover"]) == (None, 0.25)
    found = overlays("--recover=1s", "--variant", "k:overlay,datapath=kernel,recover=never")
    assert [found["k"][name] for name in ("datapath", "auth", "packing")] == [
        "kernel",
        False,
        False,
    ]
    plan = plan_of(datapath="kernel")
    setup = FORWARDER.setup(plan, plan.nodes["p2"])
    assert ("--no-auth" in setup.daemon, setup.needs_key) == (True, False)
    assert "vxlan" in set(FORWARDER.kernel_needs(plan)) - set(FORWARDER.kernel_needs(plan_of()))
    study = Study("s", topologies=["chain_a"], overlay={"recover": "50ms"})
    assert [network.plan.options.get("recover") for network in expand(study).blueprints] == [
        None,
        0.05,
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"recover": "9ms"}, "recover: 9ms is not from 10ms to 10s"),
        ({"recover": "11s"}, "not from 10ms to 10s"),
        ({"recover": 250}, "recover: 250 is not a time"),
        ({"recover": "1s", "tunnel": "tcp"}, "recover is for tunnels over UDP"),
        ({"datapath": "xdp"}, "datapath must be one of user, kernel"),
        ({"datapath": "kernel", "auth": True}, "Leave out auth"),
        ({"datapath": "kernel", "packing": True}, "Leave out packing"),
        ({"datapath": "kernel", "recover": "1s"}, "Leave out recover"),
        ({"datapath": "kernel", "tunnel": "tcp"}, "Leave out tunnel tcp"),
        ({"forwarder": "tinc", "recover": "1s"}, "recover is an option of mcastrelay, not of tinc"),
        ({"forwarder": "tinc", "datapath": "kernel"}, "datapath is an option of mcastrelay"),
        (
            {"forwarder": Forwarder("toy", "overlay", lambda plan, node: None), "recover": "1s"},
            "not of toy",
        ),
    ],
)
def test_what_cannot_go_together_is_refused_by_name(options, words):
    with pytest.raises(InputError, match=words):
        plan_of(**options)


def test_a_peer_of_your_own_image_must_ask_for_what_the_kernel_path_needs():
    net = load("chain_a")
    net.container("p2", "mine")
    with pytest.raises(InputError, match=r"p2 needs .*SYS_ADMIN"):
        Lab(net, "overlay", datapath="kernel")
    net.container("p2", "mine", capabilities=["SYS_ADMIN"])
    assert Lab(net, "overlay", datapath="kernel").plan.tunnels.in_kernel


def test_unnamed_variants_are_told_apart_by_them():
    def names(*each):
        plans = {str(number): plan_of(**options) for number, options in enumerate(each)}
        trials = [made_up("overlay", 64, 1000).model_copy(update={"plan": name}) for name in plans]
        return variant_names(trials, plans, [])

    assert names({}, {"recover": "250ms"}) == [
        "overlay without recovery",
        "overlay recovering for 250 ms",
    ]
    assert names({}, {"datapath": "kernel"}) == ["overlay in user space", "overlay in the kernel"]


@pytest.mark.parametrize(
    ("options", "payload", "frames"),
    [
        ({"recover": "1s"}, 1387, [1514]),
        ({"recover": "1s"}, 1388, [1514, 90]),
        ({"datapath": "kernel"}, 1422, [1514]),
        ({"datapath": "kernel"}, 1423, [1514, 35]),
    ],
)
def test_each_has_its_own_headers(options, payload, frames):
    setting = setting_of("chain_a", "overlay", payload=payload, relays=options)
    assert setting.predictor.frames(is_in_tunnel=True) == frames


def test_the_kernel_passes_on_duplicates_which_make_up_for_later_losses():
    def loss(mode, **relays):
        setting = setting_of("chain_b", mode, relays=relays, loss="20%", duplicate="50%")
        return setting.predictor.expect(setting.paths["rx4"]).loss

    assert loss("overlay", datapath="kernel") == loss("native") < loss("overlay")


def expected(net, recover, **options):
    setting = setting_of(net, "overlay", relays={"recover": recover}, **options)
    (path,) = setting.paths.values()
    return setting.predictor.expect(path)


@pytest.mark.parametrize(
    ("recover", "options", "loss"),
    [
        # Requests leave at 0 and 77 ms, and each is answered 60 ms later. The second goes twice.
        ("50ms", {}, 0.1),
        ("50ms", {"burst": 5}, 0.1),
        ("100ms", {}, 0.1 * 0.19),
        ("150ms", {}, 0.1 * 0.19 * 0.109),
        ("100ms", {"payload": 1400}, 1 - (1 - 0.1 * 0.19) ** 2),
    ],
)
def test_the_expected_loss_is_what_the_tries_that_fit_leave(recover, options, loss):
    found = expected("chain_a", recover, delay="30ms", loss="10%", **options)
    assert (found.loss, found.delay_us) == (pytest.approx(loss), None)


def test_a_tiny_residue_is_not_nothing_and_no_loss_costs_no_time():
    assert 0 < expected("chain_c", "250ms", delay="5ms", loss="2%").loss < 1e-9
    found = expected("chain_c", "250ms", delay="5ms")
    assert (found.loss, found.delay_us) == (0, 30_000)


def test_links_to_end_hosts_are_not_recovered_and_requests_take_the_way_back():
    net = load("chain_a")
    net.impair("p2", "rx2", loss="3%")
    assert expected(net, "1s", delay="5ms", loss="2%").loss == pytest.approx(0.03)
    net = load("chain_a")
    net.impair("p1", "p2", one_way=True, loss="10%")
    assert expected(net, "100ms", delay="30ms").loss == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("recover", "options", "words"),
    [
        ("250ms", {"loss": "2%", "burst": 5}, "burst"),
        ("250ms", {"loss": "25%"}, "share"),
        ("250ms", {"loss": "2%", "jitter": "2ms"}, "Disorder"),
        ("10ms", {"jitter": "2ms"}, "overtaken"),
        ("250ms", {"loss": "2%", "rate": "2mbit"}, "rate"),
        ("50ms", {"loss": "5%"}, "has left: from"),
    ],
)
def test_a_residue_that_cannot_be_worked_out_is_unknown(recover, options, words):
    found = expected("chain_c", recover, delay="5ms", **options)
    assert (found.loss, words in found.note) == (None, True)


def test_a_relay_that_has_yet_to_learn_a_round_trip_asks_more_often_than_is_expected():
    setting = setting_of(
        "chain_a", "overlay", relays={"recover": "400ms"}, delay="100ms", loss="1%"
    )
    relays = with_relays(setting).relays

    def loss(measured_s):
        relays["p2"].round_trips_s["p1"] = measured_s
        return setting.predictor.expect(setting.paths["rx2"], relays).loss

    assert (loss(0.0001), loss(0.2001)) == (None, pytest.approx(0.01 * 0.0199))


def simulated_loss(tunnel, hops, allowed_s, count):
    """Plays each packet through tunnels that ask again, hand over in order, and share the time."""
    chance, apart_s = random.Random(1), 1.25 * tunnel.round_trip_s + 0.002
    packets = [(number / tunnel.datagrams_per_s, 0.0) for number in range(count)]
    for _ in range(hops):
        passed, free_at_s = [], 0.0
        for due_s, waited_s in packets:
            late_s, is_lost = 0.0, chance.random() < tunnel.loss
            asked_s, copies = 0.0, 1
            while is_lost and (late_s := asked_s + tunnel.round_trip_s) <= allowed_s - waited_s:
                is_lost = (
                    chance.random() < tunnel.request_loss**copies or chance.random() < tunnel.loss
                )
                asked_s, copies = asked_s + apart_s, min(4, copies + 1)
            free_at_s = max(free_at_s, due_s + min(late_s, max(0, allowed_s - waited_s)))
            if not is_lost:
                passed.append((free_at_s, waited_s + free_at_s - due_s))
        packets = passed
    return count - len(packets)


@pytest.mark.parametrize(("loss", "allowed_s"), [(0.05, 0.05), (0.1, 0.1), (0.02, 0.03)])
def test_the_bounds_hold_a_simulated_chain_between_them(loss, allowed_s):
    tunnel, count = residue.LossyTunnel(loss, loss, 0.01, 1000), 50_000
    least = 4 * residue.least_residue(tunnel, allowed_s)
    most = sum(residue.most_residue(tunnel, (tunnel,) * hop, allowed_s) for hop in range(4))
    lost = simulated_loss(tunnel, 4, allowed_s, count)
    assert binomial_bounds(count, least)[1] < lost < binomial_bounds(count, most)[1]
    assert lost > count * most / 10


def test_receivers_wait_for_what_is_still_being_recovered():
    plain, patient = (
        setting_of("chain_a", "overlay", relays=relays).waiting("rx2")
        for relays in ({}, {"recover": "10s"})
    )
    assert patient.wait_s - plain.wait_s == patient.listen_s - plain.listen_s == 11


def with_relays(setting, **by_relay):
    """Counters in which each relay has those, and `unrecovered` and `incomplete` as drops."""
    reading, plan = quiet_counters(setting.plan), setting.plan
    for name, parent in plan.parents().items():
        counts = Counter(packets=1000, datagrams=1000, **by_relay.get(name, {}))
        drops = Counter(unrecovered=counts["unrecovered"], incomplete=9, link_local=9)
        reading.relays[name] = RelayState(
            parent, frozenset(plan.parents()), True, frozenset(plan.groups), counts, drops
        )
    return reading


def in_tunnel(node, towards, **seen):
    return Stop(node, towards, is_on_link=True, tunnel=(node, towards), was_in_tunnel=True, **seen)


@pytest.mark.parametrize(("refused", "more"), [(0, ""), (4, " while resending was at its limit")])
def test_a_link_is_blamed_only_for_what_was_not_recovered(refused, more):
    setting = setting_of("chain_b", "overlay", relays={"recover": "250ms"}, loss="2%")
    p2 = {"resent": 27, "recovered": 50, "resends_refused": refused}
    reading = with_relays(setting, p1={"resent": 50}, p2=p2, p3={"recovered": 27})
    reading.drops = {("p1", "p2"): Drops(lost=50), ("p2", "p3"): Drops(lost=30)}
    stops = {
        range(3): in_tunnel("p2", "p3", reasons=("LOSS",)),
        range(10, 15): Stop("p3", "p4", tunnel=("p3", "p4")),
    }
    findings = diagnose(setting, reading, {"rx4": stops})
    assert [(own.cause, own.node, own.packets) for own in findings] == [
        ("unrecovered", "p2", 3),
        ("unknown", "p3", 5),
    ]
    words = f"p2→p3: configured loss, not recovered in 250 ms{more} (3 packets)."
    assert findings[0].message == words


def test_a_failure_that_was_recovered_from_is_not_blamed_for_the_next():
    setting = setting_of("chain_a", "overlay", count=3000, relays={"recover": "250ms"})
    events = [
        Event(at_s=at_s, kind=kind, link=("p1", "p2"), message="")
        for at_s, kind in ((1, "link_down"), (1.1, "link_up"), (1.5, "link_down"), (2, "link_up"))
    ]
    stops = {"rx2": {range(1499, 1749): in_tunnel("p1", "p2")}}
    (finding,) = diagnose(setting, with_relays(setting), stops, events)
    assert finding.message == "p1→p2: the link p1-p2 went down at 1.50 s (250 packets)."


@pytest.mark.parametrize("unrecovered", [0, 5])
def test_a_stall_voids_a_trial_that_had_to_recover_however_it_came_out(unrecovered):
    def verdict(stall_us, resent):
        trial = made_up("overlay", 64, 1000)
        done = {"resent": resent, "unrecovered": unrecovered if resent else 0}
        trial.overlay.recovery = Recovery(resent_bytes=0, recovered=0, refused=0, **done)
        trial.overlay.recover_s, trial.pacing_error_us.max = 0.2, stall_us
        trial.diagnosis = [Finding(cause="unrecovered", node="p2", packets=unrecovered, message="")]
        trial.cpu = CpuLoad(cpus=2, mean=1, peak=1, saturated=True)
        judge(trial, ValidityEvidence(duration_s=2))
        return trial.valid, "recovery_starved" in warning_codes(trial)

    assert verdict(40_000, resent=9) == verdict(60_000, resent=0) == (True, False)
    assert verdict(60_000, resent=9) == (False, True)


def test_results_the_terminal_and_the_table_show_what_was_resent():
    setting = setting_of("chain_a", "overlay", relays={"recover": "250ms"})
    sender = {"resent": 21, "resent_bytes": 2000, "data_bytes": 102_000, "resends_refused": 4}
    delta = with_relays(setting, p1=sender, p2={"recovered": 19, "unrecovered": 2})
    assert cost.overlay_use(setting.plan, delta, None, has_counters=False).recovery is None
    trial = made_up("overlay", 64, 1000)
    trial.overlay = cost.overlay_use(setting.plan, delta, None, has_counters=True)
    assert (
        "resent 21 datagrams (2 % more data), recovered 19, and left 2 unrecovered after 250 ms. "
        "Their share refused 4"
    ) in trial_line(trial).plain
    row = summary_of(trial, setting.plan).iloc[0]
    assert list(row[["recover_s", "resent", "recovered", "unrecovered"]]) == [0.25, 21, 19, 2]


@pytest.mark.parametrize(("loss", "wait_s"), [("15%", 0.1 + 2 * 0.4), ("0%", 0.1)])
def test_a_trial_waits_until_the_tunnels_have_given_up_the_last_probe(loss, wait_s):
    # The note of it may come when its 400 ms are over, and the receiver then waits as long again.
    setting = setting_of(
        "chain_a", "overlay", relays={"recover": "400ms"}, delay="100ms", loss=loss
    )
    assert wait_s <= setting.counted_after_s < wait_s + 0.1
