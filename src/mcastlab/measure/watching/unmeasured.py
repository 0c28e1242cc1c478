"""What the user named for a watch, and what it did not measure. No threshold is met beside these."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from mcastlab.measure.evaluate.idle_events import events_without_traffic
from mcastlab.measure.mcastperf import FlowKey
from mcastlab.measure.watching.flow_trial import WatchEvidence
from mcastlab.measure.watching.silences import sending_times
from mcastlab.measure.watching.taps import Tap
from mcastlab.results import Notice, WatchedTrial
from mcastlab.results.labels import listing

# Fewer of a DDS writer's samples are what any late reader is sent of its history.
_LEAST_SAMPLES = 10
_LEAST_FEED = 20
_PROTOCOLS = {1: "ICMP", 58: "ICMPv6", 113: "PGM", 136: "UDP-Lite"}


def _key_of(trial: WatchedTrial) -> FlowKey:
    return FlowKey(trial.source, trial.group, trial.port)


def not_udp(senders: Sequence[Tap], groups: Collection[str]) -> Iterator[Notice]:
    for tap in senders:
        for group, number, packets in tap.report.not_udp:
            if group in groups:
                protocol = _PROTOCOLS.get(number, f"IP protocol {number}")
                yield Notice(
                    code="not_udp",
                    subject=group,
                    message=f"{tap.name} sent {packets:,} packets of {protocol} to {group}. "
                    "Only UDP is measured.",
                )


def by_unicast(sender: Tap, trials: Sequence[WatchedTrial]) -> Iterator[Notice]:
    """Tells of a sender's unicast, which fails a threshold only where it carries the data."""
    multicast_bytes = sum(
        trial.sent * trial.payload_bytes for trial in trials if trial.sender == sender.name
    )
    least_samples = _LEAST_SAMPLES if sender.report.multicast_samples else 1
    data, rest = list[str](), list[str]()
    for name, sent in sender.report.unicast.items():
        has_data = sent.payload_bytes > multicast_bytes or any(
            alone > to_all and alone >= least_samples for alone, to_all in sent.samples
        )
        packets = sent.packets + sum(alone for alone, _ in sent.samples)
        (data if has_data else rest).append(f"{packets:,} packets to {name}")
    if data:
        is_dds = any(sent.samples for sent in sender.report.unicast.values())
        hint = " DDS sends by multicast only to two readers or more." if is_dds else ""
        yield Notice(
            code="data_by_unicast",
            subject=sender.name,
            message=f"{sender.name} sent its data by unicast, which is not measured: "
            f"{listing(data, 4)}.{hint}",
        )
    if rest:
        yield Notice(
            code="unicast",
            message=f"{sender.name} also sent {listing(rest, 4)} by unicast. That is not measured.",
        )


def without_samples(senders: Sequence[Tap]) -> Iterator[Notice]:
    for tap in senders:
        to_one = (sent.samples for sent in tap.report.unicast.values())
        if tap.report.has_dds and not (tap.report.multicast_samples or any(to_one)):
            message = (
                f"{tap.name} sent only DDS's discovery, and no sample. Does a reader match it?"
            )
            yield Notice(code="no_samples", subject=tap.name, message=message)


def other_hosts(
    watch: WatchEvidence,
    trials: Sequence[WatchedTrial],
    others: Sequence[Tap],
    programs: Collection[str],
) -> Iterator[Notice]:
    """Tells of programs that take a part for which their host has no role in the topology."""
    measured = Counter[str]()
    for trial in trials:
        measured[trial.group] += trial.sent
    for tap in (tap for tap in others if tap.name in programs):
        joined = (
            trial.group for trial in trials if watch.memberships[tap.name].ever(_key_of(trial))
        )
        # Receivers answer with a little, as by RTCP or by DDS's discovery.
        fed = (
            key.group
            for key, tally in tap.departures.items()
            if key.group in measured and tally.packets >= max(_LEAST_FEED, measured[key.group] / 2)
        )
        if tap.name not in watch.sockets and (group := next(joined, None)):
            deed = f"joined {group}, and only receivers are measured"
        elif group := next(fed, None):
            deed = f"sent a stream to {group}, and only what senders send is measured"
        else:
            continue
        message = f"The program on {tap.name} {deed}. Give its host that role."
        yield Notice(code="unmeasured_host", subject=tap.name, message=message)


def silent_groups(senders: Sequence[Tap], groups: Sequence[str]) -> Iterator[Notice]:
    sent_to = {key.group for tap in senders for key in tap.departures}
    sent_to |= {group for tap in senders for group, _, _ in tap.report.not_udp}
    for group in groups:
        if group not in sent_to:
            message = f"No sender sent to {group}, which is one of the watched groups."
            yield Notice(code="silent_group", subject=group, message=message)


def silent_senders(
    senders: Sequence[Tap], groups: Collection[str], programs: Collection[str]
) -> Iterator[Notice]:
    for tap in senders:
        has_sent = any(key.group in groups for key in tap.departures)
        if tap.name in programs and not has_sent:
            message = f"The program on {tap.name} sent nothing to a watched group."
            yield Notice(code="silent_sender", subject=tap.name, message=message)


def idle_receivers(
    watch: WatchEvidence, trials: Sequence[WatchedTrial], programs: Collection[str]
) -> Iterator[Notice]:
    main_flows = {_key_of(trial) for trial in trials if not trial.is_side_flow}
    for name, sockets in watch.sockets.items():
        if name not in programs:
            continue
        own = [trial.receiver(name) for trial in trials]
        arrived = watch.taps[name].arrived & main_flows
        if not any(receiver.sent or receiver.uncountable for receiver in own):
            why = "its host was a member of no watched group while that was sent"
        elif not (sockets.has_new_socket and arrived):
            continue
        elif not any(map(sockets.takes, arrived)):
            why = "none of its sockets is bound to the group and port of a watched flow"
        elif not sockets.has_read:
            why = "it read none from its sockets"
        else:
            continue
        message = f"The program on {name} got no packet: {why}."
        yield Notice(code="idle_receiver", subject=name, message=message)


def idle_events(watch: WatchEvidence, trials: Sequence[WatchedTrial]) -> Iterator[Notice]:
    """Tells of events that met no traffic. Only main flows count, as RTCP may go on alone."""
    events, interventions = watch.observed.events, watch.observed.interventions
    largest = {
        (trial.group, trial.sender): trial for trial in sorted(trials, key=lambda trial: trial.sent)
    }
    for group in dict.fromkeys(trial.group for trial in trials):
        own = [trial for trial in largest.values() if trial.group == group]
        sending = [span for trial in own for span in sending_times(trial)]
        yield from events_without_traffic(events, interventions, group, sending)
