"""Whether a trial shows the network, or only the limits of the machine that emulates it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from mcastlab.measure.evaluate.cost import SlowRoute
from mcastlab.results import (
    AnyTrial,
    Iperf3Trial,
    Notice,
    PairTrial,
    Receiver,
    Reception,
    TcpTrial,
    Trial,
    UdpTrial,
)
from mcastlab.results.labels import listing
from mcastlab.spec import units

# A daemon that waited for a CPU for this share of a trial was starved, whatever the total load.
STARVED = 0.5
# Less is enough to blame the machine for what overflowed at that daemon.
STARVED_IF_OVERFLOWING = 0.1
UNEVEN_PACING_US = 10_000
CLOCK_STEP_S = 100e-6
TARDY_SHARE = 0.01
# Pauses for this share of a trial reach its p99, if some packet was held this long beyond the median.
PAUSED_SHARE, HELD_US = 0.01, 10_000
# A stall for this share of the time to recover takes tries away.
STALLED_SHARE = 0.25
# Programs outside the lab that took this share of one CPU can be what spoiled a trial.
OUTSIDE_SHARE = 0.05
# The socket buffers that relays ask for.
RELAY_BUFFER_BYTES = 4 << 20
# A program that was this busy was what limited a TCP transfer.
BUSY = 0.85
# The tester's and the watcher's own warnings that void a trial.
_VOIDING = (
    "sender_short",
    "sender_stopped",
    "failed_sends",
    "receiver_drops",
    "ack_drops",
    "cut_short",
    *("watcher_drops", "watch_limit", "uncountable", "unmatched", "sender_link_down"),
    "still_member",
)
# Another attempt would get these too.
_RECURRING = ("emulated_cpu", "second_cpu", "clock_error")
# Causes of loss that lie in the network as it was set up, however busy the machine is.
_OF_THE_NETWORK = (
    *("configured_loss", "configured_corruption", "queue_overflow", "link_down", "event"),
    *("ttl", "mtu", "rp_filter", "bad_checksum", "corrupt", "membership_expired", "no_querier"),
    *("unrecovered", "firewall", "no_socket"),
)


@dataclass
class ValidityEvidence:
    """What bears on a trial beyond its own figures."""

    emulated_cpu: bool = False
    duration_s: float = 0.0
    backlog_drops: int = 0
    clock_step_s: float = 0.0
    impairer_overruns: int = 0
    impairer_tardy_share: float = 0.0
    capturing: bool = False
    second_cpu: bool = False
    # The rate called for one, and the kernel refused.
    lacks_second_cpu: bool = False
    # The limit on socket buffers, where the lab had no root to go past that.
    most_buffer_bytes: int | None = None
    # By node: its forwarder's socket buffers, where they are below those that a relay gets there.
    short_buffers: Mapping[str, int] = field(default_factory=dict)
    # Receivers that an overlay reaches without passing a relay.
    unrelayed: tuple[str, ...] = ()
    slow_routes: tuple[SlowRoute, ...] = ()
    # Peers with another parent than in the lab's first trial, each with the two parents.
    moved_peers: tuple[tuple[str, str | None, str | None], ...] = ()
    # What the routes go by: "hops", or the links' costs.
    routed_by: str = "hops"
    # Sources and groups that reached a static router since the last trial, and that none forwards.
    unrouted: tuple[tuple[str, str], ...] = ()
    # For a test between nodes: the packets that impairments and failures on its paths can have cost.
    explicable_loss: float = 0
    # The traffic was held to a rate, and reached it.
    has_kept_its_rate: bool = False


def _receivers(trial: AnyTrial) -> Sequence[Reception]:
    return trial.receivers if isinstance(trial, Trial | UdpTrial) else []


def _starvation(trial: AnyTrial, evidence: ValidityEvidence) -> str | None:
    cpu = trial.cpu
    if cpu.throttled_s:
        return f"a CPU quota held the lab back for {units.show_time(cpu.throttled_s)}"
    if cpu.busy_daemons:
        return f"{', '.join(cpu.busy_daemons)} needed all of one CPU"
    if cpu.saturated:
        return f"the machine's {cpu.cpus} CPUs were saturated ({cpu.peak:.0%} busy at the peak)"
    findings = trial.diagnosis if isinstance(trial, Trial) else []
    overflowing = {finding.node for finding in findings if finding.cause == "relay_overflow"}
    for name, waited in cpu.daemon_wait_s.items():
        share = STARVED_IF_OVERFLOWING if name.partition("/")[0] in overflowing else STARVED
        if waited > share * max(evidence.duration_s, 0.1):
            return f"{name} waited {waited:.2f} s for a CPU"
    return None


def _is_bound_by_cpu(trial: AnyTrial, evidence: ValidityEvidence) -> bool:
    if not (
        isinstance(trial, TcpTrial) or (isinstance(trial, Iperf3Trial) and trial.protocol != "udp")
    ):
        return False
    if evidence.has_kept_its_rate:
        return False
    # iperf3's own share is in `cpu_share`, without the time that it spins to keep a rate.
    daemons_s = (used for name, used in trial.cpu.daemon_cpu_s.items() if "/iperf3" not in name)
    shares = [trial.cpu_share, *(used / evidence.duration_s for used in daemons_s)]
    if not trial.impairments and not (isinstance(trial, TcpTrial) and trial.rate_bps):
        # With no link to hold them back, the ends take turns, or wait for a CPU that another has.
        waits_s = sum(trial.cpu.daemon_wait_s.values())
        shares.append(sum(shares) + waits_s / evidence.duration_s)
    return bool(max(shares) > BUSY or _starvation(trial, evidence) or evidence.impairer_overruns)


def _has_unexplained_loss(trial: AnyTrial, evidence: ValidityEvidence) -> bool:
    if isinstance(trial, Trial):
        return any(
            finding.packets and finding.cause not in _OF_THE_NETWORK for finding in trial.diagnosis
        )
    return isinstance(trial, PairTrial) and trial.most_lost() > evidence.explicable_loss


def _late_for_recovery(trial: AnyTrial, evidence: ValidityEvidence) -> str | None:
    """Says what took time from recovery, whether or not that cost a packet."""
    overlay = trial.overlay if isinstance(trial, Trial) else None
    if not (isinstance(trial, Trial) and overlay and overlay.recover_s):
        return None
    if (done := overlay.recovery) and not (done.resent or done.unrecovered):
        return None
    cpu, most_s = trial.cpu, STALLED_SHARE * overlay.recover_s
    if cpu.busy_daemons:
        return f"{', '.join(cpu.busy_daemons)} needed all of one CPU"
    held_s = (cpu.paused_s or 0) + (cpu.throttled_s or 0)
    if held_s > max(most_s, PAUSED_SHARE * evidence.duration_s):
        return f"a hypervisor or a quota held the lab back for {units.show_time(held_s)}"
    if (pacing := trial.pacing_error_us) and (late_s := pacing.max / 1e6) > most_s:
        return f"the machine stalled the sender for {units.show_time(late_s)}"
    return None


def _buffer_words(evidence: ValidityEvidence) -> str:
    return f"Without root, net.core.rmem_max and wmem_max hold sockets to {evidence.most_buffer_bytes:,} bytes."


def _short_buffer_words(trial: AnyTrial, evidence: ValidityEvidence) -> str:
    return (
        f"On {listing(evidence.short_buffers)}, {trial.forwarder} had socket buffers of only "
        f"{min(evidence.short_buffers.values()):,} bytes, where mcastrelay has {RELAY_BUFFER_BYTES:,}. "
        "Raise net.core.rmem_max and wmem_max to compare the two."
    )


def _has_outgrown_a_small_buffer(trial: AnyTrial, evidence: ValidityEvidence) -> bool:
    if evidence.most_buffer_bytes is None or evidence.most_buffer_bytes >= RELAY_BUFFER_BYTES:
        return False
    if isinstance(trial, Trial):
        return any(
            finding.cause == "relay_overflow" and finding.packets for finding in trial.diagnosis
        )
    return trial.mode == "overlay" and _has_unexplained_loss(trial, evidence)


def _doubts_on_counts(trial: AnyTrial, evidence: ValidityEvidence) -> Iterator[tuple[str, str]]:
    if _is_bound_by_cpu(trial, evidence):
        yield (
            "machine_limited",
            "The machine's CPUs were the limit, so the network carries at least this.",
        )
    if dropping := [
        f"{receiver.name} {receiver.receiver_drops:,}"
        for receiver in _receivers(trial)
        if receiver.receiver_drops
    ]:
        yield (
            "receiver_drops",
            f"Receivers dropped packets at their own sockets: {', '.join(dropping)}."
            + (f" {_buffer_words(evidence)}" if evidence.most_buffer_bytes else ""),
        )
    if _has_outgrown_a_small_buffer(trial, evidence):
        yield (
            "small_buffers",
            f"Relays may have lost packets for want of room. {_buffer_words(evidence)}",
        )
    if lateness := _late_for_recovery(trial, evidence):
        yield "recovery_starved", f"Recovery had less than its time: {lateness}."
    if not _has_unexplained_loss(trial, evidence):
        return
    if evidence.short_buffers and isinstance(trial, Trial):
        yield "small_buffers", f"{trial.forwarder} may have lost packets for want of room."
    if starvation := _starvation(trial, evidence):
        yield (
            "loss_under_saturation",
            f"Packets that no impairment or event accounts for were lost while {starvation}.",
        )
    if evidence.backlog_drops:
        yield (
            "kernel_backlog",
            f"The kernel's input queues dropped {evidence.backlog_drops:,} packets.",
        )
    if evidence.impairer_overruns:
        yield (
            "impairer_overrun",
            f"mcastwire could not keep up, and dropped {evidence.impairer_overruns:,} packets.",
        )


def _is_swamped_by_clock_error(receiver: Receiver) -> bool:
    """Whether a receiver's median latency may be off by more than half."""
    if receiver.clock is None or not receiver.received:
        return bool(receiver.received)
    error_us = receiver.clock.error_us or 0
    return error_us > 0 and 2 * error_us > (receiver.latency_us.p50 or 0)


def _was_held_by_pauses(trial: AnyTrial, evidence: ValidityEvidence) -> bool:
    latencies = (figure.latency_us for figure in trial.figures())
    is_held = any((latency.max or 0) - (latency.p50 or 0) > HELD_US for latency in latencies)
    return is_held and (trial.cpu.paused_s or 0) > PAUSED_SHARE * evidence.duration_s


def _tester_saw_a_clock_step(trial: AnyTrial) -> bool:
    return any(warning.code == "clock_step" for warning in trial.warnings) or any(
        receiver.clock_was_set for receiver in _receivers(trial)
    )


def _doubts_on_timing(trial: AnyTrial, evidence: ValidityEvidence) -> Iterator[tuple[str, str]]:
    if evidence.emulated_cpu:
        yield "emulated_cpu", "The CPU is emulated, so latency says nothing of real hardware."
    if starvation := _starvation(trial, evidence):
        yield "cpu_saturated", f"Latency includes waiting for a CPU: {starvation}."
    if _was_held_by_pauses(trial, evidence):
        pause = units.show_time(trial.cpu.paused_s or 0)
        yield "cpu_paused", f"Latency includes pauses: the hypervisor took a CPU away for {pause}."
    pacing = trial.pacing_error_us if isinstance(trial, Trial | UdpTrial) else None
    if pacing and (late_us := pacing.p99) > UNEVEN_PACING_US:
        yield (
            "uneven_pacing",
            f"The sender sent in bursts: 1 % of packets left {late_us / 1e3:.0f} ms late or more.",
        )
    if evidence.second_cpu:
        yield (
            "second_cpu",
            "One CPU could not forward this rate, so two shared the work, which adds to latency.",
        )
    if abs(evidence.clock_step_s) > CLOCK_STEP_S:
        yield "clock_step", f"The clock was set by {evidence.clock_step_s:+.6f} s during the trial."
    elif _tester_saw_a_clock_step(trial):
        yield "clock_step", "A clock was set during the trial."
    receivers = trial.receivers if isinstance(trial, Trial) else []
    if swamped := [receiver for receiver in receivers if _is_swamped_by_clock_error(receiver)]:
        errors = (
            f"{receiver.name} (± {receiver.clock.error_us:,.0f} µs)"
            if receiver.clock
            else f"{receiver.name} (unknown)"
            for receiver in swamped
        )
        yield (
            "clock_error",
            f"The error between the hosts' clocks swamps the latency at {', '.join(errors)}.",
        )
    if evidence.impairer_tardy_share > TARDY_SHARE:
        share = units.show_share(evidence.impairer_tardy_share)
        yield "impairer_late", f"mcastwire held {share} of a link's packets over 2 ms too long."


def unrouted_words(streams: Iterable[tuple[str, str]]) -> str:
    named = listing(f"{group} from {source}" for source, group in streams)
    return f"No router forwards {named}. Add the group, or a range, to the topology's groups."


def _slow_route_words(routes: tuple[SlowRoute, ...], routed_by: str) -> str:
    worst, others = routes[0], len(routes) - 1
    routed, quickest = map(units.show_time, (worst.routed_s, worst.quickest_s))
    more = f", and {others} more of the receivers have a quicker path too" if others else ""
    return (
        f"Routing by {routed_by} takes {routed} to {worst.receiver}, where the network has a path of "
        f"{quickest}{more}. Stretch is held against the routed path, so it can be below 1."
    )


def _remarks(trial: AnyTrial, evidence: ValidityEvidence) -> Iterator[tuple[str, str]]:
    if isinstance(trial, Trial) and trial.overlay and trial.overlay.tree_changed:
        yield (
            "tree_changed",
            "The overlay's tree changed during the trial. Paths are those at its start.",
        )
    if evidence.moved_peers:
        moves = ", ".join(
            f"{peer} is below {now or 'none'}, not {first or 'none'}"
            for peer, first, now in evidence.moved_peers
        )
        yield "tree_differs", f"The overlay's tree is not that of this lab's first trial: {moves}."
    if evidence.slow_routes:
        yield "slow_route", _slow_route_words(evidence.slow_routes, evidence.routed_by)
    if (
        isinstance(trial, Trial)
        and not trial.events
        and (moved := [receiver.name for receiver in trial.receivers if receiver.later_paths])
    ):
        yield (
            "routes_changed",
            f"With no event, packets took more than one way to {listing(moved)}. "
            "Hops and stretch are those of the way that most took.",
        )
    if isinstance(trial, Trial) and trial.routing and trial.routing.reroutes:
        took = units.show_time(round(max(reroute.took_s for reroute in trial.routing.reroutes), 4))
        yield (
            "reroute_model",
            f"Rerouting is a model, not a protocol: routes were planned anew "
            f"{units.show_time(trial.routing.reroute_s or 0)} after each change, and set within {took} more.",
        )
    if evidence.unrouted:
        yield "unrouted_group", unrouted_words(evidence.unrouted)
    if evidence.short_buffers:
        yield "unequal_buffers", _short_buffer_words(trial, evidence)
    if evidence.lacks_second_cpu:
        yield (
            "no_second_cpu",
            "This rate is much for one CPU, and handing work to a second one takes root.",
        )
    if evidence.capturing:
        yield "capture", "Packets were being captured, which adds to latency."
    if evidence.unrelayed:
        names = ", ".join(evidence.unrelayed)
        yield (
            "no_relay_on_path",
            f"No relay lies between the sender and {names}, so no overlay is measured there.",
        )


def _disturbance(trial: AnyTrial, evidence: ValidityEvidence) -> str | None:
    """Says what came from outside the lab during a trial, and need not come again."""
    paused_s, outside_s = trial.cpu.paused_s or 0, trial.cpu.outside_s or 0
    if abs(evidence.clock_step_s) > CLOCK_STEP_S or _tester_saw_a_clock_step(trial):
        return "a clock was set"
    if paused_s > PAUSED_SHARE * evidence.duration_s:
        return f"the hypervisor took a CPU away for {units.show_time(paused_s)}"
    if outside_s > OUTSIDE_SHARE * evidence.duration_s:
        return f"other programs took {units.show_time(outside_s)} of CPU time"
    return None


def judge(trial: AnyTrial, evidence: ValidityEvidence) -> None:
    """Sets a trial's two verdicts. Its warnings so far are the tester's."""
    counts, timing = (
        list(_doubts_on_counts(trial, evidence)),
        list(_doubts_on_timing(trial, evidence)),
    )
    is_void = bool(counts) or any(warning.code in _VOIDING for warning in trial.warnings)
    trial.valid, trial.timing_valid = not is_void, not timing
    if is_void or any(code not in _RECURRING for code, _ in timing):
        trial.spoiled_by = _disturbance(trial, evidence)
    trial.warnings += [
        Notice(code=code, message=text)
        for code, text in (*counts, *timing, *_remarks(trial, evidence))
    ]
